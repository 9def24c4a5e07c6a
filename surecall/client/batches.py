"""Sending a batch's items. Those that do not fit in its request follow in signals."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import temporalio.client
from pydantic_core import to_json, to_jsonable_python
from temporalio.api.common.v1 import Payloads, WorkflowExecution
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from surecall.protocol.errors import InvalidRequest
from surecall.protocol.limits import MAX_BATCH_BYTES, MAX_BATCH_ITEMS, too_deep
from surecall.protocol.signals import ITEMS_SIGNAL

_PART_BYTES = 400_000


def in_parts(items: Iterable[Mapping[str, Any]]) -> dict[int, list[Any]]:
    """By the number of items that come before each part."""
    parts: dict[int, list[Any]] = {0: []}
    offset, used, whole = 0, 0, 0
    for place, item in enumerate(items):
        if not isinstance(plain := to_jsonable_python(item), dict) or too_deep(plain):
            raise InvalidRequest(f"refused: item {place + 1} is not a mapping of the tool's arguments")
        whole += (cost := len(to_json(plain)) + 1)
        if place == MAX_BATCH_ITEMS or whole > MAX_BATCH_BYTES:
            limits = f"{MAX_BATCH_ITEMS:,} items and {MAX_BATCH_BYTES // 10**6} MB"
            raise InvalidRequest(f"refused: a batch may have at most {limits}. Split it")
        if used and used + cost > _PART_BYTES:
            offset, used = place, 0
        parts.setdefault(offset, []).append(plain)
        used += cost
    return parts


async def send_parts(temporal: temporalio.client.Client, id: str, parts: Mapping[int, RawValue]) -> None:
    """Temporal takes each part once, however often the batch is started, which the SDK's `signal` cannot ask for."""
    first = (await temporal.get_workflow_handle(id).describe()).raw_info.first_run_id if parts else ""
    for offset, part in parts.items():
        request = SignalWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=id, run_id=first),
            signal_name=ITEMS_SIGNAL,
            input=Payloads(payloads=await temporal.data_converter.encode([part])),
            identity=temporal.identity,
            request_id=f"{ITEMS_SIGNAL}-{offset}",
        )
        try:
            await temporal.workflow_service.signal_workflow_execution(request, retry=True)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # the execution that takes the items is over
                raise
            return


async def was_a_batch(temporal: temporalio.client.Client, id: str) -> bool:
    """Whether the run with this id has ended, with the result of a batch."""
    with contextlib.suppress(RPCError, temporalio.client.WorkflowFailureError):
        handle = temporal.get_workflow_handle(id)
        return (await handle.describe()).close_time is not None and bool((await handle.result()).get("counts"))
    return False
