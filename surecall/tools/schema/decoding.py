"""From the text that a model sent to JSON of the declared types, without ever guessing a value."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NoReturn

from surecall._utils.text import clip, encodable, fits_a_float
from surecall.guards.refusal import Refusal
from surecall.protocol.limits import MAX_NESTING, too_deep
from surecall.protocol.reasons import Reason, reason, several
from surecall.tools.schema.json_schema import JSON_TYPES, Position, Schema
from surecall.tools.schema.patterns import time_limit

_Path = tuple[str | int, ...]

_MOST_PROBLEMS = 10
_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_OPEN_KEYWORDS = (
    "additionalProperties",
    "unevaluatedProperties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "if",
)


def decode_arguments(text: str, position: Position) -> dict[str, Any]:
    try:
        value = _parse(text) if text.strip() else {}
        if isinstance(value, str):  # some providers encode the object twice
            value = _parse(value)
    except ValueError as error:
        raise Refusal("invalid_arguments", reason("not_json", cause=error)) from None
    if value is None:
        value = {}
    if not isinstance(value, dict):
        raise Refusal("invalid_arguments", "The arguments must be one JSON object, with a key for each parameter.")
    with time_limit():
        return _conform_object(value, position, ())


def _parse(text: str) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=unique_keys, parse_float=Decimal, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ArithmeticError:
        raise ValueError("a number is out of range") from None
    if too_deep(value):
        raise ValueError(_TOO_DEEP)
    return value


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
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


def _refuse(path: _Path, rule: str | Reason) -> NoReturn:
    raise Refusal("invalid_arguments", reason("field", field=clip(".".join(map(str, path)), 200), why=rule))


def _conform(value: Any, position: Position, path: _Path) -> Any:
    """A union's alternatives go down together, so a value that any of them takes as it is stays as it is."""
    if JSON_TYPES[type(value)] not in position.by_type:
        value = _coerce(value, set(position.by_type), path)
    if value is None or isinstance(value, int):
        return value
    fitting = position.by_type[JSON_TYPES[type(value)]]
    if isinstance(value, str):
        _check_text(value, fitting.options, path)
        return value
    if isinstance(value, Decimal):
        return _conform_number(value, position, path)
    if len(path) >= MAX_NESTING:
        _refuse(path, _TOO_DEEP)
    if isinstance(value, dict):
        return _conform_object(value, fitting, path)
    items = enumerate(zip(value, fitting.items(), strict=False))
    return [_conform(item, below, (*path, index)) for index, (item, below) in items]


def _coerce(value: Any, wanted: set[str], path: _Path) -> Any:
    """Undo an encoding that changes no meaning: `"5"` or `5.0` for an integer, JSON text for a list."""
    coerced = value
    if isinstance(value, str) and value.strip() != "null":
        with suppress(ValueError):
            coerced = _parse(value)
    if (
        isinstance(coerced, Decimal)
        and "number" not in wanted
        and coerced.adjusted() <= 308
        and coerced == int(coerced)
    ):
        coerced = int(coerced)
    if JSON_TYPES[type(coerced)] not in wanted:
        names = wanted - {"integer"} if "number" in wanted else wanted
        _refuse(path, reason("must_be", wanted=" or ".join(sorted(names)), given=JSON_TYPES[type(value)]))
    return coerced


def _conform_number(value: Decimal, position: Position, path: _Path) -> float | str:
    if not math.isfinite(number := float(value)) or (value and not number):
        _refuse(path, reason("out_of_range"))
    if fits_a_float(value):
        return number
    # A Decimal parameter also takes a string, which keeps the digits that a float would drop.
    as_text = position.by_type.get("string")
    if not (as_text and any(option.get("format") == "decimal" for option in as_text.options)):
        _refuse(path, reason("would_be_rounded"))
    return str(value)


def _check_text(value: str, options: Sequence[Schema], path: _Path) -> None:
    if encodable(value) != value:
        _refuse(path, "holds half a surrogate pair")
    if all(option.get("format") in ("date", "date-time") for option in options) and not _ISO_DATE.match(value):
        _refuse(path, reason("must_be_iso", example="2024-01-31"))  # pydantic reads 20240131 as a timestamp


def _conform_object(value: dict[str, Any], position: Position, path: _Path) -> dict[str, Any]:
    options = [option for option in position.options if _matches_discriminators(value, option)] or position.options
    fitting = [option for option in options if not _unknown_keys(value, option, path)]
    if not fitting:
        nearest = min(options, key=lambda option: len(_unknown_keys(value, option, path)))
        known = ", ".join(nearest.get("properties", ())) or "none"
        unknown = _unknown_keys(value, nearest, path)[0]
        _refuse((*path, unknown), f"there is no such parameter; the parameters are: {known}")
    position = position.only(fitting)
    conformed, problems = {}, list[Reason]()
    for key, item in value.items():
        try:
            conformed[key] = _conform(item, position.member(key), (*path, key))
        except Refusal as refusal:
            if not (fields := [each for each in refusal.cause.parts() if each.code == "field"]):
                raise
            if len(problems := problems + fields) >= _MOST_PROBLEMS:
                break
    if problems:
        raise Refusal("invalid_arguments", several(problems))
    return conformed


def _matches_discriminators(value: dict[str, Any], schema: Schema) -> bool:
    return all(
        value[key] == part["const"]
        for key, part in schema.get("properties", {}).items()
        if key in value and isinstance(part, dict) and "const" in part
    )


def _unknown_keys(value: dict[str, Any], schema: Schema, path: _Path) -> list[str]:
    """Keys that would be dropped in silence. An inner object that lists no properties takes any."""
    known = schema.get("properties", {})
    unknown = [key for key in value if key not in known and key not in schema.get("required", ())]
    if not unknown or (path and not known) or any(schema.get(key, False) is not False for key in _OPEN_KEYWORDS):
        return []
    return unknown
