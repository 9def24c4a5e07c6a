"""Helpers that make text safe to store, send and compare."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NoReturn

from surecall.protocol.limits import too_deep

_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_THE_REQUEST = ("user", "tenant", "roles", "stream")
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_SORTED = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)
_JOINT = re.compile(r"[_.]+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def encodable(text: str) -> str:
    """Replaces lone surrogates, which Python and JSON allow, but UTF-8 does not."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def dumps(value: Any, *, sort_keys: bool = False) -> str:
    """Returns compact JSON, without escaping non-ASCII characters."""
    return encodable((_SORTED if sort_keys else _COMPACT).encode(value))


def same_json(first: Any, second: Any) -> bool:
    """50 and 50.0 are one number, since many clients cannot tell them apart. 1 and true are not."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_json(value, second[key]) for key, value in first.items())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_json, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def size(value: Any) -> int:
    """Returns a value's size in bytes as JSON."""
    return len(dumps(value).encode())


def clip(text: str, chars: int) -> str:
    return encodable(text if len(text) <= chars else text[: chars - 1] + "…")


def one_line(text: str) -> str:
    """Without control characters, and with single spaces."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def fold(text: str) -> str:
    """Normalises a name for comparison, by ignoring case, full-width forms and spaces at either end."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def digest(*parts: Any) -> str:
    return hashlib.sha256(dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def id_key(id: str) -> str:
    """What a run keeps of a message's id."""
    return id and digest(id)[:16]


def structured(text: str, **options: Any) -> Any:
    """Parses a text if it holds a JSON object or list, since many tools return JSON as a string."""
    if text.lstrip()[:1] in ("[", "{"):
        try:
            data = json.loads(text, **{"parse_constant": lambda _: None, **options})
        except (ValueError, RecursionError, ArithmeticError):
            return text
        return text if too_deep(data) else data
    return text


def fits_a_float(number: str | Decimal) -> bool:
    """Whether a float keeps every digit of it."""
    try:
        return Decimal(repr(float(number))) == Decimal(number)
    except ArithmeticError:
        return False


def float_or_text(number: str) -> float | str:
    """For `parse_float`. A number that would be rounded stays text, so that the check of arguments sees its digits."""
    return float(number) if fits_a_float(number) else number


def loads_exactly(data: str | bytes) -> Any:
    return json.loads(data, parse_float=float_or_text, parse_constant=_no_constant)


def _no_constant(name: str) -> NoReturn:
    raise json.JSONDecodeError(f"{name} is not a number", name, 0)


def request_marks(request: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each field that tells one request from another. A retry may have other roles, or not stream."""
    given = {name: value for name, value in request.items() if value and (name, value) != ("tool_choice", "auto")}
    return {name: digest(value)[:16] for name, value in given.items() if name not in _NOT_THE_REQUEST}


def abridged(value: Any) -> Any:
    """Shortens a large value, for a payload that holds many results. The model gets each result from the store."""
    return value if size(value) <= 1000 else clip(value if isinstance(value, str) else dumps(value), 160)


def spell_out(identifier: str) -> str:
    """`getHTTPStatus_v2` becomes `get HTTP Status v2`."""
    return _JOINT.sub(" ", identifier).strip()
