"""What the toolkit's settings have in common."""

import re
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator

from surecall.protocol.errors import SurecallError
from surecall.tools.options import Example

PREFIX = "SURECALL_OPS_"
T = TypeVar("T")


def _split(value: Any) -> Any:
    return re.findall(r"[^,;，\s\[\]\"']+", value) if isinstance(value, str) else value


def _without_returns(values: Any) -> Any:
    """A shell that loads a file with CRLF leaves a carriage return in each value. An empty one is not set."""
    if not isinstance(values, dict):
        return values.removesuffix("\r") if isinstance(values, str) else values
    given = {name: value for name, value in values.items() if value != "\r"}
    return {name: _without_returns(value) for name, value in given.items()}


Several = Annotated[tuple[T, ...], BeforeValidator(_split)]
"""A list, which a variable spells with commas or as JSON."""


class Section(BaseModel):
    """A group of settings. A wrong one is reported by its variable's name, and never with its value."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    @classmethod
    def _prefix(cls) -> str:
        return f"{PREFIX}{cls.__name__}_"

    @model_validator(mode="wrap")
    @classmethod
    def _name_the_setting(cls, values: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(_without_returns(values))
        except ValidationError as error:
            problem = error.errors()[0]
        name = f"{cls._prefix()}{problem['loc'][0] if problem['loc'] else ''}".upper().rstrip("_")
        plainly = {
            "missing": "this setting is needed",
            "extra_forbidden": "there is no such setting",
            "model_type": f"set this section's own settings, such as {name}_{next(iter(cls.model_fields)).upper()}",
        }
        raise SurecallError(f"{name}: {plainly.get(problem['type'], problem['msg'].removeprefix('Value error, '))}")


def requests(*texts: str) -> list[Example]:
    """Examples for the router only. They have no arguments, because a small model would copy those."""
    return [Example(text) for text in texts]
