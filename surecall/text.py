"""Text that any database, payload and comparison can take."""

import hashlib
import json
import re
import unicodedata
from typing import Any

from surecall.limits import MAX_NESTING

_SURROGATE = re.compile("[\ud800-\udfff]")
_CHINESE = re.compile("[\u4e00-\u9fff]")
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


def is_chinese(text: str) -> bool:
    return _CHINESE.search(text) is not None


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return True
