"""Keeping the inbox true after a run was terminated, timed out or reset: such a run cannot say so itself."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Coroutine
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError

from surecall.core.write import Caller, TimePassed, Unsettled, Woken, Write
from surecall.protocol.packing import pack
from surecall.protocol.payloads import Status
from surecall.protocol.signals import OPEN_CALLS_QUERY, STATUS_QUERY, WRITE_ENDED_SIGNAL, WriteEnded
from surecall.store import inbox, ledger, pending
from surecall.store.executions import describe, is_running
from surecall.store.tenants import TenantStore

PAUSE_SECONDS = 2
BATCH = 500  # executions, for one question to Temporal
MOST_CHECKS = 25  # of those that the answer leaves in doubt
_STEP_SECONDS = 20
_WORKER_SECONDS = 3

_log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class WriteSweep:
    """Goes round the writes whose call may have gone, or may not know that they are settled."""

    def __init__(self, temporal: Client, store: TenantStore) -> None:
        self._temporal, self._store = temporal, store
        self._after_write = ""

    async def run_forever(self) -> None:
        was_failing = False
        while True:
            try:
                async with asyncio.timeout(_STEP_SECONDS):
                    await self.step()
                was_failing = False
            except Exception as error:  # Temporal or the database is away; the next step tries again
                if not was_failing:
                    _log.warning("The inbox cannot be checked against Temporal: %r", error)
                was_failing = True
            await asyncio.sleep(PAUSE_SECONDS)

    async def step(self) -> None:
        due = await self._store.read(ledger.due, self._after_write, MOST_CHECKS)
        self._after_write = due[-1].id if len(due) == MOST_CHECKS else ""
        await asyncio.gather(*map(self.check_write, due))

    async def check_write(self, write: Write) -> None:
        if (caller := write.caller) is None:
            await self._store.write(ledger.apply, write.id, TimePassed())
        elif (is_open := await self._is_open(caller)) is False:
            await self._store.write(ledger.end_caller, write)
        elif is_open and caller.is_waiting and not isinstance(write.state, Unsettled):
            ended = pack(WriteEnded(call_id=caller.call_id))
            await self._temporal.get_workflow_handle(caller.workflow_id).signal(WRITE_ENDED_SIGNAL, ended)
            await self._store.write(ledger.apply, write.id, Woken())

    async def _is_open(self, caller: Caller) -> bool | None:
        """After a reset or a continue-as-new, only the workflow knows. Returns None if it does not answer."""
        latest = await describe(self._temporal, caller.workflow_id)
        if latest is None or not is_running(latest) or latest.run_id == caller.execution:
            return is_running(latest)
        handle = self._temporal.get_workflow_handle(caller.workflow_id)
        with contextlib.suppress(RPCError, WorkflowQueryFailedError):
            return caller.call_id in await handle.query(
                OPEN_CALLS_QUERY, rpc_timeout=timedelta(seconds=_WORKER_SECONDS)
            )
        return None


class Sweep(WriteSweep):
    """Also goes round all waiting calls, a batch at a time."""

    def __init__(self, temporal: Client, store: TenantStore) -> None:
        super().__init__(temporal, store)
        self._after = ""
        self._unknown: set[str] = set()

    async def step(self) -> None:
        await super().step()
        batch = await self._store.read(inbox.executions, self._after, BATCH)
        batch = batch or await self._store.read(inbox.executions, "", BATCH)
        if not batch:
            return
        running = await self._running(list(batch))
        await self._store.write(inbox.set_listed, running, True)
        self._unknown -= running
        unconfirmed = [each for each in batch if each not in running and each not in self._unknown]
        self._after = unconfirmed[MOST_CHECKS - 1] if len(unconfirmed) > MOST_CHECKS else list(batch)[-1]
        await asyncio.gather(*(self._check(batch[each], each) for each in unconfirmed[:MOST_CHECKS]))

    async def _running(self, executions: list[str]) -> set[str]:
        query = f"ExecutionStatus = 'Running' AND RunId IN ({', '.join(map(repr, executions))})"
        return {found.run_id async for found in self._temporal.list_workflows(query, page_size=2 * BATCH)}

    async def _check(self, workflow_id: str, execution: str) -> None:
        """Temporal's list lags, so nothing is removed on its word alone."""
        own = await describe(self._temporal, workflow_id, execution)
        if own is None:  # deleted, or this console was given the wrong namespace: so the rows are only hidden
            await self._store.write(inbox.set_listed, [execution], False)
            self._unknown.add(execution)
        elif own.status != WorkflowExecutionStatus.RUNNING:
            latest = await describe(self._temporal, workflow_id)
            if latest is None or latest.status != WorkflowExecutionStatus.RUNNING:
                await self._store.write(_end_calls, execution)
            else:
                await self._follow(workflow_id, execution, latest.run_id)

    async def _follow(self, workflow_id: str, execution: str, successor: str) -> None:
        """After a reset or a continue-as-new, only the workflow knows which calls still wait."""

        def keep_only(connection: Connection, call_ids: list[str]) -> None:
            inbox.carry_over(connection, call_ids, execution, successor)
            pending.remove_of_execution(connection, execution)

        with contextlib.suppress(RPCError, WorkflowQueryFailedError):  # asked again next round
            handle = self._temporal.get_workflow_handle(workflow_id)
            status = Status(**await handle.query(STATUS_QUERY, rpc_timeout=timedelta(seconds=_WORKER_SECONDS)))
            await self._store.write(keep_only, [call.call_id for call in status.pending])


def _end_calls(connection: Connection, execution: str) -> None:
    """A deferred write is not due before its timeout, and must not be out of sight until then."""
    for call_id in pending.remove_of_execution(connection, execution):
        if write := ledger.of_call(connection, call_id):
            ledger.end_caller(connection, write)
