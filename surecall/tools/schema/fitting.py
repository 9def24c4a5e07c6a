"""Whether an input that one release of a tool took has the shape that another takes."""

from collections.abc import Iterator
from typing import Any

from surecall._utils.text import dumps
from surecall.guards.refusal import Refusal
from surecall.protocol.reasons import Reason, reason
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.json_schema import Position, Schema


def misfit(input: Any, schema: Schema) -> Reason | None:
    """It looks at names and types. A value that is no longer allowed is refused by a rule, and is no misfit."""
    try:
        decoded = decode_arguments(dumps(input), top := Position(schema))
    except Refusal as refusal:
        return refusal.cause
    return next((reason("now_required", name=path) for path in _missing(decoded, top, "")), None)


def _missing(value: Any, place: Position, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item, below in zip(value, place.items(), strict=False):
            yield from _missing(item, below, path)
    elif isinstance(value, dict) and (objects := place.by_type.get("object")):
        lacking = ([name for name in option.get("required", ()) if name not in value] for option in objects.options)
        yield from (path + name for name in min(lacking, key=len))
        for name, item in value.items():
            yield from _missing(item, objects.member(name), f"{path}{name}.")


def without_defaults(value: Any, input: Any, place: Position) -> Any:
    """What the caller chose. It stays the same when a tool gains an optional parameter."""
    if isinstance(value, list) and isinstance(input, list) and len(value) == len(input):
        return list(map(without_defaults, value, input, place.items()))
    if not isinstance(value, dict) or not isinstance(input, dict):
        return value
    declared = {key: part for option in place.options for key, part in option.get("properties", {}).items()}
    defaults = {key: part["default"] for key, part in declared.items() if isinstance(part, dict) and "default" in part}
    return {
        key: without_defaults(item, input.get(key), place.member(key))
        for key, item in value.items()
        if key not in declared or (key in input and not (key in defaults and item == defaults[key]))
    }
