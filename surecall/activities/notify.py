"""Telling approvers that a call waits."""

import functools

from temporalio.exceptions import ApplicationError

from surecall.activities.runtime import Runtime
from surecall.store import pending
from surecall.store.journal import Journal
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke
from surecall.tools.refusal import Refusal
from surecall.wire import Call, Noted, Notify, RunRef

_SECONDS = 30


async def notify(runtime: Runtime, request: Notify) -> Noted:
    waiting = await runtime.store.read(pending.get, request.call_id)
    if waiting is None or request.notifier >= len(runtime.agent.notify):
        return Noted()
    journal, call = Journal(RunRef(id=waiting.run_id), waiting.agent), Call(id=waiting.call_id, tool=waiting.tool)
    try:
        await invoke(functools.partial(runtime.agent.notify[request.notifier], waiting), _SECONDS)
    except Exception as error:
        fault = classify(error, writes=False)
        message = Refusal(fault.error_type, fault.message).message
        journal.event("notified", call, notifier=request.notifier, outcome=fault.error_type, message=message)
        raise ApplicationError(message, non_retryable=fault.kind == "final") from None
    else:
        journal.event("notified", call, notifier=request.notifier, outcome="ok")
    finally:
        await runtime.store.write(journal.save)
    return Noted()
