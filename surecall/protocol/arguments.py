"""A call's arguments, whole and with their secrets. Temporal's history has only the masked ones, cut to size."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Mask(BaseModel):
    name: str
    value: Any
    in_text: str | None = None  # the path of a text that repeats the secret; None for a secret field


class Arguments(BaseModel):
    """The aliases are the names in the store."""

    model_config = ConfigDict(validate_by_name=True)

    input: dict[str, Any] = Field(alias="given")  # as proposed or edited
    runs_as: dict[str, Any] | None = Field(None, alias="exact")  # the validated values, if they differ
    masked: dict[str, Any] = Field(alias="shown")  # the input as people see and edit it
    masked_runs_as: dict[str, Any] | None = None
    secrets: list[str] = []
    masks: list[Mask] = []
