"""Deriving the tables `search` and `calls` from the audit. Readers do this, so it costs a run nothing."""

import asyncio
import functools
import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, func, select

from surecall._utils.text import fold
from surecall.guards.secrets import MASK, scrub, scrub_credentials
from surecall.store import audit, runs, tables, terms, transcript
from surecall.store.audit import Record
from surecall.store.call_records import CallRecords
from surecall.store.database import insert_new
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore
from surecall.store.terms import term
from surecall.store.timeline import Story, kind_of_run, story

MOST_TERMS = 40_000  # of one run. PostgreSQL's limit for a document is 1 MB
NO_TIMING = -1.0
_BATCH = 25
_MOST_COUNTED = 10_000
_PAUSE_SECONDS = 10

_log = logging.getLogger(__name__)


@dataclass
class Family:
    """What is stored of a run and of the agents that worked for it."""

    root: StoredRun
    members: list[StoredRun]
    records: dict[str, list[Record]]
    said: list[str] = field(default_factory=list)
    secrets: set[str] = field(default_factory=set)
    recipients: set[str] = field(default_factory=set)

    @functools.cached_property
    def story(self) -> Story:
        return story(self.records)

    def calls_of(self, member: StoredRun) -> list[CallRecords]:
        return [step for step in self.story.steps[member.id] if isinstance(step, CallRecords)]


@dataclass(frozen=True)
class _Entry:
    root: StoredRun
    lengths: dict[str, int]  # of each member's audit, when it was read
    terms: str
    calls: list[dict[str, Any]]


async def catch_up(store: TenantStore, seconds: float) -> int:
    """Indexes the runs that have changed, newest first. Gives how many are left when the time is up."""
    deadline, done = time.monotonic() + seconds, set[str]()
    while entries := await store.read(_read_batch):
        await store.write(_save, entries)
        roots = {entry.root.id for entry in entries}
        if roots <= done:  # only runs that are changing right now
            break
        if time.monotonic() > deadline:
            return await store.read(_count_left)
        done |= roots
    return 0


async def keep_indexed(store: TenantStore) -> None:
    """So that a search seldom has much to catch up on."""
    was_failing = False
    while True:
        try:
            left, was_failing = await catch_up(store, 1), False
        except Exception as error:  # the database is away; the next round tries again
            if not was_failing:
                _log.warning("The search index cannot be brought up to date: %r", error)
            left, was_failing = 0, True
        await asyncio.sleep(0.1 if left else _PAUSE_SECONDS)


def _count_left(connection: Connection) -> int:
    left = select(tables.runs.c.id).where(~tables.runs.c.is_indexed).limit(_MOST_COUNTED).subquery()
    return connection.execute(select(func.count()).select_from(left)).scalar_one()


def _read_batch(connection: Connection) -> list[_Entry]:
    table = tables.runs
    # Reading a large batch anew in each round would never end. It is found by its words once it is over.
    is_batch = select(tables.batches.c.id).where(tables.batches.c.id == table.c.id).exists()
    is_large_batch = (table.c.status == "open") & (table.c.audit_length > _MOST_COUNTED) & is_batch
    changed = (
        select(table.c.root_id)
        .where(~table.c.is_indexed, ~is_large_batch)
        .order_by(table.c.started_at.desc())
        .limit(_BATCH)
    )
    roots = sorted(set(connection.execute(changed).scalars()))
    return [entry for root_id in roots if (entry := _read(connection, root_id))]


def _read(connection: Connection, root_id: str) -> _Entry | None:
    """The lengths are read first, so that whatever is added meanwhile leaves the run to be indexed again."""
    query = select(tables.runs.c.id, tables.runs.c.audit_length).where(tables.runs.c.root_id == root_id)
    lengths = {row.id: row.audit_length for row in connection.execute(query)}
    if not (members := runs.family(connection, root_id)):
        return None
    root = next((each for each in members if each.id == root_id), members[0])
    family = Family(root, members, {each.id: audit.records(connection, each.id) for each in members})
    asked = select(tables.recipients.c.recipient).where(tables.recipients.c.run_id.in_(family.records))
    family.recipients = set(connection.execute(asked).scalars())
    family.said = list(readable_requests(connection, root_id).values())
    family.secrets = transcript.known_secrets(connection, root_id) if family.said else set()
    return _Entry(root, lengths, document(family), list(_call_rows(family)))


def readable_requests(connection: Connection, root_id: str, role: str = "user") -> dict[str, str]:
    """Returns the user's messages, or none if one was tampered with and cannot be read.

    The verification reports that.
    """
    try:
        return {key: str(text) for key, text in transcript.requests(connection, root_id, role).items()}
    except (ValueError, AttributeError, TypeError):
        return {}


def readable_titles(connection: Connection, found: Sequence[StoredRun]) -> list[str | None]:
    """What each run was first asked, or None where that was tampered with and cannot be read."""
    try:
        titles = transcript.titles(connection, [run.id for run in found])
    except (ValueError, AttributeError, TypeError):
        return [readable_titles(connection, [run])[0] for run in found] if len(found) > 1 else [None]
    return [str(titles.get(run.id, run.request)) for run in found]


def document(family: Family) -> str:
    """The terms by which a run is filtered come first, so a very long run loses only its later words."""
    texts = (scrub_credentials(scrub(text, family.secrets)).replace(MASK, " ") for text in _texts(family))
    found = set(_facets(family))
    for each in itertools.chain.from_iterable(map(terms.of_text, texts)):
        if len(found) >= MOST_TERMS:
            break
        found.add(each)
    return " ".join(sorted(found))


def conversation_term(tenant: str, user: str, agent: str) -> str:
    return term("conversation", tenant, fold(user), agent)


def _facets(family: Family) -> Iterator[str]:
    root = family.root
    yield from (term("run"), term("tenant", root.tenant), term("status", root.status), term("user", fold(root.user)))
    yield term("reader", root.tenant, f"user:{fold(root.user)}")
    if "~" in root.workflow_id:  # its user began it, under an id of their own
        yield conversation_term(root.tenant, root.user, root.agent)
    for recipient in family.recipients:  # a role counts in every tenant that its holder can see
        yield term("reader", root.tenant if recipient.startswith("user:") else "", recipient)
    for member in family.members:
        yield term("calls", fold(member.agent), "", "")
        for call in family.calls_of(member):
            for choice in itertools.product(*(("", fold(each)) for each in (member.agent, call.tool, call.known))):
                yield term("calls", *choice)
            yield from (term("approver", fold(vote.by)) for vote in call.votes)


def _texts(family: Family) -> Iterator[str]:
    records = [record for member in family.members for record in family.records[member.id]]
    yield from (name for member in family.members for name in (member.workflow_id, member.id))
    yield from family.said[:1]
    for record in records:
        if record.kind in ("proposed", "validated", "edited"):
            yield from (record.tool, record.call_id, *_values(record.data.get("arguments")))
    yield from family.said[1:]
    yield from (str(record.data.get("answer")) for record in records if record.kind == "answered")


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None:
        yield str(value)


def _call_rows(family: Family) -> Iterator[dict[str, Any]]:
    for member in family.members:
        records = family.records[member.id]
        is_direct = kind_of_run(records) in ("tool", "batch") and member.id == member.root_id
        for call in family.calls_of(member):
            stands_for_items = kind_of_run(records) == "batch" and call.tool.endswith("_many") and not call.is_write
            if (call.outcome or call.is_write) and not stands_for_items:
                yield {
                    "call_id": call.call_id,
                    "root_id": member.root_id,
                    "run_id": member.id,
                    "agent": member.agent,
                    "tool": call.tool,
                    "outcome": call.known.replace("\0", ""),
                    "state": "" if call.is_made_good or (call.is_undo and call.state == "done") else call.state,
                    "is_write": call.is_write,
                    "is_direct": is_direct or call.is_undo,
                    "seconds": _seconds(call, family.members),
                    "at": (call.of("settled") or call.records)[-1].at,
                    "tenant": member.tenant,
                }


def _seconds(call: CallRecords, members: Sequence[StoredRun]) -> float:
    """Of its last attempt, or of the child agent's run."""
    if isinstance(seconds := call.last("returned").get("seconds"), int | float):
        return float(seconds)
    is_delegated = any(call.handed_to(member.workflow_id) for member in members)
    return max(call.of("settled")[-1].at - call.at, 0) if is_delegated and call.outcome else NO_TIMING


def _save(connection: Connection, entries: Sequence[_Entry]) -> None:
    """Saves the index.

    An indexer that read earlier may write later than another, and then marks the run as changed again.
    """
    table = tables.runs
    for entry in entries:
        marks = (
            table.update().where(table.c.id == run_id).values(is_indexed=table.c.audit_length == length)
            for run_id, length in sorted(entry.lengths.items())
        )
        if sum(connection.execute(mark).rowcount for mark in marks):  # or it has been pruned meanwhile
            _save_terms(connection, entry)
            _save_calls(connection, entry)


def _save_terms(connection: Connection, entry: _Entry) -> None:
    table, root = tables.search, entry.root
    if not connection.execute(table.update().where(table.c.root_id == root.id).values(terms=entry.terms)).rowcount:
        row = {"root_id": root.id, "terms": entry.terms, "tenant": root.tenant}
        first = position(root.started_at)
        any(insert_new(connection, table, {**row, "position": each}) for each in range(first, first + _MOST_COUNTED))


def _save_calls(connection: Connection, entry: _Entry) -> None:
    table = tables.calls
    stored = select(table).where(table.c.root_id == entry.root.id)
    before = {row["call_id"]: dict(row) for row in connection.execute(stored).mappings()}
    for row in entry.calls:
        if row != before.get(row["call_id"]) and not insert_new(connection, table, row):
            connection.execute(table.update().where(table.c.call_id == row["call_id"]).values(row))


def position(moment: object) -> int:
    """Converts a time to the integer by which the index orders runs."""
    return int(audit.sound_time(moment) * 1_000_000)
