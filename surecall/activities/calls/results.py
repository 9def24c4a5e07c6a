"""Recording how a call ended."""

import json
from typing import Any

from temporalio import activity

from surecall._utils.text import dumps
from surecall.activities.runtime import Runtime
from surecall.core.write import Caller, Write
from surecall.protocol import records
from surecall.protocol.calls import Call, CallResult, Settled
from surecall.protocol.messages import Replayed
from surecall.protocol.payloads import SUCCEEDED, ApprovalDetails
from surecall.protocol.runs import RunRef
from surecall.store.unit_of_work import UnitOfWork

REPEAT_NOTE = "[You already made this call, so it did not run again and this is its result; say that it was done once.]"


def caller_of(call: Call) -> Caller:
    info = activity.info()
    execution, workflow_id = info.workflow_run_id or "", info.workflow_id or ""
    return Caller(call_id=call.id, workflow_id=workflow_id, execution=execution, revision=call.revision)


def new_write(runtime: Runtime, run: RunRef, call: Call) -> Write:
    """The ledger keeps neither the run's context, which may be secret, nor what the approvers saw of other writes."""
    return Write(
        call=call.model_copy(update={"details": ApprovalDetails(), "reserves": []}),
        run=run.model_copy(update={"context": {}, "agents": call.agents or run.agents}),
        agent=call.agent or runtime.agent.name,
    )


def edit_note(call: Call) -> str:
    return f"[An approver changed the arguments. They became: {dumps(call.arguments)}]"


def record_result(
    work: UnitOfWork,
    call: Call,
    result: CallResult,
    *,
    handle: str = "",
    trust: Any = None,
    duration: float = 0,
    repeat_of: str = "",
    ends_call: bool = True,
) -> Settled:
    """Stores the message for the model. `trust` says what it can ground."""
    handle, repeat_of = handle or work.new_id("r", call.id, result.text), "" if repeat_of == call.id else repeat_of
    repeat_note = REPEAT_NOTE if repeat_of and not result.would else ""
    note = " ".join(filter(None, [result.note, repeat_note, edit_note(call) if call.edited else ""]))
    work.result(handle, call, result.outcome, result.text, note, trust, duration)
    if ends_call:
        direct = {"message_id": handle, "is_json": result.is_json, "whole": result.handle} if call.direct else None
        ended = records.Settled(
            outcome=result.outcome, **failure_of(result), repeat_of=repeat_of or None, direct=direct, would=result.would
        )
        work.record(ended, call)
    value = json.loads(result.text) if result.is_json else result.text
    whole = result.handle if call.direct else ""
    settled = Settled(message_id=handle, outcome=result.outcome, result=value, repeat_of=repeat_of, whole=whole)
    settled.cause = result.cause if call.batch else None
    settled.would = result.would
    if call.request_id:
        settled.note = note
        if ends_call and (call.request_id.key or call.writes or call.delegate or call.rule):  # else it is made again
            replayed = Replayed(request=call.request_id.request, reply=call.reply(settled))
            work.artifact(call.request_id.reply_key(call.id), dumps(replayed.plain()).encode())
    return settled


def failure_of(result: CallResult) -> dict[str, Any]:
    return {} if result.outcome in SUCCEEDED else {"message": result.text, "cause": result.cause}
