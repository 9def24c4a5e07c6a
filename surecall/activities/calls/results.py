"""Recording how a call ended."""

import json
from typing import Any

from surecall._utils.text import dumps
from surecall.protocol.messages import Call, CallResult, Settled
from surecall.store.database import new_id
from surecall.store.unit_of_work import UnitOfWork

REPEAT_NOTE = "[You already made this exact call, so it was not made again. This is its first result.]"


def repeated(told: CallResult) -> CallResult:
    return told.model_copy(update={"note": f"{told.note} {REPEAT_NOTE}".strip()})


def record_result(
    work: UnitOfWork, call: Call, told: CallResult, *, handle: str = "", echoes: Any = None, duration: float = 0
) -> Settled:
    """Stores the message for the model. With `echoes`, the result is trusted to ground all but those."""
    handle, note = handle or new_id("r"), told.note
    if call.edited:
        note = f"{note} [An approver changed the arguments. They became: {dumps(call.arguments)}]".strip()
    work.result(handle, call, told.outcome, told.text, note, echoes, echoes is not None, duration)
    work.event("settled", call, outcome=told.outcome, **({} if told.outcome == "ok" else {"message": told.text}))
    return Settled(message_id=handle, outcome=told.outcome, result=json.loads(told.text) if told.is_json else told.text)
