"""A thin, typed way to start and steer runs. It adds nothing that a plain Temporal client cannot do."""

import contextlib
import sys
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import temporalio.client
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from surecall._utils.markup import summary
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_REQUEST_BYTES
from surecall.protocol.packing import pack
from surecall.protocol.payloads import (
    Decision,
    DecisionReply,
    RunReport,
    RunRequest,
    RunResult,
    Say,
    Status,
    ToolRequest,
    UndoRequest,
    Verdict,
    explain,
)

if TYPE_CHECKING:
    from surecall.admin.following import Event

_ANSWER_WITHIN = timedelta(seconds=15)  # less than the server's own wait, after which the SDK asks again for ever


class RunFailed(SurecallError):
    """A run could not go on. `report` has what it did, unless it was refused or terminated."""

    def __init__(self, message: str, report: RunReport | None = None) -> None:
        super().__init__(message)
        self.report = report


class Client:
    def __init__(self, temporal: temporalio.client.Client, agent: str) -> None:
        self._temporal, self._agent = temporal, agent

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
        dry_run: bool = False,
    ) -> "Run":
        """Starting twice with one `id` gives one run, even after it has ended."""
        flags = {"keep_open": keep_open, "read_only": read_only, "undo_on_failure": undo_on_failure, "stream": stream}
        request = _payload(
            RunRequest,
            message=message,
            user=user,
            roles=roles,
            tool_choice=tool_choice,
            tenant=tenant,
            context=context,
            history=history,
            dry_run=dry_run,
            **flags,
        )
        return await self._start("AgentRun", request, id, message)

    async def call_tool(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        user: str = "",
        roles: Sequence[str] = (),
    ) -> "Run":
        """Runs one tool with no model, and with all its guards. The result's `output` is what it returned."""
        request = _payload(ToolRequest, tool=tool, arguments=to_jsonable_python(arguments), user=user, roles=roles)
        return await self._start("ToolRun", request, id, tool)

    async def undo(self, id: str, *, user: str = "", roles: Sequence[str] = ()) -> "Run":
        """Takes back the writes of a run that has ended, from the last to the first."""
        request = _payload(UndoRequest, run=id, user=user, roles=roles)
        return await self._start("UndoRun", request, f"undo-{id}", f"undo {id}", WorkflowIDReusePolicy.ALLOW_DUPLICATE)

    def run(self, id: str) -> "Run":
        """A run that was started earlier."""
        return Run(self._temporal, id)

    async def _start(
        self,
        workflow: str,
        request: RawValue,
        id: str | None,
        title: str,
        reuse: WorkflowIDReusePolicy = WorkflowIDReusePolicy.REJECT_DUPLICATE,
    ) -> "Run":
        id = id or f"{self._agent}-{uuid.uuid4().hex[:16]}"
        with contextlib.suppress(WorkflowAlreadyStartedError):
            await _traced(self._temporal).start_workflow(
                workflow, request, id=id, task_queue=self._agent, id_reuse_policy=reuse, static_summary=summary(title)
            )
        return self.run(id)


class Run:
    def __init__(self, temporal: temporalio.client.Client, id: str) -> None:
        self.id = id
        self._handle = temporal.get_workflow_handle(id)

    async def wait(self) -> RunResult:
        """For as long as it takes. Raises `RunFailed` for a run that could not go on."""
        try:
            with self._explained():
                return RunResult.model_validate(await self._handle.result())
        except temporalio.client.WorkflowFailureError as error:
            cause = error.cause
            details = cause.details if isinstance(cause, ApplicationError) else ()
            report = RunReport.model_validate(details[0]) if details else None
            raise RunFailed(f"run {self.id} failed: {getattr(cause, 'message', cause)}", report) from None

    async def status(self) -> Status:
        with self._explained():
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
    ) -> DecisionReply:
        """Says whether the decision counted, and if not, why. `arguments` replace the call's own."""
        fields = {"call_id": call_id, "verdict": verdict, "by": by, "roles": roles, "reason": reason, "digest": digest}
        decision = _payload(Decision, **fields, arguments=to_jsonable_python(arguments))
        try:
            with self._explained():
                reply = await self._handle.execute_update("submit_decision", decision, rpc_timeout=_ANSWER_WITHIN)
        except _NotOpen as error:
            return DecisionReply(accepted=False, reason=str(error))
        except temporalio.client.WorkflowUpdateFailedError as error:
            raise SurecallError(f"run {self.id} could not take the decision: {error.cause}") from None
        return DecisionReply.model_validate(reply)

    async def say(self, message: str, *, tool_choice: str = "auto") -> None:
        """The next turn of a run that is kept open."""
        with self._explained():
            await self._handle.signal("say", _payload(Say, message=message, tool_choice=tool_choice))

    async def close(self) -> None:
        """Ends a conversation, once all that was said has its answer."""
        with self._explained():
            await self._handle.signal("close")

    async def cancel(self) -> None:
        with self._explained():
            await self._handle.cancel()

    def follow(self, *, database_url: str | None = None) -> AsyncIterator["Event"]:
        """The run's steps from its start, as they come; with `stream=True`, its text too. Reads the store."""
        from surecall.admin.following import follow

        return follow(self._handle, database_url)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        no_worker = (
            f"no worker answered for run {self.id}: start one with `surecall worker module:agent`, "
            "or ask again if the workers or Temporal are busy"
        )
        try:
            yield
        except temporalio.client.WorkflowUpdateRPCTimeoutOrCancelledError as error:
            if isinstance(error.__cause__, RPCError):
                raise SurecallError(no_worker) from None
            raise
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise _NotOpen(f"run {self.id} has ended or does not exist") from None
            if (
                error.status in (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)
                or "no poller" in error.message
            ):
                raise SurecallError(no_worker) from None
            raise


class _NotOpen(SurecallError):
    pass


def _traced(temporal: temporalio.client.Client) -> temporalio.client.Client:
    if "opentelemetry.trace" not in sys.modules:  # then no span is current, and the import is saved
        return temporal
    from surecall.telemetry.caller import carrying_current_span

    return carrying_current_span(temporal)


def _payload(kind: type[BaseModel], **fields: Any) -> RawValue:
    try:
        packed = pack(kind(**fields), omit_defaults=True)
    except ValueError as error:
        raise SurecallError(f"refused: {explain(error) if isinstance(error, ValidationError) else error}") from None
    if len(packed.payload.data) > MAX_REQUEST_BYTES:
        raise SurecallError("refused: the request is larger than the limit of 1 MB")
    return packed
