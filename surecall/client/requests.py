"""Checking a request, and starting its workflow."""

import contextlib
import functools
import json
import sys
from typing import Any

import temporalio.client
from pydantic import BaseModel, ValidationError
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from surecall._utils.markup import summary
from surecall.admin.requests import refusal_of, require_same_owner, require_same_request
from surecall.protocol.errors import InvalidRequest
from surecall.protocol.limits import MAX_REQUEST_BYTES
from surecall.protocol.packing import fair_share, pack
from surecall.protocol.payloads import Completion, explain
from surecall.store.executions import describe, is_running

_REUSE = {
    "UndoRun": WorkflowIDReusePolicy.ALLOW_DUPLICATE,
    "ResumeRun": WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
}


async def start(
    temporal: temporalio.client.Client,
    agent: str,
    workflow: str,
    request: RawValue,
    id: str,
    title: str,
    tenant: str,
    *,
    again: bool = False,
) -> None:
    """Starts a workflow.

    If one already has this id, that is accepted as long as it was started with the same request. Once Temporal has
    forgotten the id, the worker makes that check. With `again`, one that has ended does not count.
    """
    asked, reuse = json.loads(request.payload.data), _REUSE.get(workflow, WorkflowIDReusePolicy.REJECT_DUPLICATE)
    begin_with = functools.partial(begin, temporal, agent, workflow, request, id, title, tenant)
    with contextlib.suppress(WorkflowAlreadyStartedError):
        await begin_with(reuse)
        return
    is_refused = await refusal_of(temporal, id) is not None
    if is_refused or ((again or workflow == "ToolSession") and not is_running(await describe(temporal, id))):
        if not is_refused:
            await require_same_owner(temporal, id, workflow, agent, asked)
        with contextlib.suppress(WorkflowAlreadyStartedError):
            await begin_with()
            return
    await require_same_request(temporal, id, workflow, agent, asked)


async def begin(
    temporal: temporalio.client.Client,
    agent: str,
    workflow: str,
    request: RawValue,
    id: str,
    title: str,
    tenant: str,
    reuse: WorkflowIDReusePolicy = WorkflowIDReusePolicy.ALLOW_DUPLICATE,
) -> None:
    options: dict[str, Any] = {
        "id": id,
        "task_queue": agent,
        "static_summary": summary(title),
        "id_reuse_policy": reuse,
    }
    await _traced(temporal).start_workflow(workflow, request, priority=fair_share(tenant), **options)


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
