"""Watching a run: its steps as they come, its questions, and its end."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

import typer

from surecall.cli.connection import explained
from surecall.cli.output import UNFINISHED, note
from surecall.cli.questions import described
from surecall.cli.steps import Steps, call_line, report_of
from surecall.client import Run, RunFailed
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Pending, RunResult, Status
from surecall.store import pending
from surecall.store.tenants import TenantStore

T = TypeVar("T")

_QUIET_SECONDS = 10
_BUSY = {"routing": "choosing tools", "thinking": "the model is thinking", "running_tools": "running tools"}
STATES = _BUSY | {
    "awaiting_decision": "a call waits for a decision",
    "waiting": "a call waits for an answer or a result",
    "idle": "the conversation waits for the user's next message",
    "done": "ended",
}


class Watch:
    """`answer` gets each waiting call once it has been shown, and is cancelled if the call is decided elsewhere."""

    def __init__(self, run: Run, tenant: str, answer: Callable[[Run, Pending], Awaitable[None]]) -> None:
        self.steps = Steps()
        self._run, self._tenant, self._answer = run, tenant, answer
        self._asked: set[tuple[str, str, bool, bool]] = set()

    async def __aenter__(self) -> Self:
        self._showing = asyncio.create_task(self.steps.show(self._run))
        self._ending = asyncio.create_task(ending_of(self._run))
        return self

    async def __aexit__(self, *_: object) -> None:
        await _cancel(self._showing, self._ending)

    async def unless_ended(self, work: Awaitable[T]) -> T | None:
        return await _unless(asyncio.shield(self._ending), work)

    async def turn(self, number: int) -> str | None:
        """That turn's answer, or None if the run ends first."""
        if (status := await self.unless_ended(self._poll(lambda status: status.turns >= number))) is None:
            return None
        await self.steps.catch_up("answered", count=number)
        return status.answer

    async def idle(self) -> Status | None:
        """Waits until a conversation is idle. Returns None if the run ends first."""
        return await self.unless_ended(self._poll(lambda status: status.state == "idle"))

    async def end(self) -> RunResult | RunFailed:
        await self.unless_ended(self._poll(lambda _: False))
        ending = await self._ending
        await asyncio.wait([self._showing], timeout=5)
        if not self.steps.has_events and (report := report_of(ending)):
            note(*(f"→ {call_line(call)}" for call in report.calls))
        return ending

    async def _poll(self, is_over: Callable[[Status], bool]) -> Status:
        state, since, pause, causes = "", 0.0, 0.0, list[str]()
        await self.steps.catch_up("started")
        while True:
            await asyncio.sleep(pause := min(pause + 0.1, 1))
            status = await self._status()
            if is_over(status):
                return status
            note(*(f"… waiting for {cause}" for cause in status.waiting_for if cause not in causes))
            causes = status.waiting_for
            now, changed = time.monotonic(), status.state != state
            if changed:
                state, since, pause = status.state, now, 0
            is_due = (changed and not self.steps.has_events) or now - max(since, self.steps.shown_at) > _QUIET_SECONDS
            if item := next((each for each in status.pending if _key(each) not in self._asked), None):
                await self._ask(item)
            elif state in _BUSY and is_due and not causes:
                note(f"… {_BUSY[state]}" + ("" if changed else f" ({now - since:.0f} s)"))
                self.steps.shown_at = now

    async def _status(self) -> Status:
        """Keeps watching while no worker answers, since the run itself survives that."""
        told = False
        while True:
            try:
                return await self._run.status()
            except SurecallError as error:
                if not told:
                    note(f"Still waiting: {error}")
                told = True
                await asyncio.sleep(1)

    async def _ask(self, item: Pending) -> None:
        self._asked.add(_key(item))
        await self.steps.catch_up("asked", item.call_id)
        item = await self._in_full(item)
        if item.earlier and item.approvers:  # what that write did is for them, and not for whoever started this run
            item.earlier.arguments = item.earlier.result = None
        async with self.steps.screen:
            note(*described(item))
            await _unless(self._until_decided(item), self._answer(self._run, item))

    async def _in_full(self, item: Pending) -> Pending:
        """Reads the call's arguments from the store, since Temporal has only a preview of long ones."""
        if not self.steps.store_failed:
            with contextlib.suppress(SurecallError), explained():
                async with TenantStore.open(self._tenant) as store:
                    waiting = await store.read(pending.get, item.call_id)
                if waiting and waiting.digest == item.digest:
                    return waiting
        return item

    async def _until_decided(self, item: Pending) -> None:
        while True:
            await asyncio.sleep(1)
            if _key(item) not in map(_key, (await self._status()).pending):
                return


async def ending_of(run: Run) -> RunResult | RunFailed:
    try:
        return await run.wait()
    except RunFailed as failure:
        return failure


def exit_as(ending: RunResult | RunFailed) -> None:
    if isinstance(ending, RunFailed):
        raise ending
    is_missing = any(not each.made_good and each.outcome != "dry_run" for each in ending.failed_writes)
    if ending.status != "completed" or ending.not_undone or is_missing:
        raise typer.Exit(UNFINISHED)


def _key(item: Pending) -> tuple[str, str, bool, bool]:
    return item.call_id, item.digest, bool(item.conflict), item.escalated


async def _unless(interruption: Awaitable[object], work: Awaitable[T]) -> T | None:
    """The work's result, or None if the interruption comes first."""
    working, interrupting = asyncio.ensure_future(work), asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([working, interrupting], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        interrupting.result()
        return None
    finally:
        await _cancel(working, interrupting)


async def _cancel(*tasks: asyncio.Future[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
