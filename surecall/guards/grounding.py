"""Finding where a value came from."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from surecall._utils.text import fold, structured
from surecall.guards.canonical import canonical

# Chinese has no spaces, so only ASCII continues a word: `42` is in 删除用户42, but not in `142`, `4.42` or `ORD-42`.
_BEFORE = r"(?<![a-z0-9_À-ɏ])(?<![a-z0-9][.@+-])"
_AFTER = r"(?![a-z0-9_À-ɏ])(?![.@+-][a-z0-9])"
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_THOUSANDS = re.compile(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?![\d]|,\d)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE = re.compile(r"(\d{4})\s*[年/]\s*(\d{1,2})\s*[月/]\s*(\d{1,2})\s*[日号]?")


class Needle:
    """One value, to be found whole: as written, apart from case, width, and how a number or a date is spelt."""

    def __init__(self, value: Any) -> None:
        # The # of an order number is punctuation, which users leave out.
        self._text = fold(str(canonical(value))).removeprefix("#")
        self._is_number = isinstance(value, int | float | Decimal) and bool(_PLAIN_NUMBER.fullmatch(self._text))
        body = re.escape(self._text)
        if self._is_number:
            zeros = "0*" if "." in self._text else r"(?:\.0+)?"
            body = rf"(?<!\d[:/])(?<!-){body}{zeros}(?![:/]\d)"
        edges = (self._text[:1], self._text[-1:])
        before, after = (edge.isalnum() and edge < "\u2e80" for edge in edges)
        self._pattern = re.compile((_BEFORE if before else "") + body + (_AFTER if after else ""))

    @property
    def is_empty(self) -> bool:
        return not self._text

    def found_in(self, texts: Iterable[str]) -> bool:
        return any(self._text in text and self._pattern.search(text) for text in map(self._respelt, texts))

    def echoed_by(self, texts: Iterable[str]) -> bool:
        """Looser than `found_in`: a tool may return a part of what it was given."""
        if self._is_number:
            digits = re.compile(rf"(?<!\d)0*{re.escape(self._text)}(?!\d)")
            return any(digits.search(_ISO_DATE.sub("", self._respelt(text))) for text in texts)
        return any(self._text in self._respelt(text) for text in texts)

    def _respelt(self, text: str) -> str:
        if self._is_number:
            return _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
        if self._text[4:5] == "-":
            return _DATE.sub(lambda found: f"{found[0]} {found[1]}-{int(found[2]):02}-{int(found[3]):02} ", text)
        return text


def texts_in(value: Any) -> Iterator[str]:
    """Every key and value, folded, and free of JSON's escapes."""
    if isinstance(value, str):
        value = structured(value)
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from [fold(item)] if isinstance(item, str) else texts_in(item)
    elif value is not None:
        yield fold(str(value))
