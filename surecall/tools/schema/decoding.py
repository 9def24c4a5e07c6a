"""From the text that a model sent to JSON of the declared types, without ever guessing a value."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NoReturn

from surecall._utils.text import clip, encodable
from surecall.guards.refusal import Refusal
from surecall.protocol.limits import MAX_NESTING, too_deep
from surecall.tools.schema.json_schema import Schema, branches, member_branches

_Path = tuple[str | int, ...]

_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
_KINDS = {
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OPEN_KEYWORDS = ("additionalProperties", "unevaluatedProperties", "patternProperties", "dependentSchemas", "if")


def decode_arguments(text: str, schema: Schema) -> dict[str, Any]:
    try:
        value = _parse(text) if text.strip() else {}
        if isinstance(value, str):  # some providers encode the object twice
            value = _parse(value)
    except ValueError as error:
        raise Refusal(
            "invalid_arguments", f"The arguments are not usable JSON ({error}). Send the whole call again."
        ) from None
    if value is None:
        value = {}
    if not isinstance(value, dict):
        raise Refusal("invalid_arguments", "The arguments must be one JSON object, with a key for each parameter.")
    return _conform_object(value, branches(schema, schema), schema, ())


def _parse(text: str) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_unique_keys, parse_float=Decimal, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ArithmeticError:
        raise ValueError("a number is out of range") from None
    if too_deep(value):
        raise ValueError(_TOO_DEEP)
    return value


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {clip(key, 64)!r} is given twice")
        if encodable(key) != key:
            raise ValueError("a key holds half a surrogate pair")
        found[key] = value
    return found


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _refuse(path: _Path, rule: str) -> NoReturn:
    raise Refusal("invalid_arguments", f"{clip('.'.join(map(str, path)), 200)}: {rule}")


def _kinds(schema: Schema) -> set[str]:
    """The JSON types that a schema allows."""
    listed = [schema["const"]] if "const" in schema else schema.get("enum", ())
    declared = schema.get("type") or [_KINDS[type(value)] for value in listed] or _KINDS.values()
    names = {declared} if isinstance(declared, str) else set(declared)
    return names | {"integer"} if "number" in names else names


def _conform(value: Any, options: Sequence[Schema], root: Schema, path: _Path) -> Any:
    """A union's alternatives go down together, so a value that any of them takes as it is stays as it is."""
    wanted = set().union(*map(_kinds, options))
    if _KINDS[type(value)] not in wanted:
        value = _coerce(value, wanted, path)
    if isinstance(value, dict | list) and len(path) >= MAX_NESTING:
        _refuse(path, _TOO_DEEP)
    fitting = [option for option in options if _KINDS[type(value)] in _kinds(option)]
    match value:
        case dict():
            return _conform_object(value, fitting, root, path)
        case list():
            return [
                _conform(item, member_branches(fitting, index, root), root, (*path, index))
                for index, item in enumerate(value)
            ]
        case Decimal():
            return _conform_number(value, options, path)
        case str():
            _check_text(value, fitting, path)
    return value


def _coerce(value: Any, wanted: set[str], path: _Path) -> Any:
    """Undo an encoding that changes no meaning: `"5"` or `5.0` for an integer, JSON text for a list."""
    coerced = value
    if isinstance(value, str) and value.strip() != "null":
        with suppress(ValueError):
            coerced = _parse(value)
    if isinstance(coerced, Decimal) and "number" not in wanted and coerced.adjusted() < 18 and coerced == int(coerced):
        coerced = int(coerced)
    if _KINDS[type(coerced)] not in wanted:
        names = wanted - {"integer"} if "number" in wanted else wanted
        _refuse(path, f"must be {' or '.join(sorted(names))}, not {_KINDS[type(value)]}")
    return coerced


def _conform_number(value: Decimal, options: Sequence[Schema], path: _Path) -> float | str:
    if not math.isfinite(number := float(value)) or (value and not number):
        _refuse(path, "the number is out of range")
    # A Decimal parameter also takes a string, which keeps the digits that a float would drop.
    is_decimal = any(option.get("format") == "decimal" and "string" in _kinds(option) for option in options)
    return str(value) if is_decimal and Decimal(repr(number)) != value else number


def _check_text(value: str, options: Sequence[Schema], path: _Path) -> None:
    if encodable(value) != value:
        _refuse(path, "holds half a surrogate pair")
    if all(option.get("format") in ("date", "date-time") for option in options) and not _ISO_DATE.match(value):
        _refuse(path, "must be an ISO date such as 2024-01-31")  # pydantic would read 20240131 as seconds since 1970


def _conform_object(value: dict[str, Any], options: Sequence[Schema], root: Schema, path: _Path) -> dict[str, Any]:
    options = [option for option in options if _matches_discriminators(value, option)] or options
    fitting = [option for option in options if not _unknown_keys(value, option, path)]
    if not fitting:
        nearest = min(options, key=lambda option: len(_unknown_keys(value, option, path)))
        known = ", ".join(nearest.get("properties", ())) or "none"
        unknown = _unknown_keys(value, nearest, path)[0]
        _refuse((*path, unknown), f"there is no such parameter; the parameters are: {known}")
    return {key: _conform(item, member_branches(fitting, key, root), root, (*path, key)) for key, item in value.items()}


def _matches_discriminators(value: dict[str, Any], schema: Schema) -> bool:
    return all(
        value[key] == part["const"]
        for key, part in schema.get("properties", {}).items()
        if key in value and isinstance(part, dict) and "const" in part
    )


def _unknown_keys(value: dict[str, Any], schema: Schema, path: _Path) -> list[str]:
    """Keys that would be dropped in silence. An inner object that lists no properties takes any."""
    known = schema.get("properties", {})
    if any(schema.get(key, False) is not False for key in _OPEN_KEYWORDS) or (path and not known):
        return []
    return [key for key in value if key not in known and key not in schema.get("required", ())]
