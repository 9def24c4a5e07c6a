"""From the text that a model sent to JSON of the declared types, without ever guessing a value."""

import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NoReturn

from surecall.limits import MAX_NESTING
from surecall.text import clip, encodable, too_deep
from surecall.tools.refusal import Refusal
from surecall.tools.schemas import Schema, branches, member

_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
_TYPES = {bool: "boolean", int: "integer", Decimal: "number", str: "string", list: "array", dict: "object"}
_ONLY_DIGITS = re.compile(r"\s*[+-]?[\d.]+\s*")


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
    arguments = _conform_object(value, {"properties": {}, **schema}, schema, "")
    if too_deep(arguments):
        raise Refusal("invalid_arguments", f"The arguments are {_TOO_DEEP}.")
    return arguments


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


def _refuse(path: str, rule: str) -> NoReturn:
    raise Refusal("invalid_arguments", f"{clip(path, 200)}: {rule}")


def _types(schema: Schema) -> set[str]:
    """The JSON types that a schema allows; empty where it allows any."""
    declared = schema.get("type") or []
    names = {declared} if isinstance(declared, str) else set(declared)
    return names | {"integer"} if "number" in names else names


def _conform(value: Any, schema: Any, root: Schema, path: str) -> Any:
    options = branches(schema, root)
    allowed = [_types(option) for option in options]
    wanted = set().union(*allowed) if all(allowed) else set()
    if wanted and _TYPES.get(type(value), "null") not in wanted:
        value = _only_reading(value, wanted, path)
    kind = _TYPES.get(type(value), "null")
    fitting = [option for option, names in zip(options, allowed, strict=True) if not names or kind in names]
    for option in fitting[:-1]:
        try:
            return _conform_to(value, option, root, path, wanted)
        except Refusal:
            continue
    return _conform_to(value, fitting[-1], root, path, wanted)


def _only_reading(value: Any, wanted: set[str], path: str) -> Any:
    """Undo an encoding that changes no meaning: `"5"` or `5.0` for an integer, JSON text for a list."""
    if isinstance(value, str):
        try:
            value = _parse(value) if value.strip() != "null" else value
        except ValueError:
            _refuse(path, f"must be {' or '.join(sorted(wanted))}, not string")
    if isinstance(value, Decimal) and "number" not in wanted and value.adjusted() < 18 and value == int(value):
        value = int(value)
    kind = _TYPES.get(type(value), "null")
    if kind not in wanted:
        _refuse(path, f"must be {' or '.join(sorted(wanted))}, not {kind}")
    return value


def _conform_to(value: Any, schema: Schema, root: Schema, path: str, wanted: set[str]) -> Any:
    if isinstance(value, dict):
        return _conform_object(value, schema, root, f"{path}.")
    if isinstance(value, list):
        return [_conform(item, member(schema, index), root, f"{path}.{index}") for index, item in enumerate(value)]
    if isinstance(value, Decimal):
        if not math.isfinite(number := float(value)) or (value and not number):
            _refuse(path, "the number is out of range")
        # A Decimal parameter also takes a string, which keeps the digits that a float would drop.
        return str(value) if "string" in wanted and Decimal(repr(number)) != value else number
    if isinstance(value, str):
        if encodable(value) != value:
            _refuse(path, "holds half a surrogate pair")
        if schema.get("format") in ("date", "date-time") and _ONLY_DIGITS.fullmatch(value):
            _refuse(path, "must be an ISO date such as 2024-01-31")  # pydantic would read seconds since 1970
    return value


def _conform_object(value: dict[str, Any], schema: Schema, root: Schema, prefix: str) -> dict[str, Any]:
    known = schema.get("properties")
    is_open = any(schema.get(key) not in (None, False) for key in _OPENERS) or (not known and bool(prefix))
    if isinstance(known, Mapping) and not is_open:
        for key in sorted(value.keys() - known.keys()):
            _refuse(prefix + key, f"there is no such parameter; the parameters are: {', '.join(known) or 'none'}")
    return {key: _conform(item, member(schema, key), root, prefix + key) for key, item in value.items()}


_OPENERS = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if")
