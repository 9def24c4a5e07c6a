"""The request that a workflow was started with, from Temporal alone."""

import time
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import PendingWorkflowTaskState
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.exceptions import ApplicationError

from surecall._utils.text import fold, request_marks
from surecall.protocol.errors import IdConflict
from surecall.protocol.signals import SAY_SIGNAL
from surecall.store.executions import describe

_SESSION = ("roles", "context", "read_only", "dry_run", "turnless")
_UNTAKEN_SECONDS = 1
_SEQUELS = ("UndoRun", "ResumeRun")  # their ids follow from the run's, whoever asks


async def first_request(temporal: Client, id: str) -> tuple[str, dict[str, Any]]:
    """With its workflow's type. For a child, and after a continue-as-new, it is made up from the run's state."""
    workflow, _, request = await _started(temporal, id)
    return workflow, request


async def _started(temporal: Client, id: str) -> tuple[str, str, dict[str, Any]]:
    event = await anext(temporal.get_workflow_handle(id).fetch_history_events(page_size=1))
    started = event.workflow_execution_started_event_attributes
    request = next(iter(await temporal.data_converter.decode(started.input.payloads)), None)
    request = request if isinstance(request, dict) else {}
    if (started.continued_execution_run_id or started.parent_initiated_event_id) and "carried" in request:
        state = request["carried"]
        request = {
            **state["run"],
            **state.get("session", {}),
            **({"marks": state["marks"]} if "marks" in state else {}),
        }
    return started.workflow_type.name, started.task_queue.name, request


async def untaken_messages(temporal: Client, execution: WorkflowExecutionDescription | None) -> list[str]:
    """Those that have waited a while for a worker. Until one takes them, only Temporal has them."""
    task = execution and execution.raw_description.pending_workflow_task
    if not (execution and task and task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED):
        return []
    if time.time() - task.scheduled_time.ToMilliseconds() / 1000 < _UNTAKEN_SECONDS:
        return []
    untaken: list[Sequence[Payload]] = []
    async for event in temporal.get_workflow_handle(execution.id, run_id=execution.run_id).fetch_history_events():
        if event.HasField("workflow_task_completed_event_attributes"):
            untaken = []
        elif (signal := event.workflow_execution_signaled_event_attributes).signal_name == SAY_SIGNAL:
            untaken.append(signal.input.payloads[:1])
    said = [each for payloads in untaken for each in await temporal.data_converter.decode(payloads)]
    return [str(each.get("message") if isinstance(each, dict) else each) for each in said]


async def require_same_request(temporal: Client, id: str, workflow: str, agent: str, request: dict[str, Any]) -> None:
    """An id that is used again must not pass off another run's result as this one's."""
    first = await require_same_owner(temporal, id, workflow, agent, request)
    if workflow == "ToolSession":
        different = [name for name in _SESSION if (request.get(name) or None) != (first.get(name) or None)]
    elif workflow in _SEQUELS:
        different = ["dry_run"] if bool(request.get("dry_run")) != bool(first.get("dry_run")) else []
    else:
        ours, theirs = request_marks(request), first.get("marks") or request_marks(first)
        is_known = "marks" in first or "id" not in first  # an earlier release kept none across a continue-as-new
        different = sorted(name for name in ours | theirs if is_known and ours.get(name) != theirs.get(name))
    if different:
        raise IdConflict(id, f"for a request that differs in {', '.join(different)}")


async def require_same_owner(
    temporal: Client, id: str, workflow: str, agent: str, request: dict[str, Any]
) -> dict[str, Any]:
    """Returns the first request. The error says nothing of another's run."""
    first_workflow, queue, first = await _started(temporal, id)
    users = {fold(str(each.get("user") or "")) for each in (request, first)}
    if request.get("tenant", "") != (first.get("tenant") or "") or (len(users) > 1 and workflow not in _SEQUELS):
        raise IdConflict(id, "by another user or tenant")
    if (first_workflow, queue) != (workflow, agent):
        raise IdConflict(id, f"for a run of the type {first_workflow}, of the agent {queue}")
    return first


async def refusal_of(temporal: Client, id: str, run_id: str | None = None) -> str | None:
    """Why a workflow was refused before its run began, if it was. Such a workflow does not use up its id."""
    execution = await describe(temporal, id, run_id)
    try:
        if execution and execution.status == WorkflowExecutionStatus.FAILED:
            await temporal.get_workflow_handle(id, run_id=execution.run_id).result(follow_runs=False)
    except WorkflowFailureError as error:
        if isinstance(error.cause, ApplicationError) and not error.cause.details:
            return error.cause.message
    return None
