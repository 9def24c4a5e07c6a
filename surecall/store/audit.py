"""The audit: a run's journal, read record by record, and checked against its seal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from surecall.protocol.payloads import Seal
from surecall.protocol.reasons import Reason, reason
from surecall.store import journal, tables

LATEST_TIME = 2.5e11  # near the end of the year 9999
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
    changed: int = 0  # the first record of the first row that is not as it was written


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
    sealed, length, last, remains, changed = seal.records if seal else 0, 0, "", "", 0
    is_erased = has(connection, run_id, "erased")
    for row in _rows(connection, run_id):
        first = length + 1
        if _holds(journal.is_intact, row, last):
            changed = 0 if changed and _accounts_for(row, remains) else changed
        elif is_erased and _holds(journal.may_be_erased, row, last):
            changed = changed or first
        else:
            return Verification(first, sealed, reason("record_changed", number=first), first)
        length, last, remains = row.seq, row.hash, journal.with_row(remains, row) if is_erased else ""
        if seal and first <= sealed <= length and (length, last) != (sealed, seal.hash):
            return Verification(length, sealed, reason("records_rewritten"))
    if changed:
        return Verification(changed, sealed, reason("record_changed", number=changed), changed)
    is_cut = length < max(sealed, 1 if stored is None else stored)
    return Verification(length, sealed, reason("records_cut", number=length) if is_cut else None)
