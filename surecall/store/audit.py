"""The audit: one hash chain for each run."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, select

from surecall._utils.text import dumps
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Seal
from surecall.store.database import report_on_commit
from surecall.store.tables import audit, runs

_HEAD = select(runs.c.audit_length, runs.c.audit_hash, runs.c.status, runs.c.is_indexed).where(
    runs.c.id == bindparam("run")
)
_LOCKED_HEAD = _HEAD.with_for_update()
_MOVE_HEAD = runs.update().where(runs.c.id == bindparam("run"))
_MARKED = select(audit.c.seq).where(
    audit.c.run_id == bindparam("run"), audit.c.seq > bindparam("after"), audit.c.once == bindparam("mark")
)
_INSERT = audit.insert()
LATEST_TIME = 2.5e11  # near the end of the year 9999


class RunNotFound(SurecallError):
    def __init__(self, connection: Connection, run_id: str) -> None:
        database = connection.engine.url.set(query={}).render_as_string(hide_password=True)
        super().__init__(
            f"the transcript of run {run_id} is not in {database}: give every worker and command of this agent the "
            "same SURECALL_DATABASE_URL (or, for the default SQLite file, the same SURECALL_HOME)"
        )


class RunClosed(Exception):
    """The run was stopped and sealed while this activity was under way. Nothing is stored, since nobody reads it."""


def closing_mark(execution: str) -> str:
    """The `once` of the record with which a workflow execution closes its run."""
    return f"ended:{execution}"


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    kind: str
    call_id: str
    tool: str
    data: str


@dataclass(frozen=True, slots=True)
class Record:
    seq: int
    at: float
    kind: str
    call_id: str
    tool: str
    data: dict[str, Any]
    hash: str


@dataclass(frozen=True)
class Verification:
    records: int
    sealed: int  # how many of them the run's result vouches for
    problem: str | None
    changed: int = 0  # the first record that is not as it was written


def _link(previous: str, run_id: str, seq: int, event: Event) -> str:
    header = dumps([previous, run_id, seq, event.at, event.kind, event.call_id, event.tool])
    return hashlib.sha256(f"{header}\n{event.data}".encode()).hexdigest()


def whole_digest(body: bytes) -> str:
    """Hashes a result that is too large for a record, so that the seal covers it."""
    return hashlib.sha256(body).hexdigest()


def append(connection: Connection, run_id: str, events: Sequence[Event], once: str = "", execution: str = "") -> Seal:
    """Events that carry the same `once` as some of the run's recent ones are taken as a repeat, and left out.

    With an `execution`, it raises `RunClosed` if that execution has closed the run.
    """
    head = connection.execute(_LOCKED_HEAD, {"run": run_id}).first()
    if head is None:
        raise RunNotFound(connection, run_id)
    length, last, status, is_indexed = head

    def has(mark: str) -> bool:
        return connection.execute(_MARKED, {"run": run_id, "after": length - 1000, "mark": mark}).first() is not None

    if execution and status != "open" and has(closing_mark(execution)):
        raise RunClosed
    if not events or (once and has(once)):
        return Seal(records=length, hash=last)
    rows = []
    for event in events:
        length += 1
        last = _link(last, run_id, length, event)
        described = {"at": event.at, "kind": event.kind, "call_id": event.call_id, "tool": event.tool}
        rows.append({**described, "run_id": run_id, "seq": length, "data": event.data, "once": once, "hash": last})
    connection.execute(_INSERT, rows)
    stale = {"is_indexed": False} if is_indexed else {}  # setting a column rewrites its index, even to the same value
    connection.execute(_MOVE_HEAD, {"run": run_id, "audit_length": length, "audit_hash": last, **stale})
    report_on_commit(connection, rows)
    return Seal(records=length, hash=last)


def _rows(connection: Connection, run_id: str, after: int, limit: int | None, call_id: str = "") -> Iterator[Any]:
    query = select(audit).where(audit.c.run_id == run_id, audit.c.seq > after).order_by(audit.c.seq).limit(limit)
    return iter(connection.execute(query.where(audit.c.call_id == call_id) if call_id else query))


def records(
    connection: Connection, run_id: str, after: int = 0, limit: int | None = None, *, call_id: str = ""
) -> list[Record]:
    return [
        Record(row.seq, sound_time(row.at), row.kind, row.call_id, row.tool, _data(row.data), row.hash)
        for row in _rows(connection, run_id, after, limit, call_id)
    ]


def sound_time(stored: object) -> float:
    """Returns a stored time, or 0 if it was tampered with and is not a valid time."""
    return stored if isinstance(stored, float) and 0 < stored < LATEST_TIME else 0.0


def _data(stored: str) -> dict[str, Any]:
    try:
        return dict(json.loads(stored))
    except (ValueError, TypeError):  # tampered with; `verify` says so
        return {"unreadable": stored}


def verify(connection: Connection, run_id: str, seal: Seal | None) -> Verification:
    """Checks a run's hash chain against `seal`, which comes from Temporal and so survives a rewritten database."""
    head = connection.execute(_HEAD, {"run": run_id}).first()
    sealed, length, last = seal.records if seal else 0, 0, ""
    for row in _rows(connection, run_id, 0, None):
        length += 1
        last = _link(last, run_id, length, Event(sound_time(row.at), row.kind, row.call_id, row.tool, row.data))
        if row.seq != length or row.hash != last:
            return Verification(length, sealed, f"record {length} was changed or removed", length)
        if seal and length == sealed and last != seal.hash:
            return Verification(length, sealed, "the records were rewritten: they do not match the run's seal")
    expected = max(sealed, head.audit_length if head else 1)
    return Verification(length, sealed, f"the records after {length} were removed" if length < expected else None)
