"""Paging, searching and aggregating a whole result, exactly."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any, Literal

from surecall._utils.text import dumps, fold, structured
from surecall.protocol.errors import ToolError
from surecall.tools.shaping import fitting, main_list

Aggregate = Literal["count", "sum", "mean", "min", "max"]
_PAGE_CHARS = 10_000
_PIECE_CHARS = 2000
_NUMBER = re.compile(r"[+-]?\d{1,50}(\.\d{1,50})?")
_TO_LAST_SEPARATOR = re.compile(r".*(?:[\s。；、]|(?<!\d)[,，]|[,，](?=\D))|.*[,，]")  # 1,500 is one value
_EXACT = Context(prec=1000)
_MISSING = object()


@dataclass
class _Tally:
    """All that any aggregate needs to know of some values."""

    items: int = 0
    values: int = 0
    numbers: int = 0
    texts: int = 0
    number: Decimal | None = None  # the least, the greatest or the sum
    text: str | None = None  # the least or the greatest

    def add(self, value: Any, aggregate: Aggregate) -> None:
        self.items += 1
        self.values += value is not _MISSING and value is not None
        if aggregate == "count":
            return
        pick = min if aggregate == "min" else max
        if (number := _number(value)) is not None:
            self.numbers += 1
            join = pick if aggregate in ("min", "max") else _EXACT.add
            self.number = number if self.number is None else join(self.number, number)
        if isinstance(value, str):
            self.texts += 1
            self.text = value if self.text is None else pick(self.text, value)

    def result(self, aggregate: Aggregate) -> dict[str, Any]:
        skipped = {"items_without_value": self.items - self.values} if self.values < self.items else {}
        if aggregate == "count" or not self.values:
            return {aggregate: self.values if aggregate in ("count", "sum") else None, **skipped}
        if self.number is None or self.numbers < self.values:
            if aggregate in ("min", "max") and self.texts == self.values:
                return {aggregate: self.text, **skipped}
            raise ToolError(f"Cannot take the {aggregate}: not every value is a number. Name a numeric `field`.")
        exact = Context(prec=15).divide(self.number, self.numbers) if aggregate == "mean" else self.number
        return {aggregate: _plain(exact), **skipped}


@dataclass
class Reading:
    """One question about a result. It sees each item once, and keeps only the page and a tally for each group."""

    offset: int = 0
    limit: int = 50
    search: str | None = None
    where: dict[str, Any] | None = None
    aggregate: Aggregate | None = None
    field: str | None = None
    group_by: str | None = None

    def __post_init__(self) -> None:
        self._unseen = [name for name in (self.field, self.group_by, *(self.where or ())) if name]
        self._columns: list[str] = []
        self._first: Any = None
        self._total = self._matching = self._listed = 0
        self._page: list[Any] = []
        self._tallies = defaultdict[str, _Tally](_Tally)

    def add_whole(self, text: str) -> None:
        items, self._columns = _items(text)
        self._add(items)

    def add_part(self, part: bytes) -> None:
        """Of a list. It begins with a bracket or a comma, and only the last closes the list."""
        try:
            items = json.loads(b"[" + part[1:] + b"]")
        except ValueError:
            items = json.loads(b"[" + part[1:])
        self._add(items)

    def _add(self, items: list[Any]) -> None:
        columns = self._columns
        self._first = items[0] if items and not self._total else self._first
        self._total += len(items)
        self._unseen = [name for name in self._unseen if all(_get(item, name, columns) is _MISSING for item in items)]
        if self.search:
            wanted = fold(self.search)
            items = [item for item in items if wanted in fold(item if isinstance(item, str) else dumps(item))]
        for name, value in (self.where or {}).items():
            items = [item for item in items if _same(_get(item, name, columns), value)]
        self._matching += len(items)
        if self.group_by or self.aggregate:
            for item in items:
                label = _get(item, self.group_by, columns) if self.group_by else _MISSING
                tally = self._tallies["null" if label is _MISSING else dumps(label)]
                tally.add(_get(item, self.field, columns), self.aggregate or "count")
        else:
            self._list([value for item in items if (value := _get(item, self.field or None, columns)) is not _MISSING])

    def _list(self, items: list[Any]) -> None:
        start = max(0, self.offset - self._listed)
        self._page += items[start : start + self.limit - len(self._page)]
        self._listed += len(items)

    def result(self) -> dict[str, Any]:
        if self._total and self._unseen:
            known = self._columns or (list(self._first) if isinstance(self._first, dict) else [])
            fields = ", ".join(known[:50]) or "none"
            raise ToolError(f"No item has the field {self._unseen[0]!r}. The fields are: {fields}.")
        counts = {"total_items": self._total, "matching_items": self._matching}
        if self.group_by:
            counts["groups"], aggregate = len(self._tallies), self.aggregate or "count"
            self._list([{"group": json.loads(key), **each.result(aggregate)} for key, each in self._tallies.items()])
        elif self.aggregate:
            return {**counts, **self._tallies["null"].result(self.aggregate)}
        columns = {"columns": self._columns} if self._columns else {}
        return {**counts, **columns, **_shown(self._page, self.offset, self._listed)}


def _items(text: str) -> tuple[list[Any], list[str]]:
    """The main list, with its column names if it is a table. Anything else is read as lines."""
    data = structured(text)
    items = main_list(data)[1]
    columns = data.get("columns") if isinstance(data, dict) else None
    if isinstance(columns, list) and isinstance(data, dict) and isinstance(data.get("rows"), list):
        return data["rows"], [str(column) for column in columns]
    if isinstance(data, dict) and len(data) > 100:
        return [{"key": key, "value": value} for key, value in data.items()], []
    if items and (data is items or len(dumps(items)) * 2 > len(text) or len(items) > 100):
        return items, []
    return _pieces(text), []


def _pieces(text: str) -> list[str]:
    pieces = []
    for line in text.splitlines():
        start = 0
        while start < len(line):
            pieces.append(_whole_values(line, start, _PIECE_CHARS))
            start += len(pieces[-1])
    return pieces


def _whole_values(text: str, start: int, most: int) -> str:
    """Up to `most` characters. They end between two values where they can: half an id would ground a wrong one."""
    end = start + most
    whole = _TO_LAST_SEPARATOR.match(text, start, end) if end < len(text) else None
    return whole[0] if whole else text[start:end]


def _shown(wanted: list[Any], offset: int, total: int) -> dict[str, Any]:
    shown = fitting(wanted, _PAGE_CHARS)
    if wanted and not shown:
        shown = [
            f"{_whole_values(dumps(wanted[0]), 0, _PAGE_CHARS // 2)}… [this item was cut: ask for one field of it]"
        ]
    following = offset + len(shown)
    return {"items": shown, "next_offset": following if following < total else None}


def _get(item: Any, name: str | None, columns: list[str]) -> Any:
    if name is None:
        return item
    if isinstance(item, dict) and name in item:
        return item[name]
    for step in [str(columns.index(name))] if isinstance(item, list) and name in columns else name.split("."):
        if isinstance(item, list) and step.isdecimal() and int(step) < len(item):
            item = item[int(step)]
        elif isinstance(item, dict) and step in item:
            item = item[step]
        else:
            return _MISSING
    return item


def _number(value: Any) -> Decimal | None:
    """Money often comes as a string. A float counts as the digits that it was written with."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Decimal(repr(value))
    return Decimal(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else None


def _same(found: Any, wanted: Any) -> bool:
    if isinstance(found, str) != isinstance(wanted, str) and _number(found) is not None:
        return _number(found) == _number(wanted)
    return bool(found == wanted)


def _plain(number: Decimal) -> int | float | str:
    """A JSON number where one holds it exactly."""
    if number.is_finite() and number == number.to_integral_value():
        return int(number)
    return float(number) if Decimal(repr(float(number))) == number else str(number)
