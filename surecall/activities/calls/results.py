"""Recording how a call ended."""

import json
from typing import Any

from surecall._utils.text import dumps
from surecall.protocol.messages import Call, CallResult, Settled
from surecall.store.database import new_id
from surecall.store.unit_of_work import UnitOfWork

REPEAT_NOTE = "[You already made this exact call, so it was not made again. This is its first result.]"


def repeated(result: CallResult) -> CallResult:
    return result.model_copy(update={"note": f"{result.note} {REPEAT_NOTE}".strip()})


def record_result(
    work: UnitOfWork, call: Call, result: CallResult, *, handle: str = "", echoes: Any = None, duration: float = 0
) -> Settled:
    """Stores the message for the model. With `echoes`, the result is trusted to ground all but those."""
    handle, note = handle or new_id("r"), result.note
    if call.edited:
        note = f"{note} [An approver changed the arguments. They became: {dumps(call.arguments)}]".strip()
    work.result(handle, call, result.outcome, result.text, note, echoes, echoes is not None, duration)
    work.event("settled", call, outcome=result.outcome, **({} if result.outcome == "ok" else {"message": result.text}))
    return Settled(
        message_id=handle, outcome=result.outcome, result=json.loads(result.text) if result.is_json else result.text
    )
