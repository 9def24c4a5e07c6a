"""What only Temporal knows about a stored run: whether it was terminated or reset, and its seal."""

from typing import TYPE_CHECKING

from temporalio import activity
from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowHistoryEventFilterType,
)
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from surecall.protocol.payloads import RunReport

if TYPE_CHECKING:  # the client needs no database library
    from surecall.store.runs import StoredRun


async def describe(
    temporal: Client, workflow_id: str, run_id: str | None = None
) -> WorkflowExecutionDescription | None:
    try:
        return await temporal.get_workflow_handle(workflow_id, run_id=run_id).describe()
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            return None
        raise


def is_running(execution: WorkflowExecutionDescription | None) -> bool:
    return execution is not None and execution.status == WorkflowExecutionStatus.RUNNING


async def is_awaited(temporal: Client, info: activity.Info) -> bool:
    """Whether the workflow still waits for this activity."""
    execution = await describe(temporal, info.workflow_id or "", info.workflow_run_id)
    if execution is None or not is_running(execution):
        return False
    return info.is_local or any(
        each.activity_id == info.activity_id for each in execution.raw_description.pending_activities
    )


async def is_open(temporal: Client, run: "StoredRun") -> bool:
    return is_running(await last_execution(temporal, *run.execution))


async def last_execution(temporal: Client, workflow_id: str, run_id: str) -> WorkflowExecutionDescription | None:
    """Returns the run's newest execution, after any reset or continue-as-new, or None if Temporal does not know the
    run.
    """
    latest = await describe(temporal, workflow_id)
    if latest is None or run_id in (latest.raw_info.first_run_id, latest.run_id) or not latest.raw_info.first_run_id:
        return latest
    found = await describe(temporal, workflow_id, run_id)  # the workflow id has been used again
    while found and found.status == WorkflowExecutionStatus.CONTINUED_AS_NEW:
        handle = temporal.get_workflow_handle(workflow_id, run_id=found.run_id)
        last = await anext(handle.fetch_history_events(event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT))
        successor = last.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        found = await describe(temporal, workflow_id, successor)
    return found


async def report(temporal: Client, execution: WorkflowExecutionDescription) -> RunReport | None:
    """Reads a run's report from its result or its failure. A run that is open or was terminated has none."""
    if is_running(execution):
        return None
    try:
        handle = WorkflowHandle[object, object](temporal, execution.id, result_run_id=execution.run_id)
        return RunReport.model_validate(await handle.result())
    except WorkflowFailureError as error:
        details = error.cause.details if isinstance(error.cause, ApplicationError) else ()
        return RunReport.model_validate(details[0]) if details else None


async def children(temporal: Client, execution: WorkflowExecutionDescription, run_id: str) -> dict[str, str]:
    """The runs that this one handed requests to: their workflow ids by their run ids."""
    found, step = {}, execution.run_id
    while step:
        events = (await temporal.get_workflow_handle(execution.id, run_id=step).fetch_history()).events
        for event in events:
            if event.HasField("child_workflow_execution_started_event_attributes"):
                child = event.child_workflow_execution_started_event_attributes.workflow_execution
                found[child.run_id] = child.workflow_id
        earlier = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        step = earlier if earlier and step != run_id and await describe(temporal, execution.id, earlier) else ""
    return found
