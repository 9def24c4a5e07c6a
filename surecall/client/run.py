"""One run, as a service steers it."""

import asyncio
import contextlib
import functools
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import temporalio.client
from pydantic_core import to_jsonable_python
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from surecall.admin.deciding import deliver, deliver_to_write
from surecall.admin.requests import first_request
from surecall.client.output import whole_output
from surecall.client.requests import payload
from surecall.client.updates import Changes, draft_in, is_asking_model
from surecall.codec.connection import with_codec
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import (
    Attachment,
    BatchItem,
    Decision,
    DecisionReply,
    Pending,
    RunReport,
    RunResult,
    SaySignal,
    Status,
    Verdict,
)
from surecall.protocol.reasons import reason
from surecall.protocol.signals import PAUSE_SIGNAL, SAY_SIGNAL, STOP_SIGNAL, UNPAUSE_SIGNAL, UPDATES_QUERY
from surecall.protocol.updates import Draft, Update, View

if TYPE_CHECKING:
    from surecall.admin.following import Event

Attachments = Sequence[Attachment | Mapping[str, Any]]

_DRAFT_SECONDS = 0.05
ANSWER_WITHIN = timedelta(seconds=15)  # shorter than the server's timeout, after which the SDK retries for ever
# Temporal refuses a query with the last of these while the run's workflow task has timed out or failed.
_UNANSWERED = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.FAILED_PRECONDITION)


class RunFailed(SurecallError):
    """A run could not go on. `report` has what it did, unless it was refused or terminated."""

    def __init__(self, message: str, report: RunReport | None = None) -> None:
        super().__init__(message)
        self.report = report


class Run:
    def __init__(self, temporal: temporalio.client.Client, id: str, tenant: str | None = None) -> None:
        self.id, self._temporal, self._tenant = id, with_codec(temporal), tenant
        self._handle = self._temporal.get_workflow_handle(id)

    async def tenant(self) -> str:
        """The tenant that the run was started for. It needs no worker."""
        with self._explained():
            return str((await first_request(self._temporal, self.id))[1].get("tenant") or "")

    async def next_pending(self) -> Pending | None:
        """Waits until a call is pending, and returns the first. Returns None once the run has ended."""
        while True:
            async with self._checked():
                described = await self._handle.describe()
                if described.status != WorkflowExecutionStatus.RUNNING:
                    return None
                try:
                    if pending := (await self.status()).pending:
                        return pending[0]
                except NoWorker:
                    await asyncio.sleep(1)
                    continue
                async for _ in self._workflow_tasks_after(described):
                    with contextlib.suppress(NoWorker):
                        if pending := (await self.status()).pending:
                            return pending[0]

    async def _workflow_tasks_after(self, described: WorkflowExecutionDescription) -> AsyncIterator[None]:
        async for event_id in self._workflow_tasks(described.run_id):
            if event_id > described.history_length:
                yield

    async def _workflow_tasks(self, run_id: str) -> AsyncIterator[int]:
        """Temporal holds this request open until the history grows. A run changes only in a workflow task."""
        execution = self._temporal.get_workflow_handle(self.id, run_id=run_id)
        async for event in execution.fetch_history_events(wait_new_event=True):
            if event.HasField("workflow_task_completed_event_attributes"):
                yield event.event_id

    async def wait(self) -> RunResult:
        """Waits without limit for the run's result. Raises `RunFailed` if the run could not go on."""
        try:
            async with self._checked():
                result = RunResult.model_validate(await self._handle.result())
                if result.output_handle:
                    queue = (await self._handle.describe()).task_queue
                    result.output = await whole_output(self._temporal, queue, result)
                return result
        except temporalio.client.WorkflowFailureError as error:
            cause = error.cause
            details = cause.details if isinstance(cause, ApplicationError) else ()
            report = RunReport.model_validate(details[0]) if details else None
            raise RunFailed(f"run {self.id} failed: {getattr(cause, 'message', cause)}", report) from None

    async def status(self) -> Status:
        async with self._checked():
            return Status.model_validate(await self._handle.query("status", rpc_timeout=ANSWER_WITHIN))

    async def decide(
        self,
        call_id: str,
        verdict: Verdict,
        *,
        by: str,
        roles: Sequence[str] = (),
        reason: str = "",
        arguments: Mapping[str, Any] | None = None,
        digest: str = "",
        tenant: str | None = None,
        wait: float = 15,
        id: str = "",
    ) -> DecisionReply:
        """Says whether the decision is counted or refused, or after `wait` seconds that it is queued.

        Raises `NotSent` where Temporal did not get it. `arguments` replace the call's own. Decisions with one
        `id` count as one.
        """
        fields = {"call_id": call_id, "verdict": verdict, "by": by, "roles": roles, "reason": reason, "digest": digest}
        has_own_id, id, tenant = bool(id), id or uuid.uuid4().hex, self._tenant if tenant is None else tenant
        decision = functools.partial(payload, Decision, **fields, arguments=to_jsonable_python(arguments), id=id)
        reply = await deliver(self._handle, decision(tenant=tenant), id, wait, may_be_repeat=has_own_id)
        if reply.cause and reply.cause.code == "run_gone" and verdict in ("happened", "not_happened"):
            with contextlib.suppress(SurecallError):  # Temporal does not know the run
                own = decision(tenant=await self.tenant() if tenant is None else tenant)
                return await deliver_to_write(self._temporal, self.id, own, id, wait) or reply
        return reply

    async def say(
        self, message: str, *, tool_choice: str = "auto", attachments: Attachments = (), call_id: str = "", id: str = ""
    ) -> None:
        """Begins the next turn, or answers the question with this `call_id`. Messages with one `id` count once."""
        await self._say(message=message, tool_choice=tool_choice, attachments=attachments, call_id=call_id, id=id)

    async def _say(self, **fields: Any) -> None:
        async with self._checked():
            await self._handle.signal(SAY_SIGNAL, payload(SaySignal, **fields))

    async def close(self) -> None:
        """Ends a conversation once all its messages have been answered."""
        async with self._checked():
            await self._handle.signal("close")

    async def pause(self) -> None:
        """Keeps a batch from starting further items. Those that have begun finish."""
        async with self._checked():
            await self._handle.signal(PAUSE_SIGNAL)

    async def unpause(self) -> None:
        async with self._checked():
            await self._handle.signal(UNPAUSE_SIGNAL)

    async def items(self, *, database_url: str | None = None) -> AsyncIterator[BatchItem]:
        """Yields all the items of a batch, with their outcomes as they are known now. They come from the store."""
        from surecall.admin.batches import items_of

        async for item in items_of(
            self.id, await self.tenant() if self._tenant is None else self._tenant, database_url
        ):
            yield item

    async def cancel(self) -> None:
        async with self._checked():
            await self._handle.cancel()

    async def stop(self) -> None:
        """Stops the turn that is under way. The conversation stays open, and calls of earlier turns go on waiting."""
        async with self._checked():
            await self._handle.signal(STOP_SIGNAL)

    async def updates(self, *, after_turn: int = 0) -> AsyncGenerator[Update]:
        """Yields what the run's own user may see, until the run ends. It leaves out the answers up to `after_turn`."""
        changes = Changes(after_turn)
        async with contextlib.aclosing(self._views_and_drafts()) as seen:
            async for each in seen:
                for update in changes.of_view(each) if isinstance(each, View) else changes.of_draft(each):
                    yield update
        yield Update(kind="end", text=changes.view.ending)

    async def _view(self, within: timedelta = ANSWER_WITHIN) -> View:
        with self._explained():
            return View.model_validate(await self._handle.query(UPDATES_QUERY, rpc_timeout=within))

    async def _views_and_drafts(self) -> AsyncGenerator[View | Draft]:
        """Yields the view whenever it may have changed, and in between the text that the model is writing."""
        async with self._checked():
            described = await self._handle.describe()
        first, view, seen = described.raw_info.first_run_id, View(), ("", 0)
        while described.raw_info.first_run_id == first:  # or else the id has gone to the thread's next run
            is_open = described.status == WorkflowExecutionStatus.RUNNING
            if seen != (described.run_id, described.history_length):
                try:
                    view = await self._view()
                except NoWorker:
                    await asyncio.sleep(1)
                    continue
                if not (is_open or view.status):  # it was refused or terminated
                    view.status, view.ending = "gone", str(reason("run_cut_short"))
                yield view
                if seen[0] != described.run_id:  # one long poll serves an execution, so its history is read once
                    tasks = self._workflow_tasks(described.run_id)
                seen = (described.run_id, described.history_length)
            if not is_open:
                return
            with self._explained():
                if view.streams and is_asking_model(described):
                    if draft := await draft_in(described, self._temporal.data_converter):
                        yield draft
                    await asyncio.sleep(_DRAFT_SECONDS)
                else:
                    async for event_id in tasks:
                        if event_id > described.history_length:
                            break
                described = await self._handle.describe()

    async def follow(self, *, database_url: str | None = None) -> AsyncIterator["Event"]:
        """Yields the run's audit records from its start, and its text if it has `stream=True`.

        They come from the store.
        """
        from surecall.admin.following import follow

        async with self._checked():
            events = follow(self._handle, database_url)
        async for event in events:
            yield event

    @contextlib.asynccontextmanager
    async def _checked(self) -> AsyncIterator[None]:
        if self._tenant is not None and await self.tenant() != self._tenant:
            raise SurecallError(f"run {self.id} has ended or does not exist")
        with self._explained():
            yield

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        no_worker = (
            f"no worker answered for run {self.id}: start one with `surecall worker module:agent`, "
            "or ask again if the workers or Temporal are busy"
        )
        try:
            yield
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise SurecallError(f"run {self.id} has ended or does not exist") from None
            if error.status in _UNANSWERED or "no poller" in error.message:
                raise NoWorker(no_worker) from None
            raise


class NoWorker(SurecallError):
    pass
