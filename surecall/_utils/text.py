"""Text that any database, payload and comparison can take."""

import hashlib
import json
import re
import unicodedata
from typing import Any

from surecall.protocol.limits import too_deep

_SURROGATE = re.compile("[\ud800-\udfff]")
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_SORTED = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def encodable(text: str) -> str:
    """Half a surrogate pair is legal in Python and JSON, and nowhere else."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def dumps(value: Any, *, sort_keys: bool = False) -> str:
    """Compact JSON in which Chinese stays Chinese."""
    return encodable((_SORTED if sort_keys else _COMPACT).encode(value))


def size(value: Any) -> int:
    """Bytes as JSON."""
    return len(dumps(value).encode())


def clip(text: str, chars: int) -> str:
    return encodable(text if len(text) <= chars else text[: chars - 1] + "…")


def one_line(text: str) -> str:
    """Without control characters, and with single spaces."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def fold(text: str) -> str:
    """The same for every spelling that a reader takes as the same: case, full-width forms, outer space."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def digest(*parts: Any) -> str:
    return hashlib.sha256(dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def structured(text: str, **options: Any) -> Any:
    """Many tools return JSON as a string."""
    if text.lstrip()[:1] in ("[", "{"):
        try:
            data = json.loads(text, **{"parse_constant": lambda _: None, **options})
        except (ValueError, RecursionError, ArithmeticError):
            return text
        return text if too_deep(data) else data
    return text


def abridged(value: Any) -> Any:
    """For a payload that holds many results. The model reads each from the store."""
    return value if size(value) <= 1000 else clip(value if isinstance(value, str) else dumps(value), 160)
