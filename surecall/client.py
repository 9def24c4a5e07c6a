"""A thin, typed way to start and steer runs. It adds nothing that a plain Temporal client cannot do."""

import asyncio
import contextlib
import json
import sys
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

import temporalio.client
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from surecall._utils.markup import summary
from surecall.protocol.errors import NotSent, SurecallError
from surecall.protocol.limits import MAX_REQUEST_BYTES
from surecall.protocol.messages import DECIDE_SIGNAL, DECISION_QUERY
from surecall.protocol.packing import pack
from surecall.protocol.payloads import (
    Decision,
    DecisionReply,
    OutputRequest,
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
_SAME_CALL = ("tool", "arguments", "user", "dry_run")
_REACH_WITHIN = timedelta(seconds=5)
_REFUSED_BY_TEMPORAL = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)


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
        try:
            await _traced(self._temporal).start_workflow(
                workflow, request, id=id, task_queue=self._agent, id_reuse_policy=reuse, static_summary=summary(title)
            )
        except WorkflowAlreadyStartedError:
            await self._require_same_request(id, workflow, json.loads(request.payload.data))
        return self.run(id)

    async def _require_same_request(self, id: str, workflow: str, request: dict[str, Any]) -> None:
        """An id that is used again must not pass off another run's result as this one's."""
        first_workflow, first = await _first_request(self._temporal, id)
        if request.get("tenant", "") != first.get("tenant", "") and (workflow != "UndoRun" or "tenant" in request):
            raise SurecallError(f"the id {id} is taken: use another, such as one that starts with the tenant's name")
        different = [name for name in _SAME_CALL if (request.get(name) or None) != (first.get(name) or None)]
        if first_workflow != workflow or (workflow == "ToolRun" and different):
            conflict = (
                f"a call that differs in {', '.join(different)}" if first_workflow == workflow else first_workflow
            )
            raise SurecallError(f"conflict: the id {id} was already used for {conflict}. Use a new id")


class Run:
    def __init__(self, temporal: temporalio.client.Client, id: str, tenant: str | None = None) -> None:
        self.id, self._temporal, self._tenant = id, temporal, tenant
        self._handle = temporal.get_workflow_handle(id)

    async def wait(self) -> RunResult:
        """For as long as it takes. Raises `RunFailed` for a run that could not go on."""
        try:
            with self._explained():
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
        tenant: str | None = None,
        wait: float = 15,
    ) -> DecisionReply:
        """Says whether the decision is counted or refused, or after `wait` seconds that it is queued.

        Raises `NotSent` where Temporal did not get it. `arguments` replace the call's own.
        """
        fields = {"call_id": call_id, "verdict": verdict, "by": by, "roles": roles, "reason": reason, "digest": digest}
        id, tenant = uuid.uuid4().hex, self._tenant if tenant is None else tenant
        decision = _payload(Decision, **fields, arguments=to_jsonable_python(arguments), tenant=tenant, id=id)
        try:
            await self._send(decision)
        except _NotOpen as error:
            return DecisionReply(accepted=False, reason=str(error))
        deadline, pause = time.monotonic() + wait, 0.02
        while (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(RPCError, temporalio.client.WorkflowQueryFailedError):  # it stays queued
                if reply := await self._handle.query(DECISION_QUERY, id, rpc_timeout=timedelta(seconds=left)):
                    return DecisionReply.model_validate(reply)
            await asyncio.sleep(pause := min(2 * pause, 1))
        queued = "Temporal holds the decision, but no worker has judged it yet. It is judged as soon as one can"
        return DecisionReply(accepted=False, state="queued", reason=queued)

    async def _send(self, decision: RawValue) -> None:
        """A signal is durable once it is sent. Looking first tells a dead server from an answer that was lost."""
        try:
            await self._handle.describe(rpc_timeout=_REACH_WITHIN)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise NotSent(f"the decision was not sent: Temporal cannot be reached ({error.message})") from None
        try:
            await self._handle.signal(DECIDE_SIGNAL, decision, rpc_timeout=_ANSWER_WITHIN)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise _NotOpen(f"run {self.id} has ended or does not exist") from None
            if error.status in _REFUSED_BY_TEMPORAL:
                raise NotSent(f"the decision was not sent: Temporal refused it ({error.message})") from None
            raise SurecallError(
                f"it is not known whether Temporal got the decision ({error.message}): look at the call, or send it again"
            ) from None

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


async def _first_request(temporal: temporalio.client.Client, id: str) -> tuple[str, dict[str, Any]]:
    """A run's workflow type and its request. After a continue-as-new, only who the run is for is left of that."""
    event = await anext(temporal.get_workflow_handle(id).fetch_history_events(page_size=1))
    started = event.workflow_execution_started_event_attributes
    request = next(iter(await temporal.data_converter.decode(started.input.payloads)), None)
    request = request if isinstance(request, dict) else {}
    if state := request.get("carried"):
        calls = [each["call"] for each in state.get("open_calls", ())] or [{}]
        request = {**state["run"], "tool": calls[0].get("tool"), "arguments": calls[0].get("arguments")}
    return started.workflow_type.name, request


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
