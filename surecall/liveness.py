"""Asking Temporal about a stored run. The store cannot know of a termination or a reset."""

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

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
