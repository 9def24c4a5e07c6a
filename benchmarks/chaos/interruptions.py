"""What operators do to a run in the middle of its work."""

import asyncio
import uuid

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

INTERRUPTIONS = {"": 4, "cancel": 2, "terminate": 2, "reset": 2}
_REFUSALS = (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT)  # it has ended, or cannot be reset to there


async def interrupt(temporal, id, how, dice):
    """Returns whether Temporal took it. It is sent until Temporal answers, so that none arrives later."""
    handle, request_id, share = temporal.get_workflow_handle(id), str(uuid.uuid4()), dice.random()
    while True:
        try:
            await (_reset(temporal, handle, request_id, share) if how == "reset" else getattr(handle, how)())
            return True
        except RPCError as error:
            if error.status in _REFUSALS:
                return False
        await asyncio.sleep(0.5)


async def _reset(temporal, handle, request_id, share):
    """To the workflow task that is this share of the way through its history."""
    while True:
        events = (await handle.fetch_history()).events
        if tasks := [each.event_id for each in events if each.HasField("workflow_task_completed_event_attributes")]:
            break
        await asyncio.sleep(0.5)
    request = ResetWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=handle.id),
        workflow_task_finish_event_id=tasks[int(share * len(tasks))],
        request_id=request_id,
    )
    await temporal.workflow_service.reset_workflow_execution(request)
