"""A thin, typed way to start and steer runs. It adds nothing that a plain Temporal client cannot do."""

import asyncio
import contextlib
import json
import sys
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

import temporalio.client
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from surecall._utils.markup import summary
from surecall._utils.text import digest
from surecall.admin.deciding import deliver
from surecall.admin.requests import first_request, require_same_request
from surecall.codec.connection import with_codec
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_REQUEST_BYTES
from surecall.protocol.packing import fair_share, pack
from surecall.protocol.payloads import (
    Attachment,
    Completion,
    CompletionReply,
    Decision,
    DecisionReply,
    OutputRequest,
    Pending,
    ResumeRequest,
    RunReport,
    RunRequest,
    RunResult,
    SaySignal,
    Status,
    ToolRequest,
    UndoRequest,
    Verdict,
    explain,
)

if TYPE_CHECKING:
    from surecall.admin.following import Event

Attachments = Sequence[Attachment | Mapping[str, Any]]

_ANSWER_WITHIN = timedelta(seconds=15)  # less than the server's own wait, after which the SDK asks again for ever
_REUSE = {
    "UndoRun": WorkflowIDReusePolicy.ALLOW_DUPLICATE,
    "ResumeRun": WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
}


class RunFailed(SurecallError):
    """A run could not go on. `report` has what it did, unless it was refused or terminated."""

    def __init__(self, message: str, report: RunReport | None = None) -> None:
        super().__init__(message)
        self.report = report


class Client:
    def __init__(self, temporal: temporalio.client.Client, agent: str) -> None:
        self._temporal, self._agent = with_codec(temporal), agent

    async def start(
        self,
        message: str,
        *,
        id: str | None = None,
        user: str = "",
        roles: Sequence[str] = (),
        keep_open: bool = False,
        tool_choice: str = "auto",
        read_only: bool = False,
        undo_on_failure: bool = False,
        stream: bool = False,
        tenant: str = "",
        context: Mapping[str, Any] | None = None,
        history: Sequence[Mapping[str, str]] = (),
        attachments: Attachments = (),
        dry_run: bool = False,
    ) -> "Run":
        """Starting twice with one `id` gives one run, even after it has ended."""
        who = {"user": user, "roles": roles, "tenant": tenant, "context": context, "dry_run": dry_run}
        flags = {"keep_open": keep_open, "read_only": read_only, "undo_on_failure": undo_on_failure, "stream": stream}
        said = {"message": message, "attachments": attachments, "history": history, "tool_choice": tool_choice}
        request = _payload(RunRequest, **said, **who, **flags)
        return await self._start("AgentRun", request, id, message, tenant)

    async def call_tool(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        user: str = "",
        roles: Sequence[str] = (),
        tenant: str = "",
        context: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> "Run":
        """Runs one tool with no model, and with all its guards. The result's `output` is what it returned."""
        who = {"user": user, "roles": roles, "tenant": tenant, "context": context, "dry_run": dry_run}
        request = _payload(ToolRequest, tool=tool, arguments=to_jsonable_python(arguments), **who)
        return await self._start("ToolRun", request, id, tool, tenant)

    async def undo(
        self,
        id: str,
        *,
        user: str = "",
        roles: Sequence[str] = (),
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> "Run":
        """Takes back the writes of a run that has ended, from the last to the first.

        It inherits that run's tenant and context. With `tenant`, the run must be that tenant's.
        """
        request = _payload(UndoRequest, run=id, user=user, roles=roles, tenant=tenant, context=context, dry_run=dry_run)
        return await self._start("UndoRun", request, f"undo-{id}", f"undo {id}", tenant or "")

    async def resume(self, id: str, *, tenant: str | None = None, by: str = "") -> "Run":
        """Carries on a run that failed or reached a limit. Asked again, it gives the same run, unless that failed."""
        request = _payload(ResumeRequest, run=id, tenant=tenant, by=by)
        if tenant is None:
            with contextlib.suppress(SurecallError):  # `id` may be a `run_id`
                tenant = await self.run(id).tenant()
                request = _payload(ResumeRequest, run=id, tenant=tenant or None, by=by)
        return await self._start("ResumeRun", request, f"resume-{id}", f"resume {id}", tenant or "")

    async def complete(
        self, reference: str, result: Any = None, *, error: str = "", tenant: str = "", wait: float = 5
    ) -> CompletionReply:
        """Ends the call that returned `Deferred(reference)`. An `error` says that a write did not happen.

        Once this returns, Temporal holds the completion. Its state is `queued` if no worker took it within `wait`.
        """
        outcome = {"result": to_jsonable_python(result), "error": error}
        request = _payload(Completion, reference=reference, tenant=tenant, **outcome)
        id = f"complete-{digest(self._agent, tenant, reference.strip())}"  # so that the first of two queued ones wins
        try:
            handle = await self._temporal.start_workflow(
                "CompleteCall", request, id=id, task_queue=self._agent, priority=fair_share(tenant)
            )
        except WorkflowAlreadyStartedError:
            return CompletionReply(state="repeated")
        try:
            return CompletionReply.model_validate(await asyncio.wait_for(handle.result(), wait))
        except (TimeoutError, RPCError):
            return CompletionReply(state="queued")
        except temporalio.client.WorkflowFailureError as failure:
            raise SurecallError(f"the completion was not taken: {getattr(failure.cause, 'message', failure)}") from None

    def run(self, id: str, *, tenant: str | None = None) -> "Run":
        """A run that was started earlier. With `tenant`, another tenant's run is as if it did not exist."""
        return Run(self._temporal, id, tenant)

    async def _start(self, workflow: str, request: RawValue, id: str | None, title: str, tenant: str) -> "Run":
        id = id or f"{self._agent}-{uuid.uuid4().hex[:16]}"
        try:
            await _traced(self._temporal).start_workflow(
                workflow,
                request,
                id=id,
                task_queue=self._agent,
                id_reuse_policy=_REUSE.get(workflow, WorkflowIDReusePolicy.REJECT_DUPLICATE),
                static_summary=summary(title),
                priority=fair_share(tenant),
            )
        except WorkflowAlreadyStartedError:
            await require_same_request(self._temporal, id, workflow, json.loads(request.payload.data))
        return self.run(id)


class Run:
    def __init__(self, temporal: temporalio.client.Client, id: str, tenant: str | None = None) -> None:
        self.id, self._temporal, self._tenant = id, with_codec(temporal), tenant
        self._handle = self._temporal.get_workflow_handle(id)

    async def tenant(self) -> str:
        """The tenant that the run was started for. It needs no worker."""
        with self._explained():
            return str((await first_request(self._temporal, self.id))[1].get("tenant") or "")

    async def next_pending(self) -> Pending | None:
        """Waits until a call waits, and gives the first. None once the run has ended."""
        while True:
            async with self._checked():
                described = await self._handle.describe()
                if described.status != WorkflowExecutionStatus.RUNNING:
                    return None
                try:
                    if pending := (await self.status()).pending:
                        return pending[0]
                except _NoWorker:
                    await asyncio.sleep(1)
                    continue
                async for _ in self._workflow_tasks_after(described):
                    with contextlib.suppress(_NoWorker):
                        if pending := (await self.status()).pending:
                            return pending[0]

    async def _workflow_tasks_after(self, described: WorkflowExecutionDescription) -> AsyncIterator[None]:
        """Temporal holds this request open until the history grows. A run changes only in a workflow task."""
        execution = self._temporal.get_workflow_handle(self.id, run_id=described.run_id)
        async for event in execution.fetch_history_events(wait_new_event=True):
            if event.event_id > described.history_length and event.HasField("workflow_task_completed_event_attributes"):
                yield

    async def wait(self) -> RunResult:
        """For as long as it takes. Raises `RunFailed` for a run that could not go on."""
        try:
            async with self._checked():
                result = RunResult.model_validate(await self._handle.result())
                if result.output_handle:
                    result.output = await self._whole_output(result)
                return result
        except temporalio.client.WorkflowFailureError as error:
            cause = error.cause
            details = cause.details if isinstance(cause, ApplicationError) else ()
            report = RunReport.model_validate(details[0]) if details else None
            raise RunFailed(f"run {self.id} failed: {getattr(cause, 'message', cause)}", report) from None

    async def _whole_output(self, result: RunResult) -> Any:
        queue, pages, offset = (await self._handle.describe()).task_queue, [], cast(int | None, 0)
        while offset is not None:
            request = _payload(OutputRequest, run_id=result.run_id, handle=result.output_handle, offset=offset)
            page = await self._temporal.execute_workflow(
                "ReadOutput", request, id=f"output-{uuid.uuid4().hex}", task_queue=queue
            )
            pages.append(page["text"])
            offset = page["next_offset"]
        return json.loads("".join(pages))

    async def status(self) -> Status:
        async with self._checked():
            return Status.model_validate(await self._handle.query("status", rpc_timeout=_ANSWER_WITHIN))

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
        id, tenant = id or uuid.uuid4().hex, self._tenant if tenant is None else tenant
        decision = _payload(Decision, **fields, arguments=to_jsonable_python(arguments), tenant=tenant, id=id)
        return await deliver(self._handle, decision, id, wait)

    async def say(
        self, message: str, *, tool_choice: str = "auto", attachments: Attachments = (), call_id: str = ""
    ) -> None:
        """Answers the question that waits, or the one with this `call_id`. Else it begins the next turn."""
        async with self._checked():
            await self._handle.signal(
                "say",
                _payload(SaySignal, message=message, tool_choice=tool_choice, attachments=attachments, call_id=call_id),
            )

    async def close(self) -> None:
        """Ends a conversation, once all that was said has its answer."""
        async with self._checked():
            await self._handle.signal("close")

    async def cancel(self) -> None:
        async with self._checked():
            await self._handle.cancel()

    async def follow(self, *, database_url: str | None = None) -> AsyncIterator["Event"]:
        """The run's steps from its start, as they come; with `stream=True`, its text too. Reads the store."""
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
            if (
                error.status in (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)
                or "no poller" in error.message
            ):
                raise _NoWorker(no_worker) from None
            raise


class _NoWorker(SurecallError):
    pass


def _traced(temporal: temporalio.client.Client) -> temporalio.client.Client:
    if "opentelemetry.trace" not in sys.modules:  # then no span is current, and the import is saved
        return temporal
    from surecall.telemetry.caller import carrying_current_span

    return carrying_current_span(temporal)


def _payload(kind: type[BaseModel], /, **fields: Any) -> RawValue:
    try:
        packed = pack(kind(**fields), omit_defaults=kind is not Completion)  # whose result may be null
    except ValueError as error:
        raise SurecallError(f"refused: {explain(error) if isinstance(error, ValidationError) else error}") from None
    if len(packed.payload.data) > MAX_REQUEST_BYTES:
        advice = ". Give a large attachment by its `url`" if fields.get("attachments") else ""
        raise SurecallError(f"refused: the request is larger than the limit of 1 MB{advice}")
    return packed
