"""Delivering a decision, and learning what became of it: counted or refused, queued, or not sent."""

import asyncio
import contextlib
import time
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle, WorkflowQueryFailedError
from temporalio.common import RawValue, WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from surecall._utils.text import digest
from surecall.protocol.errors import NotSent, SurecallError, UnreadablePayload
from surecall.protocol.payloads import DecisionReply
from surecall.protocol.reasons import reason
from surecall.protocol.signals import DECIDE_SIGNAL, DECISION_QUERY

_RPC_TIMEOUT = timedelta(seconds=8)
_REPEAT_SECONDS = 5  # for a worker to read the first reply from a run that has ended
_REFUSED_BY_TEMPORAL = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)
_QUEUED = "Temporal holds the decision, and no worker has judged it yet"


async def deliver(
    handle: WorkflowHandle[Any, Any], decision: RawValue, id: str, wait: float, *, may_be_repeat: bool = False
) -> DecisionReply:
    """A signal is durable once it is sent, which an update is not. A query then fetches the answer."""
    ended = DecisionReply.refused(reason("run_gone", id=handle.id))
    is_reached = False
    try:
        await handle.describe(rpc_timeout=_RPC_TIMEOUT)  # tells a dead server from an answer that is lost
        is_reached = True
        await handle.signal(DECIDE_SIGNAL, decision, rpc_timeout=_RPC_TIMEOUT)
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            first = is_reached and may_be_repeat and await _answer(handle, id, _REPEAT_SECONDS)
            return first if first and first.accepted else ended
        if not is_reached or error.status in _REFUSED_BY_TEMPORAL:
            raise NotSent(f"the decision was not sent: Temporal did not take it ({error.message})") from None
        raise SurecallError(
            f"it is not known whether Temporal got the decision ({error.message}): look at the call, or send it again"
        ) from None
    deadline, pause = time.monotonic() + wait, 0.02
    while (left := deadline - time.monotonic()) > 0:
        if reply := await _answer(handle, id, left):
            return reply
        await asyncio.sleep(pause := min(2 * pause, 1))
    with contextlib.suppress(RPCError):
        if (await handle.describe(rpc_timeout=timedelta(seconds=2))).status == WorkflowExecutionStatus.TERMINATED:
            return ended
    return DecisionReply(accepted=False, state="queued", reason=_QUEUED)


async def deliver_to_write(
    temporal: Client, workflow_id: str, decision: RawValue, id: str, wait: float
) -> DecisionReply | None:
    """For a run that has ended, and may have left a write in doubt. Returns None if Temporal does not know the run."""
    try:
        ended = await temporal.get_workflow_handle(workflow_id).describe(rpc_timeout=_RPC_TIMEOUT)
    except RPCError:
        return None
    settling = await temporal.start_workflow(
        "SettleWrite",
        decision,
        id=f"settle-{digest(workflow_id, id)}",
        task_queue=ended.task_queue,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
    )
    try:
        return DecisionReply.model_validate(await asyncio.wait_for(settling.result(), wait))
    except (TimeoutError, RPCError):
        return DecisionReply(accepted=False, state="queued", reason=_QUEUED)


async def _answer(handle: WorkflowHandle[Any, Any], id: str, seconds: float) -> DecisionReply | None:
    try:
        reply = await handle.query(DECISION_QUERY, id, rpc_timeout=timedelta(seconds=seconds))
    except (RPCError, WorkflowQueryFailedError):  # no worker, or a busy one
        return None
    except UnreadablePayload as error:  # the run began before its workers had a codec
        reason = f"Temporal holds the decision, but its answer cannot be read: {error}"
        return DecisionReply(accepted=False, state="queued", reason=reason)
    return DecisionReply.model_validate(reply) if reply else None
