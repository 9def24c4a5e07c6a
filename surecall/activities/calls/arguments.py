"""A call's arguments, in the history and in the store."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from surecall._utils.text import dumps
from surecall.protocol.limits import too_deep
from surecall.protocol.messages import Call
from surecall.store import transcript
from surecall.store.audit import RunNotFound


class Arguments(BaseModel):
    """The aliases are the names in the store."""

    model_config = ConfigDict(validate_by_name=True)

    input: dict[str, Any] = Field(alias="given")  # as proposed
    approved: dict[str, Any] = Field(alias="exact")  # canonical for a write, the input for a read
    masked: dict[str, Any] = Field(alias="shown")  # the same, as people see it
    secrets: list[str] = []


def load_arguments(connection: Connection, run_id: str, call: Call) -> Arguments:
    if not call.stored:
        return inline_arguments(call)
    body = transcript.load_artifact(connection, run_id, call.stored)
    if body is None:
        raise RunNotFound(connection, run_id)
    return Arguments(**json.loads(body))


def inline_arguments(call: Call) -> Arguments:
    return Arguments(
        input=call.arguments if call.given is None else call.given, approved=call.arguments, masked=call.arguments
    )


def json_object(text: str) -> dict[str, Any] | None:
    """What a text holds if it is a JSON object that any provider and payload can take, whatever its types."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return json.loads(dumps(value)) if isinstance(value, dict) and not too_deep(value) else None


def unmasked(edited: Any, seen: Any, real: Any) -> Any:
    """What an approver sends back just as it was shown, masked or cut, keeps its real value."""
    if edited == seen and type(edited) is type(seen):
        return real
    if isinstance(edited, dict) and isinstance(seen, dict) and isinstance(real, dict):
        known = seen.keys() & real.keys()
        return {key: unmasked(item, seen[key], real[key]) if key in known else item for key, item in edited.items()}
    if isinstance(edited, list) and isinstance(seen, list) and isinstance(real, list):
        return [*map(unmasked, edited, seen, real), *edited[len(seen) :]]
    return edited
