"""Recording how a call ended."""

import json
from typing import Any

from temporalio import activity

from surecall._utils.text import dumps
from surecall.activities.runtime import Runtime
from surecall.protocol.calls import Call, CallResult, Settled
from surecall.protocol.messages import Replayed
from surecall.protocol.runs import RunRef
from surecall.store import ledger
from surecall.store.database import new_id
from surecall.store.unit_of_work import UnitOfWork

REPEAT_NOTE = "[You already made this exact call, so it was not made again. This is its first result.]"


def ledger_entry(runtime: Runtime, run: RunRef, call: Call) -> ledger.Entry:
    return ledger.Entry(run, call.agent or runtime.agent.name, call, f"{call.id}:{activity.info().workflow_run_id}")


def edit_note(call: Call) -> str:
    return f"[An approver changed the arguments. They became: {dumps(call.arguments)}]"


def record_result(
    work: UnitOfWork,
    call: Call,
    result: CallResult,
    *,
    handle: str = "",
    echoes: Any = None,
    duration: float = 0,
    repeat_of: str = "",
    ends_call: bool = True,
) -> Settled:
    """Stores the message for the model. If `echoes` is given, the result can ground any value except those."""
    handle, repeat_of = handle or new_id("r"), "" if repeat_of == call.id else repeat_of
    notes = [result.note, REPEAT_NOTE if repeat_of else ""]
    if call.edited:
        notes.append(edit_note(call))
    note = " ".join(filter(None, notes))
    work.result(handle, call, result.outcome, result.text, note, echoes, echoes is not None, duration)
    if ends_call:
        failure = {} if result.outcome == "ok" else {"message": result.text}
        work.event(
            "settled", call, outcome=result.outcome, **failure, **({"repeat_of": repeat_of} if repeat_of else {})
        )
    value = json.loads(result.text) if result.is_json else result.text
    whole = result.handle if call.direct else ""
    settled = Settled(message_id=handle, outcome=result.outcome, result=value, repeat_of=repeat_of, whole=whole)
    if call.ticket:
        settled.note = note
        if ends_call and (call.ticket.key or call.writes or call.delegate or call.rule):  # else it is made again
            replayed = Replayed(request=call.ticket.request, reply=call.reply(settled))
            work.artifact(call.ticket.reply_key(call.id), dumps(replayed.plain()).encode())
    return settled
