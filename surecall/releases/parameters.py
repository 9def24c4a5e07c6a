"""A tool's JSON Schema as a flat list of parameters, each with the bounds on its values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from surecall._utils.text import dumps

Bounds = dict[str, Any]

_WORDS = {"description", "title", "examples", "example", "deprecated", "$comment", "$schema", "default"}
_STRUCTURE = {"properties", "required", "items", "$defs", "anyOf", "oneOf"}
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")


@dataclass(frozen=True)
class Parameter:
    is_required: bool
    default: str  # as JSON, if it has one
    options: list[Bounds]  # a value must be within one of them

    def is_within(self, other: "Parameter") -> bool:
        return all(any(_is_within(ours, theirs) for theirs in other.options) for ours in self.options)


def parameters_of(schema: Mapping[str, Any]) -> dict[str, Parameter]:
    """By path. The items of a list are `name[]`, and a type that holds itself is listed once, under its own name."""
    found: dict[str, Parameter] = {}
    definitions = (entry for name, part in schema.get("$defs", {}).items() for entry in _walk(name, part, False))
    for path, each in (*_inside("", schema), *definitions):
        earlier = found.get(path, Parameter(True, each.default, []))
        found[path] = Parameter(earlier.is_required and each.is_required, each.default, earlier.options + each.options)
    return found


def _walk(path: str, schema: Any, is_required: bool) -> Iterator[tuple[str, Parameter]]:
    schema = schema if isinstance(schema, dict) else {} if schema else {"enum": []}
    options = list(_options(schema))
    bounds = [{key: it for key, it in each.items() if key not in _WORDS | _STRUCTURE} for each in options]
    yield path, Parameter(is_required, dumps(schema["default"]) if "default" in schema else "", bounds)
    for option in options:
        yield from _inside(f"{path}.", option)
        if "array" in option.get("type", ""):
            yield from _walk(f"{path}[]", option.get("items", True), False)


def _inside(prefix: str, schema: Mapping[str, Any]) -> Iterator[tuple[str, Parameter]]:
    for name, part in schema.get("properties", {}).items():
        yield from _walk(prefix + name, part, name in schema.get("required", ()))


def _options(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    shared = {key: it for key, it in schema.items() if key not in ("anyOf", "oneOf", "const")}
    shared |= {"enum": [schema["const"]]} if "const" in schema else {}
    if not (parts := [each for each in schema.get("anyOf") or schema.get("oneOf") or () if isinstance(each, dict)]):
        yield shared
    for part in parts:
        yield from _options(shared | part)


def _is_within(ours: Bounds, theirs: Bounds) -> bool:
    def holds(key: str, own: Any, bound: Any) -> bool:
        if isinstance(own, int | float) and isinstance(bound, int | float) and key in (*_CEILINGS, *_FLOORS):
            return own <= bound if key in _CEILINGS else own >= bound
        if key == "enum" and isinstance(own, list) and isinstance(bound, list):
            return all(each in bound for each in own)
        return bool(own == bound or (key, own, bound) == ("type", "integer", "number"))

    return all(holds(key, ours.get(key), bound) for key, bound in theirs.items())
