"""Telling approvers that a call waits, and services that a run has ended."""

import functools
import logging

from surecall.activities.runtime import Runtime, activity_error
from surecall.guards.refusal import Refusal
from surecall.protocol import records
from surecall.protocol.calls import Call
from surecall.protocol.messages import Noted, Notify, TellEnd
from surecall.protocol.runs import RunRef
from surecall.store import pending
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke

logger = logging.getLogger("surecall")

_SECONDS = 30


async def notify(runtime: Runtime, request: Notify) -> Noted:
    waiting = await runtime.store.read(pending.get, request.call_id)
    if waiting is None or request.notifier >= len(runtime.agent.notify):
        return Noted()
    waiting.notice, waiting.notice_number = request.notice, request.number
    work, call = UnitOfWork(RunRef(id=waiting.run_id), waiting.agent), Call(id=waiting.call_id, tool=waiting.tool)
    try:
        await invoke(functools.partial(runtime.agent.notify[request.notifier], waiting), _SECONDS)
    except Exception as error:
        fault = classify(error, writes=False)
        message = Refusal(fault.error_type, fault.message).message
        work.record(records.Notified(notifier=request.notifier, outcome=fault.error_type, message=message), call)
        raise activity_error(message, non_retryable=fault.kind == "permanent") from None
    else:
        work.record(records.Notified(notifier=request.notifier, outcome="ok"), call)
    finally:
        await runtime.store.write(work.save)
    return Noted()


async def tell_end(runtime: Runtime, request: TellEnd) -> Noted:
    """Calls an `on_end` hook. The audit is already sealed, so a failure is only logged."""
    try:
        for hook in runtime.agent.on_end[request.hook : request.hook + 1]:
            await invoke(functools.partial(hook, request.ended), _SECONDS)
    except Exception as error:
        fault = classify(error, writes=False)
        message = Refusal(fault.error_type, fault.message).message
        logger.warning("an on_end hook of agent %s failed: %s", runtime.agent.name, message)
        raise activity_error(message, non_retryable=fault.kind == "permanent") from None
    return Noted()
