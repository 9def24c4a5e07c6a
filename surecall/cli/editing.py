"""Applying `--set` and `--unset` to a call's input. Whatever is not named goes back exactly as it was shown."""

import copy
import json
from collections.abc import Sequence
from typing import Any

from surecall._utils.text import dumps, float_or_text
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import too_deep
from surecall.protocol.payloads import Waiting
from surecall.tools.schema.json_schema import Schema, branches, member_branches

_REMOVED = object()


def edited(call: Waiting, assignments: Sequence[str], removals: Sequence[str]) -> dict[str, Any]:
    """Removals come last and all at once, so a position means the same item in every option."""
    arguments = copy.deepcopy(call.arguments)
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        holder, key, options = _find(arguments, path.strip(), call.parameters)
        if not equals:
            raise SurecallError(f"--set {path} gives no value: write NAME=VALUE")
        holder[key] = _value(text, holder[key] if isinstance(holder, list) else holder.get(key), options)
    for holder, key, _ in [_find(arguments, path.strip(), call.parameters) for path in removals]:
        holder[key] = _REMOVED
    return dict(_without_removed(arguments))


def _find(arguments: dict[str, Any], path: str, schema: Schema) -> tuple[Any, Any, list[Schema]]:
    """The list or object that holds what a dotted path names, its key there, and the schemas that it may have."""
    holder: Any = arguments
    options, rest = branches(schema, schema), path
    while isinstance(holder, list | dict):
        names = [str(place) for place in range(len(holder))] if isinstance(holder, list) else _names(holder, options)
        # A name may have dots of its own.
        name = max((each for each in names if f"{rest}.".startswith(f"{each}.")), key=len, default=None)
        if name is None and isinstance(holder, dict) and any(each.get("additionalProperties") for each in options):
            name = rest
        if name is None:
            known = f"a position from 0 to {len(holder) - 1}" if isinstance(holder, list) else ", ".join(names)
            raise SurecallError(f"{path} names no argument: in place of {rest}, write {known if names else 'nothing'}")
        key = int(name) if isinstance(holder, list) else name
        options = member_branches(options, key, schema)
        if name == rest:
            return holder, key, options
        holder, rest = holder[int(name)] if isinstance(holder, list) else holder.get(name), rest[len(name) + 1 :]
    raise SurecallError(f"{path} names no argument: {path.removesuffix(f'.{rest}')} has no parts, so set it whole")


def _names(holder: dict[str, Any], options: list[Schema]) -> list[str]:
    return list(dict.fromkeys([*(name for option in options for name in option.get("properties", ())), *holder]))


def _value(text: str, before: Any, options: list[Schema]) -> Any:
    """Text where the tool takes text, so that 007 stays 007, and JSON elsewhere. If it takes both, the type is kept."""
    declared = [option.get("type", []) for option in options]
    types = {kind for each in declared for kind in ([each] if isinstance(each, str) else each)}
    try:
        value = json.loads(text, parse_constant=str, parse_float=float_or_text)
    except (ValueError, RecursionError):  # the tool's own check will say what is wrong
        return text
    if too_deep(value):
        return text
    if "string" not in types or (value is None and "null" in types):
        return value
    loses_digits = isinstance(value, int | float) and dumps(value) != text  # as 1.50 would, for a Decimal
    return value if type(value) is type(before) and not isinstance(value, str | None) and not loses_digits else text


def _without_removed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_removed(item) for key, item in value.items() if item is not _REMOVED}
    if isinstance(value, list):
        return [_without_removed(item) for item in value if item is not _REMOVED]
    return value
