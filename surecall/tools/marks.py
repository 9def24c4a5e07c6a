"""Marks on a parameter's annotation, and finding the values that they apply to."""

import dataclasses
import re
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, GetJsonSchemaHandler
from pydantic_core import CoreSchema
from typing_extensions import is_typeddict

from surecall.errors import DeclarationError
from surecall.text import fold
from surecall.tools.options import ToolContext


@dataclass(frozen=True)
class Grounded:
    """The value must come from the user or from a trusted tool's result, never from the model alone."""


@dataclass(frozen=True, eq=False)
class _ValueList:
    values: Collection[Any] | Callable[[ToolContext], Collection[Any]]

    def __post_init__(self) -> None:
        if isinstance(self.values, str):
            raise DeclarationError(f"give a list: {type(self).__name__}([{self.values!r}])")

    def _entries(self, ctx: ToolContext) -> Collection[Any]:
        entries = self.values(ctx) if callable(self.values) else self.values
        return [entries] if isinstance(entries, str) else entries


def _matches(pattern: str, text: str, star: str) -> bool:
    return re.fullmatch(star.join(map(re.escape, pattern.split("*"))), text, re.DOTALL) is not None


class Allow(_ValueList):
    """Only these values. `*` stands for one word, so `*@corp.com` cannot hide a second address."""

    def permits(self, value: Any, ctx: ToolContext) -> bool:
        return any(
            _matches(entry, value, r"[\w.+-]*") if isinstance(entry, str) and isinstance(value, str) else entry == value
            for entry in self._entries(ctx)
        )


class Deny(_ValueList):
    """Never these values, in any letter case. `*` stands for anything."""

    def permits(self, value: Any, ctx: ToolContext) -> bool:
        return not any(
            entry == value or _matches(fold(str(entry)), fold(str(value)), ".*") for entry in self._entries(ctx)
        )


@dataclass(frozen=True)
class Unit:
    """The unit of a quantity, told to the model."""

    name: str

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "x-unit": self.name}


@dataclass(frozen=True, eq=False)
class Meanings:
    """What each value of a `Literal` or an enum means, told to the model."""

    values: Mapping[Any, str]

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "x-meanings": [[getattr(k, "value", k), v] for k, v in self.values.items()]}


Guard = Grounded | Allow | Deny


def guarded_values(annotation: Any, value: Any, path: str) -> Iterator[tuple[str, Guard, Any]]:
    """Every single value under a guard, however deep in lists and models the guard or the value is."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        for guard in parts[1:]:
            if isinstance(guard, Guard):
                yield from ((path, guard, leaf) for leaf in leaves(value))
        yield from guarded_values(parts[0], value, path)
    elif hasattr(annotation, "__value__"):  # a `type` alias
        yield from guarded_values(annotation.__value__, value, path)
    elif origin in (Union, types.UnionType):
        for part in parts:
            yield from guarded_values(part, value, path)
    else:
        for name, part, item in _members(annotation, value):
            yield from guarded_values(part, item, f"{path}.{name}" if name else path)


def _members(annotation: Any, value: Any) -> Iterator[tuple[str, Any, Any]]:
    parts = get_args(annotation)
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            yield name, field.rebuild_annotation(), getattr(value, name)
    elif dataclasses.is_dataclass(value):
        for name, hint in get_type_hints(type(value), include_extras=True).items():
            yield name, hint, getattr(value, name, None)
    elif isinstance(value, Mapping) and is_typeddict(annotation):
        for name, hint in get_type_hints(annotation, include_extras=True).items():
            wrapped = getattr(get_origin(hint), "_name", "") in ("Required", "NotRequired", "ReadOnly")
            yield name, get_args(hint)[0] if wrapped else hint, value.get(name)
    elif isinstance(value, Mapping) and len(parts) == 2:
        yield from (("", parts[0], key) for key in value)
        yield from (("", parts[1], item) for item in value.values())
    elif parts and isinstance(value, Collection) and not isinstance(value, str | bytes):
        fixed = get_origin(annotation) is tuple and Ellipsis not in parts and len(parts) == len(value)
        yield from (("", parts[index if fixed else 0], item) for index, item in enumerate(value))


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        yield from leaves([item for _, _, item in _members(None, value)])
    elif isinstance(value, Mapping):
        yield from leaves(list(value.values()))
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value
