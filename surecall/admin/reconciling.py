"""Holding the ledger against another service's export. Both go to a scratch database, so they may be of any length."""

import contextlib
import itertools
import json
import re
import sqlite3
import time
import unicodedata
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from surecall._utils.spreadsheet import Row, Sheet
from surecall._utils.text import clip, dumps, fold
from surecall.guards.amounts import plain_number, signed_amount
from surecall.protocol.errors import SurecallError
from surecall.protocol.ledger import ERASED, WriteRecord

Kind = Literal["only_in_ledger", "only_in_file", "twice_in_file", "different", "in_doubt"]
_MOST_ALIKE = 1000  # rows and writes that share one value
_LONGEST_AMOUNT = 100
_FOOTERS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "合计", "总计"}
_DECORATED = re.compile(
    r"(?P<sign>[-(]?)\s*(?:[A-Z]{0,3}[$€£¥₹]|[A-Z]{3} )?\s*(?P<number>.*?)\s*(?:[$€£¥₹元]|\b[A-Z]{3})?(?P<after>[-)]?)"
)
_DATES = ("%Y/%m/%d", "%Y年%m月%d日", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_TIME_OF_DAY = re.compile(r",? \d\d?:\d\d.*")
_PAIRED_FIRST = ("happened", "undone", "deferred", "running", "in_doubt", "failed")


class Pair(NamedTuple):
    column: str
    field: str


@dataclass(frozen=True)
class Difference:
    kind: Kind
    match: dict[str, str]  # by column
    row: int | None = None
    call_id: str | None = None
    state: str | None = None
    tenant: str | None = None
    differences: dict[str, dict[str, str]] = field(default_factory=dict)  # by column: in the `file`, and the `ledger`
    can_settle: bool = False  # the file leaves no doubt that this write happened


class _Side(NamedTuple):
    """A write, or a row of the file."""

    values: list[str]  # those to match, and then those to compare
    row: int | None = None
    call_id: str | None = None
    state: str | None = None
    tenant: str | None = None


class Reconciliation:
    def __init__(self, sheet: Sheet, match: Sequence[Pair], compare: Sequence[Pair], zone: tzinfo) -> None:
        self._sheet, self._pairs, self._keys, self._zone = sheet, [*match, *compare], len(match), zone
        self._is_amount = [True] * len(self._pairs)  # until the ledger has a value that is none
        self._has_value = [False] * len(self._pairs)
        self.writes = self.rows = self.matched = self.erased = 0
        self.footer: int | None = None

    async def differences(self, pages: AsyncIterator[list[WriteRecord]]) -> AsyncIterator[Difference]:
        """Reads all of both first, so that a fault in the file comes before any result."""
        with contextlib.closing(sqlite3.connect("")) as scratch:
            scratch.executescript("CREATE TABLE ledger (side); CREATE TABLE sides (key, side)")
            example = None
            async for page in pages:
                scratch.executemany("INSERT INTO ledger VALUES (?)", [(dumps(self._of_write(it)),) for it in page])
                example = example or next((it for it in page if it.state == "happened" and it.result), None)
            self._require_fields(example)
            stored = (_Side(*json.loads(side)) for (side,) in scratch.execute("SELECT side FROM ledger"))
            sides = itertools.chain(map(self._with_amounts, stored), self._of_file())
            scratch.executemany("INSERT INTO sides VALUES (?, ?)", map(self._keyed, enumerate(sides)))
            largest = scratch.execute("SELECT count(*), key FROM sides GROUP BY key ORDER BY 1 DESC LIMIT 1").fetchone()
            if largest and largest[0] > _MOST_ALIKE:
                raise SurecallError(
                    f"{largest[0]:,} rows and writes have the value {clip(largest[1], 80)}: "
                    "give --match a column that tells one write from another"
                )
            ordered = scratch.execute("SELECT key, side FROM sides ORDER BY key, rowid")
            for _, alike in itertools.groupby(ordered, key=lambda each: each[0]):
                for difference in self._within([_Side(*json.loads(side)) for _, side in alike]):
                    yield difference

    def _of_write(self, write: WriteRecord) -> _Side:
        self.writes += 1
        values = [write.value_at(pair.field) for pair in self._pairs]
        for place, value in enumerate(values):
            self._has_value[place] |= value not in (None, "")
            if value not in (None, "", ERASED) and self._is_amount[place]:
                is_written_so = isinstance(value, int | float) or re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", str(value))
                self._is_amount[place] = bool(is_written_so) and signed_amount(value) is not None
        return _Side(list(map(self._as_text, values)), None, write.call_id, write.state, write.tenant)

    def _as_text(self, value: Any) -> str:
        if isinstance(value, datetime):
            return value.astimezone(self._zone).date().isoformat()
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            return ", ".join(value)
        return "" if value is None else _tidy(value) if isinstance(value, str) else dumps(value)

    def _require_fields(self, example: WriteRecord | None) -> None:
        for pair, has_value in zip(self._pairs, self._has_value, strict=True):
            if example and not has_value:
                known = {"arguments": example.arguments, "result": example.result}
                raise SurecallError(f"no write has a value in {pair.field}. One of them has: {clip(dumps(known), 300)}")
        self._is_amount = [all(each) for each in zip(self._is_amount, self._has_value, strict=True)]

    def _with_amounts(self, side: _Side) -> _Side:
        for place, value in enumerate(side.values):
            if self._is_amount[place] and value not in ("", ERASED):
                side.values[place] = plain_number(Decimal(value))
        return side

    def _of_file(self) -> Iterator[_Side]:
        for row, following in itertools.pairwise(itertools.chain(self._sheet, [None])):
            assert row is not None
            if following is None and fold(next(filter(None, row.cells.values()), "")).rstrip(":") in _FOOTERS:
                self.footer = row.number
            elif any(fold(row.cells[pair.column]) != fold(pair.column) for pair in self._pairs):  # or a header again
                self.rows += 1
                yield _Side([self._cell(row, place) for place in range(len(self._pairs))], row.number)

    def _cell(self, row: Row, place: int) -> str:
        pair = self._pairs[place]
        cell = _tidy(row.cells[pair.column])
        cell = found[1] if (found := re.fullmatch(r'="(.*)"', cell)) else cell.removeprefix("'")  # marks of text
        try:
            if cell and pair.field == "at":
                return self._day(cell)
            return self._amount(cell) if self._is_amount[place] and any(map(str.isdigit, cell)) else cell
        except ValueError as error:
            if place < self._keys and pair.field != "at" and any(map(str.isalpha, cell)):
                return cell  # an id of another form, which no write has
            raise SurecallError(f"{self._sheet.path}, row {row.number}, column {pair.column}: {error}.") from None

    def _amount(self, cell: str) -> str:
        if len(cell) > _LONGEST_AMOUNT or not (parts := _DECORATED.fullmatch(cell)):
            raise ValueError(f"{clip(cell, 40)!r} is not a number")
        number = self._sheet.number(parts["number"])
        return plain_number(number.copy_negate() if parts["sign"] or parts["after"] else number)

    def _day(self, cell: str) -> str:
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(cell)
            return self._as_text(moment if moment.tzinfo else moment.replace(tzinfo=self._zone))
        days = set[str]()
        for form in _DATES:
            with contextlib.suppress(ValueError):
                days.add(date(*time.strptime(_TIME_OF_DAY.sub("", cell), form)[:3]).isoformat())
        if len(days) == 1:
            return days.pop()
        cause = f"could be {' or '.join(sorted(days))}" if days else "is not a date"
        raise ValueError(f"{clip(cell, 40)!r} {cause}. Write a date such as 2027-01-31")

    def _keyed(self, numbered: tuple[int, _Side]) -> tuple[str, str]:
        """What has no value to match by matches nothing."""
        number, side = numbered
        key = side.values[: self._keys]
        return dumps(key if any(key) and ERASED not in key else [None, number]), dumps(side)

    def _within(self, alike: list[_Side]) -> Iterator[Difference]:
        """Pairs off the writes and rows that share a value: first those that agree."""
        rows = [each for each in alike if each.row]
        writes = sorted((each for each in alike if not each.row), key=lambda each: _PAIRED_FIRST.index(str(each.state)))
        live, is_repeated = [each for each in writes if each.state != "failed"], len(rows) > 1
        is_one_each, unpaired = len(live) == len(rows), []
        for write in live or writes[: len(rows[:1])]:
            row = next((each for each in rows if not self._compared(write, each)), None)
            if row is None:
                unpaired.append(write)
                continue
            rows.remove(row)
            if write.state == "in_doubt":
                yield self._difference("in_doubt", write, row, can_settle=is_one_each)
            else:
                self.matched, self.erased = self.matched + 1, self.erased + (ERASED in write.values)
        for write, row in itertools.zip_longest(unpaired, rows):
            if write and row:
                yield self._difference("different", write, row, differences=self._compared(write, row))
            else:
                yield self._difference(
                    "only_in_ledger" if write else "twice_in_file" if is_repeated else "only_in_file", write, row
                )

    def _compared(self, write: _Side, row: _Side) -> dict[str, dict[str, str]]:
        values = list(zip(self._pairs, row.values, write.values, strict=True))[self._keys :]
        found = {
            pair.column: {"file": theirs, "ledger": ours}
            for pair, theirs, ours in values
            if fold(theirs) != fold(ours) and ours != ERASED and not _is_yet_to_come(pair, write)
        }
        return found | ({"state": {"file": "happened", "ledger": "failed"}} if write.state == "failed" else {})

    def _difference(self, kind: Kind, write: _Side | None, row: _Side | None, **more: Any) -> Difference:
        either = write or row
        assert either is not None
        match = {pair.column: value for pair, value in zip(self._pairs[: self._keys], either.values, strict=False)}
        return Difference(kind, match, row and row.row, *(write[2:] if write else ()), **more)


def _is_yet_to_come(pair: Pair, write: _Side) -> bool:
    return pair.field.startswith("result") and write.state not in ("happened", "undone")


def _tidy(text: str) -> str:
    return text.strip() if text.isascii() else unicodedata.normalize("NFKC", text).strip()
