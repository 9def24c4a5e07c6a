"""The audit: a run's journal, read record by record, and checked against its seal."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from surecall.protocol.payloads import Seal
from surecall.protocol.reasons import Reason, reason, several
from surecall.store import journal, tables

LATEST_TIME = 2.5e11  # near the end of the year 9999
Covers = dict[str, dict[str, int]]  # by id: each digest that was recorded for it, with the number of that record

_MOST_MARKED = 10_000  # of one row, whose number may have been changed too
_SCANNED = 300  # records of each run of a list
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


@dataclass(frozen=True, slots=True)
class Record:
    seq: int
    at: float
    kind: str
    call_id: str
    tool: str
    data: dict[str, Any]
    hash: str  # of its row


@dataclass(frozen=True)
class Verification:
    records: int
    sealed: int  # how many of them the run's result vouches for
    problem: Reason | None
    changed: tuple[int, ...] = ()  # the records of each row that is not as it was written


def _rows(
    connection: Connection, run_id: str, after: int = 0, limit: int | None = None, text: str = ""
) -> Iterator[Any]:
    table = tables.journal
    query = select(table).where(table.c.run_id == run_id, table.c.seq > after).order_by(table.c.seq).limit(limit)
    if text:
        text = text.replace("\0", "")
        is_in_old_row = (table.c.words_digest == "") & table.c.words.contains(text, autoescape=True)
        query = query.where(table.c.data.contains(text, autoescape=True) | is_in_old_row)
    return iter(connection.execute(query))


def _records_in(row: Any) -> list[Record]:
    try:
        entries = journal.entries_in(row)
    except _DAMAGE:  # `verify` says so
        entries = [journal.Entry(row.at, "unreadable", "", "", {"unreadable": f"{row.data} {row.words}"})]
    return [
        Record(seq, sound_time(each.at), *each[1:], row.hash)
        for seq, each in enumerate(entries, row.seq - len(entries) + 1)
    ]


def records(
    connection: Connection, run_id: str, after: int = 0, limit: int | None = None, *, call_id: str = ""
) -> list[Record]:
    found = (each for row in _rows(connection, run_id, after, limit, call_id) for each in _records_in(row))
    return [each for each in found if each.seq > after and call_id in ("", each.call_id)][:limit]


def covers(connection: Connection, run_id: str, length: int) -> Covers:
    found: Covers = defaultdict(dict)
    for row in _rows(connection, run_id):
        with contextlib.suppress(*_DAMAGE):  # `verify` says so
            for id, each in journal.covers_in(row).items() if row.seq <= length else ():
                found[id][each] = row.seq
    return dict(found)


def openings(connection: Connection, run_ids: Collection[str]) -> dict[str, list[Record]]:
    """The first records of each of these runs, which for most runs are all."""
    table, found = tables.journal, defaultdict[str, list[Record]](list)
    query = select(table).where(table.c.run_id.in_(run_ids), table.c.seq <= _SCANNED)
    for row in connection.execute(query.order_by(table.c.run_id, table.c.seq)):
        found[row.run_id] += _records_in(row)
    return found


def decision(connection: Connection, run_id: str, decision_id: str) -> dict[str, Any] | None:
    """Returns the latest record of a decision, or None until it has been judged."""
    found = [each for row in _rows(connection, run_id, text=decision_id) for each in _records_in(row)]
    judged = [each.data for each in found if each.kind == "decision" and each.data.get("id") == decision_id]
    return next((data for data in judged if data.get("accepted")), judged[-1] if judged else None)


def has(connection: Connection, run_id: str, kind: str) -> bool:
    return any(each.kind == kind for row in _rows(connection, run_id, text=f'"{kind}"') for each in _records_in(row))


def sound_time(stored: object) -> float:
    """Returns a stored time, or 0 if it was tampered with and is not a valid time."""
    return stored if isinstance(stored, float) and 0 < stored < LATEST_TIME else 0.0


def _holds(check: Callable[[Any, str], bool], row: Any, previous: str) -> bool:
    try:
        return check(row, previous)
    except _DAMAGE:
        return False


def _accounts_for(row: Any, remains: str) -> bool:
    """Whether the row records an erasure that left the rows before it as they are, and found them sound."""
    erasures = (each.data for each in _records_in(row) if each.kind == "erased")
    return any(each.get("remains") == remains and each.get("was_intact") for each in erasures)


def verify(connection: Connection, run_id: str, seal: Seal | None) -> Verification:
    """Checks a run's hash chain against `seal`, which comes from Temporal and so survives a rewritten database."""
    stored = connection.execute(select(tables.runs.c.audit_length).where(tables.runs.c.id == run_id)).scalar()
    sealed, length, last, remains = seal.records if seal else 0, 0, "", ""
    changed, blank, is_rewritten = list[range](), list[range](), False
    is_erased = has(connection, run_id, "erased")
    for row in _rows(connection, run_id):
        numbers = range(length + 1, row.seq + 1)
        if _holds(journal.is_intact, row, last):
            blank = [] if blank and _accounts_for(row, remains) else blank
        else:
            (blank if is_erased and _holds(journal.may_be_erased, row, last) else changed).append(numbers)
        length, last, remains = row.seq, row.hash, journal.with_row(remains, row) if is_erased else ""
        is_rewritten |= bool(seal and sealed in numbers and (length, last) != (sealed, seal.hash))
    if changed := changed or blank:
        problems = [reason("record_changed", number=each.start) for each in changed]
        marked = tuple(number for each in changed for number in each[-_MOST_MARKED:])
        return Verification(length, sealed, several(problems), marked)
    if is_rewritten:
        return Verification(length, sealed, reason("records_rewritten"))
    is_cut = length < max(sealed, 1 if stored is None else stored)
    return Verification(length, sealed, reason("records_cut", number=length) if is_cut else None)
