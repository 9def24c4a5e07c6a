"""A call's arguments, in the history and in the store."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from surecall._utils.text import dumps
from surecall.protocol.calls import Call
from surecall.protocol.limits import too_deep
from surecall.store import transcript
from surecall.store.audit import RunNotFound
from surecall.tools.schema.masking import Mask


class Arguments(BaseModel):
    """The aliases are the names in the store."""

    model_config = ConfigDict(validate_by_name=True)

    input: dict[str, Any] = Field(alias="given")  # as proposed or edited
    runs_as: dict[str, Any] | None = Field(None, alias="exact")  # the validated values, if they differ
    masked: dict[str, Any] = Field(alias="shown")  # what people see and edit
    masked_runs_as: dict[str, Any] | None = None
    secrets: list[str] = []
    masks: list[Mask] = []

    @property
    def received(self) -> dict[str, Any]:
        """What the tool gets, masked."""
        return self.masked if self.masked_runs_as is None else self.masked_runs_as


def load_arguments(connection: Connection, run_id: str, call: Call) -> Arguments:
    if not call.stored:
        return inline_arguments(call)
    body = transcript.load_artifact(connection, run_id, call.stored)
    if body is None:
        raise RunNotFound(connection, run_id)
    return Arguments(**json.loads(body))


def inline_arguments(call: Call) -> Arguments:
    if call.shows_input:
        return Arguments(input=call.arguments, runs_as=call.runs_as, masked=call.arguments, masked_runs_as=call.runs_as)
    return Arguments(
        input=call.arguments if call.given is None else call.given, runs_as=call.arguments, masked=call.arguments
    )


def json_object(text: str) -> dict[str, Any] | None:
    """Parses a text as a JSON object that any provider and payload can take. Returns None if it is not one."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return json.loads(dumps(value)) if isinstance(value, dict) and not too_deep(value) else None
