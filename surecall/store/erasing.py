"""Finding a text in the store, and erasing a run's words while its writes and its hash chain stay."""

import functools
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Boolean, Connection, Double, Integer, LargeBinary, Table, Text, select, tuple_, type_coerce

from surecall._utils.mentions import Mention
from surecall._utils.text import dumps, fold, structured
from surecall.core.write import Prune, Write
from surecall.protocol import records
from surecall.protocol.ledger import ERASED
from surecall.protocol.payloads import Seal
from surecall.store import deferrals, journal, ledger, recipients, runs, tables
from surecall.store.tenants import TenantStore

_WORDS = {
    "user",
    "workflow_id",
    "request",
    "context",
    "text",
    "note",
    "arguments",
    "body",
    "words",
    "reference",
    "shown",
}
_SEARCHED = [
    table
    for table in tables.metadata.sorted_tables
    if {"tenant", "run_id"} & {*table.c.keys()} and table not in (tables.search, tables.reservations)  # only hashes
]
_PERSON = re.compile("user|customer|client|member|person|employee|patient|payee|recipient|owner|^to$|^name$|客户|用户")


@dataclass(frozen=True)
class Subject:
    """Whom or what to forget."""

    text: str
    is_user: bool

    @functools.cached_property
    def mention(self) -> Mention:
        return Mention(self.text)

    def may_be_in(self, text: str) -> bool:
        return self.mention.is_in(text) if self.is_user else self.mention.is_part_of(text)

    def is_in(self, user: str, arguments: Any, words: str) -> bool:
        """A user's name may also be an ordinary word or number. So it counts only where it stands for a person."""
        if not self.is_user:
            return self.mention.is_in(words)
        return fold(self.text) in (fold(user), *_people_in(arguments))

    def is_in_write(self, write: Write, arguments: Any) -> bool:
        said = [write.run.user, arguments, write.attempt.reference, write.known and write.known.text]
        return self.is_in(write.run.user, arguments, dumps(said))


def _people_in(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else ((name, each) for each in value):
            yield from _people_in(item, name if key == "id" else key)
    elif _PERSON.search(name.lower()):
        yield fold(str(value))


@dataclass(frozen=True)
class Hit:
    """A row that has the text."""

    table: Table
    key: tuple[Any, ...]
    run_id: str
    is_said: bool  # it is among the words, and not only in an id or an approver's name
    is_certain: bool  # so its run is to be erased


async def search(store: TenantStore, subject: Subject) -> AsyncIterator[Hit]:
    """Reads every row, a page at a time. No index would find a phrase in a tool's result."""
    for table in _SEARCHED:
        after: tuple[Any, ...] = ()
        while page := await store.read(_rows, table, after):
            for after, row in page:
                if subject.may_be_in("\n".join(row.values())):
                    yield _hit(table, after, row, subject)


def _rows(connection: Connection, table: Table, key: tuple[Any, ...], *, only: bool = False) -> list[Any]:
    """The rows after this key, or `only` its own. Each comes as its key and its texts, as they are stored."""
    texts = [each for each in table.c if not isinstance(each.type, Boolean | Double | Integer)]
    raw = (each if isinstance(each.type, LargeBinary) else type_coerce(each, Text) for each in texts)
    place, size = tuple_(*table.primary_key), len(table.primary_key)
    query = select(*table.primary_key, *(each.label(None) for each in raw)).order_by(*table.primary_key)
    query = query.where(place == key if only else place > key) if key else query
    rows = connection.execute(query.limit(10 if table is tables.artifacts else 500))
    return [(row[:size], {each.name: _as_text(it) for each, it in zip(texts, row[size:], strict=True)}) for row in rows]


def _as_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def _hit(table: Table, key: tuple[Any, ...], row: dict[str, str], subject: Subject) -> Hit:
    run_id, words = row.get("run_id") or row.get("root_id", ""), "\n".join(row[name] for name in _WORDS & row.keys())
    if table is tables.writes:
        write = Write.model_validate_json(row["body"])
        return Hit(table, key, run_id, False, subject.is_in_write(write, write.call.received))
    said = structured(row["words"]) if table is tables.journal else []
    arguments = [
        each.get("arguments") for each in (said if isinstance(said, list) else [said]) if isinstance(each, dict)
    ]
    is_certain = subject.is_in(row["user"] if table is tables.runs else "", arguments, words)
    return Hit(table, key, run_id, subject.may_be_in(words), is_certain)


def still_has(connection: Connection, hit: Hit, subject: Subject) -> bool:
    rows = _rows(connection, hit.table, hit.key, only=True)
    return any(subject.may_be_in("\n".join(row.values())) for _, row in rows)


def erase_row(connection: Connection, hit: Hit, subject: Subject) -> None:
    """For the rows that outlive their run. A limit's total goes on counting, under its hash alone."""
    is_it = tuple_(*hit.table.primary_key) == hit.key
    if hit.table is tables.completions:
        deferrals.delete_unless_awaited(connection, is_it)
    elif hit.table is tables.writes and hit.is_certain:
        if (write := ledger.get(connection, hit.key[0])) and write.is_pruned:
            ledger.apply(connection, write.id, Prune(mentions=[subject.text]))
    elif hit.table is tables.limit_totals:
        connection.execute(hit.table.update().where(is_it).values(per={}))
    elif hit.table is tables.freed_keys:
        connection.execute(hit.table.update().where(is_it).values(reason=ERASED))


def erase_run(
    connection: Connection, root_id: str, subject: Subject, by: str, was_intact: Mapping[str, bool]
) -> dict[str, Seal] | None:
    """Returns the new seal of the run and of each child. If a write is not settled, it changes nothing."""
    if (found := ledger.settled_writes(connection, root_id)) is None:
        return None
    spared = set[str]()
    for write in found:
        arguments = ledger.whole_arguments(connection, write)
        if write.call.item and not subject.is_in_write(write, arguments):  # a batch's other items are not about them
            spared.add(write.call.stored)
            continue
        ledger.apply(connection, write.id, Prune(arguments=arguments, mentions=[subject.text]))
        limits = tables.limit_totals.c.scope.in_([each.resource for each in write.reservations if each.kind == "limit"])
        connection.execute(tables.limit_totals.update().where(limits).values(per={}))
        freed = tables.freed_keys.update().where(tables.freed_keys.c.call_id == write.call.id)
        connection.execute(freed.values(reason=ERASED))
    members = [each.id for each in runs.family(connection, root_id)]
    runs.delete_words(connection, root_id, spared)
    recipients.forget_users(connection, members)
    connection.execute(
        tables.runs.update().where(tables.runs.c.root_id == root_id).values(user="", request="", context={})
    )
    seals = {}
    for id in members:
        erased = records.Erased(
            by=by, remains=journal.erase_words(connection, id), was_intact=was_intact.get(id, False)
        )
        journal.add(connection, id, erased, time.time())
        seals[id] = journal.seal(connection, id)
    return seals
