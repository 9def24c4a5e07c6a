"""A table of transitions, which both state machines are written in and drawn from."""

from collections.abc import Callable
from types import UnionType
from typing import Any, Generic, TypeVar, get_args

from pydantic import BeforeValidator, ConfigDict, computed_field

from surecall.protocol.packing import HistoryModel

Handler = TypeVar("Handler", bound=Callable[..., Any])
Types = type | UnionType


class Variant(HistoryModel):
    """A state or an event. It never changes, and is stored under the name of its class."""

    model_config = ConfigDict(frozen=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def type(self) -> str:
        return self.__class__.__name__


def by_type(union: Any) -> BeforeValidator:
    """Reads a stored `Variant` back as the member of the union that it names."""
    classes = {each.__name__: each for each in get_args(union)}
    return BeforeValidator(lambda data: classes[data["type"]].model_validate(data) if isinstance(data, dict) else data)


def _members(types: Types | None) -> tuple[type, ...]:
    return () if types is None else (types,) if isinstance(types, type) else get_args(types)


class Transitions(Generic[Handler]):
    """Says which function handles an event in a state, and to which other states it may lead."""

    def __init__(self) -> None:
        self.handlers: dict[tuple[type, type], Handler] = {}
        self.targets: dict[tuple[type, type], tuple[type, ...]] = {}

    def on(self, event: type, states: Types, to: Types | None = None) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            for state in _members(states):
                assert (state, event) not in self.handlers
                self.handlers[state, event], self.targets[state, event] = handler, _members(to)
            return handler

        return register

    def require_listed(self, before: Variant, event: Variant, after: Variant) -> None:
        if type(after) not in (type(before), *self.targets[type(before), type(event)]):
            raise AssertionError(f"{event.type} must not lead from {before.type} to {after.type}")
