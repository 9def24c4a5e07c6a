"""Checking a request, and starting its workflow."""

import json
import sys
from typing import Any

import temporalio.client
from pydantic import BaseModel, ValidationError
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from surecall._utils.markup import summary
from surecall.admin.requests import require_same_request
from surecall.protocol.errors import InvalidRequest
from surecall.protocol.limits import MAX_REQUEST_BYTES
from surecall.protocol.packing import fair_share, pack
from surecall.protocol.payloads import Completion, explain

_REUSE = {
    "ToolSession": WorkflowIDReusePolicy.ALLOW_DUPLICATE,
    "UndoRun": WorkflowIDReusePolicy.ALLOW_DUPLICATE,
    "ResumeRun": WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
}


async def start(
    temporal: temporalio.client.Client, agent: str, workflow: str, request: RawValue, id: str, title: str, tenant: str
) -> None:
    """Starts a workflow.

    If one already has this id, that is accepted as long as it was started with the same request.
    """
    try:
        await _traced(temporal).start_workflow(
            workflow,
            request,
            id=id,
            task_queue=agent,
            id_reuse_policy=_REUSE.get(workflow, WorkflowIDReusePolicy.REJECT_DUPLICATE),
            static_summary=summary(title),
            priority=fair_share(tenant),
        )
    except WorkflowAlreadyStartedError:
        await require_same_request(temporal, id, workflow, json.loads(request.payload.data))


def _traced(temporal: temporalio.client.Client) -> temporalio.client.Client:
    if "opentelemetry.trace" not in sys.modules:  # then no span is current, and the import is saved
        return temporal
    from surecall.telemetry.caller import carrying_current_span

    return carrying_current_span(temporal)


def payload(kind: type[BaseModel], /, **fields: Any) -> RawValue:
    try:
        packed = pack(kind(**fields), omit_defaults=kind is not Completion)  # a completion's result may be null
    except ValueError as error:
        raise InvalidRequest(f"refused: {explain(error) if isinstance(error, ValidationError) else error}") from None
    if len(packed.payload.data) > MAX_REQUEST_BYTES:
        advice = ". Give a large attachment by its `url`" if fields.get("attachments") else ""
        raise InvalidRequest(f"refused: the request is larger than the limit of 1 MB{advice}")
    return packed
