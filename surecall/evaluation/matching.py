"""Whether an argument is what a case expects."""

import re
from decimal import Decimal
from typing import Any

from surecall._utils.text import dumps, fold

JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")  # may have leading zeros
MATCHERS = ("one_of", "contains", "like", "equals")
_IGNORED_BY_LIKE = re.compile(r"""[\s,./\-_*^'"]""")
_SWITCHES = {True: ("true", "yes", "on"), False: ("false", "no", "off")}


def matcher(expected: Any) -> tuple[str, Any]:
    """The name of the matcher and its operand. A plain value has no name."""
    if isinstance(expected, dict) and len(expected) == 1 and (name := next(iter(expected))) in MATCHERS:
        return name, expected[name]
    return "", expected


def require_sound(expected: Any) -> None:
    name, operand = matcher(expected)
    if name == "one_of" and not (isinstance(operand, list) and operand):
        raise ValueError("one_of takes a list of values")
    if name in ("contains", "like") and (operand in (None, "", []) or isinstance(operand, dict)):
        raise ValueError(f"{name} takes some text")
    if name != "equals" and isinstance(operand, dict | list):
        for each in operand.values() if isinstance(operand, dict) else operand:
            require_sound(each)


def matches(expected: Any, given: Any) -> bool:
    """Of an object, only the fields that `expected` names are compared. A field that is left out counts as null."""
    match matcher(expected):
        case "one_of", options:
            return any(matches(option, given) for option in options)
        case "contains", parts:
            text = fold(_text(given))
            return given is not None and all(fold(_text(each)) in text for each in as_list(parts))
        case "like", text:
            return given is not None and _bare(text) == _bare(given)
        case "equals", value:
            return bool(value == given)
        case _, dict(fields):
            return isinstance(given, dict) and all(matches(each, given.get(name)) for name, each in fields.items())
        case _, list(items):
            return isinstance(given, list) and len(items) == len(given) and all(map(matches, items, given))
    return _is_same(expected, given)


def _is_same(expected: Any, given: Any) -> bool:
    """The argument's type says how to read what was written, since YAML has no need of quotes."""
    if isinstance(given, bool):
        return fold(_text(expected)) in _SWITCHES[given]
    if isinstance(given, str) and isinstance(expected, bool):
        return fold(given) == _text(expected)
    if isinstance(given, int | float) and isinstance(expected, str):
        return bool(NUMBER.fullmatch(expected)) and Decimal(expected) == Decimal(str(given))
    if isinstance(given, str) and isinstance(expected, int | float):
        return bool(JSON_NUMBER.fullmatch(given)) and Decimal(given) == Decimal(str(expected))
    return not isinstance(expected, bool) and bool(expected == given)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)


def _bare(value: Any) -> str:
    return _IGNORED_BY_LIKE.sub("", fold(_text(value)))
