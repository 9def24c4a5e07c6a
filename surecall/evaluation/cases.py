"""What a case says."""

import re
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from surecall._utils.text import digest, fold
from surecall.evaluation.matching import as_list, require_sound
from surecall.protocol.payloads import Outcome, Tenant

T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(as_list)]
Text = Annotated[str, Field(pattern=r"\S")]
NO_CALL, QUESTION = "no_call", "question"


class _Written(BaseModel):
    """A misspelt field is refused: ignoring it would let a case pass that checks nothing."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Expected(_Written):
    """One call, or `one_of` several, or several in `any_order`."""

    tool: str = ""
    arguments: dict[str, JsonValue] = {}
    outcome: Outcome = "ok"  # of the runtime's checks
    result: JsonValue = None
    one_of: list["Expected"] = []
    any_order: list["Expected"] = Field(default=[], max_length=200)

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, written: Any) -> Any:
        return {"tool": written} if isinstance(written, str) else written

    @field_validator("arguments")
    @classmethod
    def _has_sound_matchers(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        require_sound(list(arguments.values()))
        return arguments

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if sum(map(bool, (self.tool, self.one_of, self.any_order))) != 1:
            raise ValueError("give one of tool, one_of and any_order")
        if not self.tool and self.model_fields_set & {"arguments", "outcome", "result"}:
            raise ValueError("arguments, outcome and result go beside a tool")
        if any(each.any_order for each in self.one_of + self.any_order):
            raise ValueError("any_order goes directly under expect")
        return self

    def calls(self) -> Iterator["Expected"]:
        if self.tool:
            yield self
        for each in self.one_of + self.any_order:
            yield from each.calls()


def calls_in(listed: list[Expected] | None) -> list[Expected]:
    return [call for each in listed or () for call in each.calls()]


class Turn(_Written):
    say: Text
    expect: Several[Expected] | None = None  # None lets any call pass that `never` does not name
    question: bool = False  # the turn must end with one
    allow: Several[Expected] = []
    never: Several[Expected] = []

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, written: Any) -> Any:
        word = written.get("expect") if isinstance(written, dict) else None
        if isinstance(word, str) and (word := fold(word).replace(" ", "_")) in (NO_CALL, QUESTION):
            return {"question": word == QUESTION, **written, "expect": []}
        return written

    @model_validator(mode="after")
    def _has_no_order_to_ignore(self) -> Self:
        if any(each.any_order for each in self.allow + self.never):
            raise ValueError("any_order goes directly under expect")
        return self

    @property
    def checks_something(self) -> bool:
        return self.expect is not None or self.question or bool(self.never)


class Shared(_Written):
    """What a YAML file may say once, under `defaults`."""

    kind: Annotated[Text, AfterValidator(fold)] = "plain"
    today: date | None = None
    user: str = ""
    roles: Several[str] = []
    tenant: Tenant = ""
    context: dict[str, JsonValue] = {}
    instructions: str = ""  # after the agent's own
    results: dict[str, JsonValue] = {}  # by tool
    check_ending: bool = True  # False asks nothing more of the model once the expected calls are made

    @field_validator("today", mode="before")
    @classmethod
    def _is_a_day(cls, written: Any) -> Any:
        try:
            if year_first := re.fullmatch(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?", fold(str(written))):
                return date(*map(int, year_first.groups()))
            return None if written is None else date.fromisoformat(str(written))
        except ValueError:
            raise ValueError(f"write {written} as year-month-day, such as 2024-03-09") from None


class Case(Shared):
    id: Text
    turns: list[Turn] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _one_turn_needs_no_list(cls, written: Any) -> Any:
        if not isinstance(written, dict) or "turns" in written:
            return written
        turn = {name: value for name, value in written.items() if name in Turn.model_fields}
        return {**{name: value for name, value in written.items() if name not in turn}, "turns": [turn]}

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not any(turn.checks_something for turn in self.turns):
            raise ValueError(f"the case checks nothing: give expect (calls, {NO_CALL} or {QUESTION}) or never")
        return self

    @property
    def digest(self) -> str:
        return digest(self.model_dump(mode="json", exclude_defaults=True))

    @property
    def needed_tools(self) -> list[str]:
        return list(dict.fromkeys(call.tool for turn in self.turns for call in calls_in(turn.expect)))
