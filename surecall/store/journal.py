"""The journal: one hash chain for each run, to which a transaction adds one row.

A row keeps what people and tools said apart from the rest. Its hash covers a digest of those words, so that they can be
erased and the chain still verifies. The words also hold a digest of each thing that the transaction stored elsewhere.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from surecall._utils.text import dumps
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Seal
from surecall.protocol.records import KEPT, Record
from surecall.store.database import transaction_of
from surecall.store.statements import Statement
from surecall.store.tables import journal, runs

_RECENT = 1000  # how many records back a repeat is looked for
_END = select(runs.c.audit_length, runs.c.audit_hash, runs.c.status, runs.c.closed_by, runs.c.is_indexed)
_LOCKED_END = Statement(_END.where(runs.c.id == bindparam("run")).with_for_update())
_MOVE_END = Statement(runs.update().where(runs.c.id == bindparam("run")))
_MARKED = Statement(
    select(journal.c.seq).where(
        journal.c.run_id == bindparam("run"), journal.c.seq > bindparam("after"), journal.c.once == bindparam("mark")
    )
)
_INSERT = Statement(journal.insert())


class RunNotFound(SurecallError):
    def __init__(self, connection: Connection, run_id: str) -> None:
        database = connection.engine.url.set(query={}).render_as_string(hide_password=True)
        super().__init__(
            f"the transcript of run {run_id} is not in {database}. Unless it was pruned, give every worker and command "
            "of this agent the same SURECALL_DATABASE_URL (or, for the default SQLite file, the same SURECALL_HOME)"
        )


class RunClosed(Exception):
    """The store says that the run has ended, so nothing was stored."""

    def __init__(self, *, was_stopped: bool) -> None:
        self.was_stopped = was_stopped  # by this very execution, which does not wait for the activity


class Entry(NamedTuple):
    """A record, with its time and its call."""

    at: float
    kind: str
    call_id: str
    tool: str
    data: dict[str, Any]


@dataclass
class _Row:
    entries: list[Entry] = field(default_factory=list)
    covers: dict[str, str] = field(default_factory=dict)
    once: str = ""
    may_be_stored: bool = False
    execution: str = ""


def append(
    connection: Connection,
    run_id: str,
    entries: Sequence[Entry],
    *,
    once: str = "",
    may_be_stored: bool = False,
    execution: str = "",
) -> None:
    """Adds to the row that this transaction writes when it commits.

    If it `may_be_stored`, a recent row with the same `once` is looked for first. With an `execution`, a run that has
    ended raises `RunClosed`.
    """
    row = _row(connection, run_id)
    row.entries += entries
    row.once, row.execution = once or row.once, execution or row.execution
    row.may_be_stored |= may_be_stored or transaction_of(connection).is_retry


def cover(connection: Connection, run_id: str, digests: Mapping[str, str]) -> None:
    """Puts what is stored elsewhere under the hash, by its id. It counts only if the transaction also adds a record."""
    _row(connection, run_id).covers |= digests


def _row(connection: Connection, run_id: str) -> _Row:
    row: _Row = transaction_of(connection).deferred.setdefault(run_id, (_write, _Row()))[1]
    return row


def add(connection: Connection, run_id: str, record: Record, at: float) -> None:
    append(connection, run_id, [Entry(at, record.kind, "", "", record.data())])


def seal(connection: Connection, run_id: str) -> Seal:
    """Writes the row now, and returns the end of the chain."""
    return _write(connection, run_id, transaction_of(connection).deferred.pop(run_id, (None, _Row()))[1])


def _write(connection: Connection, run_id: str, row: _Row) -> Seal:
    end = _LOCKED_END.first(connection, run=run_id)
    if end is None:
        raise RunNotFound(connection, run_id)
    length, last, status, closed_by, is_indexed = end
    may_be_stored = row.entries and row.once and row.may_be_stored and length
    if not row.entries or (
        may_be_stored and _MARKED.first(connection, run=run_id, after=length - _RECENT, mark=row.once)
    ):
        return Seal(records=length, hash=last)
    if row.execution and status != "open":
        raise RunClosed(was_stopped=closed_by == row.execution and status != "completed")
    length, at = length + len(row.entries), row.entries[-1].at
    data, words = split(row.entries, row.covers)
    words_digest = digest_of(words)
    last = link(last, run_id, length, at, data, words_digest)
    stored = {"run_id": run_id, "seq": length, "at": at, "data": data, "once": row.once, "hash": last}
    _INSERT.change(connection, {**stored, "words": words, "words_digest": words_digest})
    stale = {"is_indexed": False} if is_indexed else {}  # setting a column rewrites its index, even to the same value
    _MOVE_END.change(connection, {"run": run_id, "audit_length": length, "audit_hash": last, **stale})
    transaction_of(connection).committed.append((run_id, row.entries))
    return Seal(records=length, hash=last)


def split(entries: Sequence[Entry], covers: Mapping[str, str] | None = None) -> tuple[str, str]:
    """The words begin with a salt, so that their digest gives nothing away once they are gone."""
    data: list[Any] = []
    words: list[Any] = [[os.urandom(8).hex(), covers or {}]]
    for each in entries:
        kept = KEPT[each.kind]
        data.append([*each[:4], {name: value if name in kept else None for name, value in each.data.items()}])
        words.append({name: value for name, value in each.data.items() if name not in kept})
    return dumps(data), dumps(words)


def entries_in(row: Any) -> list[Entry]:
    """Raises `ValueError`, `TypeError` or `LookupError` for a row that someone has tampered with."""
    data = json.loads(row.data)
    if not row.words_digest:  # an earlier release wrote one record to a row, and did not split it
        kind, call_id, tool = map(str, data)
        return [Entry(row.at, kind, call_id, tool, dict(json.loads(row.words or "{}")))]
    if not row.words:  # they were erased
        return [Entry(at, str(kind), str(id), str(tool), _kept(kind, kept)) for at, kind, id, tool, kept in data]
    return [
        Entry(at, str(kind), str(call_id), str(tool), {**kept, **said})
        for (at, kind, call_id, tool, kept), said in zip(data, json.loads(row.words)[1:], strict=True)
    ]


def covers_in(row: Any) -> dict[str, str]:
    """Raises as `entries_in` does. A row of an earlier release has none, and nor has one that was erased."""
    first = json.loads(row.words)[0] if row.words_digest and row.words else None
    return {str(id): str(each) for id, each in first[1].items()} if isinstance(first, list) else {}


def _kept(kind: str, data: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if name in KEPT.get(kind, ())}


def erase_words(connection: Connection, run_id: str) -> str:
    """Returns the digest of the rows as they now are, for the `Erased` record that must follow.

    An earlier release's row was hashed with its words. So from now on, only that digest vouches for it.
    """
    _LOCKED_END.first(connection, run=run_id)
    remains, of_run = "", journal.c.run_id == run_id
    connection.execute(journal.update().where(of_run, journal.c.words_digest != "").values(words=""))
    for row in connection.execute(select(journal).where(of_run, journal.c.words_digest == "")).all():
        try:
            (entry,) = entries_in(row)
            kept = _kept(entry.kind, entry.data)
        except (ValueError, TypeError, LookupError):
            kept = {}
        connection.execute(journal.update().where(of_run, journal.c.seq == row.seq).values(words=dumps(kept)))
    for row in connection.execute(select(journal).where(of_run).order_by(journal.c.seq)):
        remains = with_row(remains, row)
    return remains


def with_row(remains: str, row: Any) -> str:
    return digest_of(dumps([remains, row.seq, row.at, row.data, row.words, row.words_digest, row.hash]))


def digest_of(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def link(previous: str, run_id: str, seq: int, at: float, data: str, words_digest: str) -> str:
    return digest_of(f"{dumps([previous, run_id, seq, at, words_digest])}\n{data}")


def is_intact(row: Any, previous: str) -> bool:
    if not row.words_digest:
        header = dumps([previous, row.run_id, row.seq, row.at, *json.loads(row.data)])
        return bool(row.hash == digest_of(f"{header}\n{row.words}"))
    return digest_of(row.words) == row.words_digest and _is_linked(row, previous)


def may_be_erased(row: Any, previous: str) -> bool:
    """Whether a row that is not intact is as an erasure leaves it. Only a later `Erased` record makes that sound."""
    return not row.words_digest or (not row.words and _is_linked(row, previous))


def _is_linked(row: Any, previous: str) -> bool:
    return bool(row.hash == link(previous, row.run_id, row.seq, row.at, row.data, row.words_digest))
