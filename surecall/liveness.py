"""Asking Temporal about a stored run. The store cannot know of a termination or a reset."""

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from surecall.contract import RunReport, Seal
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


async def is_open(temporal: Client, run: StoredRun) -> bool:
    """A workflow id can be used again, so the open workflow must be this very run."""
    latest = await describe(temporal, run.workflow_id)
    if latest is None or latest.status != WorkflowExecutionStatus.RUNNING:
        return False
    return run.id in (latest.raw_info.first_run_id, latest.run_id) or not latest.raw_info.first_run_id


async def find_seal(temporal: Client, run: StoredRun) -> Seal | None:
    """From the run's result or its failure. None while it is open, and once it is terminated or forgotten."""
    last = await describe(temporal, run.workflow_id)
    if last is not None and last.raw_info.first_run_id not in (run.id, ""):  # the id has been used again
        last = await describe(temporal, run.workflow_id, run.id)
    if last is None or last.status == WorkflowExecutionStatus.RUNNING:
        return None
    try:
        report = await temporal.get_workflow_handle(run.workflow_id, run_id=last.run_id).result()
    except WorkflowFailureError as error:
        if not isinstance(error.cause, ApplicationError) or not error.cause.details:
            return None
        report = error.cause.details[0]
    found = RunReport.model_validate(report)
    return found.seal if found.run_id == run.id else None
