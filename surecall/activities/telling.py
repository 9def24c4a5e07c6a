"""Recording how a call ended."""

import json
from typing import Any

from surecall.store.journal import Journal, new_id
from surecall.text import dumps
from surecall.wire import Call, Settled, Told

REPEAT_NOTE = "[You already made this exact call, so it was not made again. This is its first result.]"


def repeated(told: Told) -> Told:
    return told.model_copy(update={"note": f"{told.note} {REPEAT_NOTE}".strip()})


def tell(
    journal: Journal, call: Call, told: Told, *, handle: str = "", echoes: Any = None, duration: float = 0
) -> Settled:
    """Stores the message for the model. With `echoes`, the result is trusted to ground all but those."""
    handle, note = handle or new_id("r"), told.note
    if call.edited:
        note = f"{note} [An approver changed the arguments. They became: {dumps(call.arguments)}]".strip()
    journal.result(handle, call, told.outcome, told.text, note, echoes, echoes is not None, duration)
    journal.event("settled", call, outcome=told.outcome, **({} if told.outcome == "ok" else {"message": told.text}))
    return Settled(message_id=handle, outcome=told.outcome, result=json.loads(told.text) if told.is_json else told.text)
