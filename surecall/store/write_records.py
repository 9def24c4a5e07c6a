"""Listing the ledger. The command, the client, the API and the console all read it through here."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from typing import Any, get_args

from pydantic import BaseModel, Field, field_validator
from sqlalchemy import ColumnElement, Connection, false, select, tuple_

from surecall._utils.markup import plain
from surecall._utils.spreadsheet import as_text
from surecall._utils.text import dumps, fold, structured
from surecall.core.write import Write, as_of
from surecall.guards.amounts import signed_amount, total
from surecall.protocol.calls import CallResult
from surecall.protocol.ledger import ERASED, WriteRecord, WriteState
from surecall.store import inbox, ledger, readers, releases, runs
from surecall.store.accounts import Person
from surecall.store.database import clock
from surecall.store.inbox import Text
from surecall.store.search import Period
from surecall.store.tables import writes
from surecall.store.tenants import TenantStore

STATES = get_args(WriteState)
AMOUNT = "arguments.amount"  # what is added up, unless another field is named
_PAGE = 1000
_PLACE = (writes.c.started_at, writes.c.id)
# Time alone puts a write in doubt, before any transaction has said so.
_STORED_AS = {"in_doubt": ledger.UNSETTLED, "deferred": ("deferred", "accepted")}

Conditions = Sequence[ColumnElement[bool]]


class Filters(Period):
    tool: Text = ""
    user: Text = ""
    state: Text = Field(default="", description=f"One of {', '.join(STATES)}.")
    run: Text = Field(default="", description="A run's id. Its child agents' writes count as its own.")

    @field_validator("state")
    @classmethod
    def _is_known(cls, text: str) -> str:
        if (state := "_".join(fold(text).replace("-", " ").split())) not in ("", *STATES):
            raise ValueError(f"choose one of {', '.join(STATES)}")
        return state


@dataclass(frozen=True)
class Page:
    writes: list[WriteRecord]
    next: str | None


def conditions(connection: Connection, filters: Filters, zone: tzinfo, reader: Person | None = None) -> Conditions:
    """With `reader`, only the writes of runs that this person may read. A time with no zone is in `zone`."""
    first, end = filters.bounds(zone)
    which = [writes.c.started_at >= first, writes.c.started_at < end]
    states = _STORED_AS.get(filters.state, [filters.state])
    is_of_state = writes.c.state.in_(states) if filters.state else writes.c.state.not_in(["prepared", ledger.TRIED])
    which.append(is_of_state if filters.state in ("in_doubt", "running", "deferred") else is_of_state.is_(True))
    if filters.tool:
        which.append(writes.c.tool.in_(releases.relatives(connection, filters.tool)))
    if filters.run:
        run = runs.find(connection, filters.run)  # a pruned run is known only by its `run_id`
        root_id = run.root_id if run else filters.run.replace("\0", "")
        which += [writes.c.root_id == root_id, *([writes.c.run_id == run.id] if run and run.id != root_id else [])]
    if filters.user:
        which.append(_is_of_user(connection, filters.user, which))
    if reader and not readers.is_auditor(reader):
        own = _is_of_user(connection, reader.name, which) & (writes.c.tenant == reader.tenant)
        which.append(own | writes.c.root_id.in_(inbox.roots_asked(reader)))
    return which


def _is_of_user(connection: Connection, user: str, which: Conditions) -> ColumnElement[bool]:
    names = connection.execute(select(writes.c.user).where(*which).distinct()).scalars()
    spellings = [name for name in names if fold(name) == fold(user)]
    return writes.c.user.in_(spellings) if spellings else false()


def page(
    connection: Connection, which: Conditions, state: str, after: str, most: int, *, newest_first: bool = False
) -> Page:
    """`after` is the `next` of the page before."""
    if after:
        moment, _, id = after.partition("-")
        is_later = tuple_(*_PLACE) < (float(moment), id) if newest_first else tuple_(*_PLACE) > (float(moment), id)
        which = [is_later, *which]  # first, so that SQLite walks the index from here and not from the period's edge
    query = select(*_PLACE, writes.c.body).where(*which)
    order = (column.desc() if newest_first else column for column in _PLACE)
    rows, now = connection.execute(query.order_by(*order).limit(most + 1)).all(), clock(connection)
    found = [as_of(Write.model_validate_json(row.body), now) for row in rows[:most]]
    records = (_record(connection, each) for each in found)
    last = rows[most - 1] if len(rows) > most else None
    return Page([each for each in records if state in ("", each.state)], last and f"{last.started_at!r}-{last.id}")


async def pages(
    store: TenantStore, filters: Filters, zone: tzinfo, reader: Person | None = None
) -> AsyncIterator[list[WriteRecord]]:
    """Oldest first. Each page is a transaction of its own, so a long export holds up nobody."""
    which, unsettled = await store.read(conditions, filters, zone, reader), set[str]()
    after: str | None = ""
    while after is not None:
        found = await store.read(page, which, filters.state, after, _PAGE)
        yield [each for each in found.writes if each.call_id not in unsettled]  # one that is sent again moves on
        unsettled.update(each.call_id for each in found.writes if each.state in ("running", "in_doubt"))
        after = found.next


def _record(connection: Connection, write: Write) -> WriteRecord:
    call, run, state = write.call, write.run, ledger.state_of(write)
    return WriteRecord(
        call_id=call.id,
        run_id=run.id,
        tenant=run.tenant,
        user=run.user,
        tool=call.tool,
        at=datetime.fromtimestamp(write.at, UTC),
        state="deferred" if state == "accepted" else state,
        arguments=ledger.whole_arguments(connection, write),
        result=_value_of(getattr(write.state, "result", None)),
        approved_by=write.approved_by,
        idempotency_key=write.idempotency_key,
        reference=write.attempt.reference,
        release=write.release,
    )


def _value_of(result: CallResult | None) -> Any:
    if result is None or result.lost:
        return None
    if result.cause:
        return str(result.cause)
    return json.loads(result.text) if result.is_json else structured(result.text)


class Total(BaseModel):
    tool: str
    state: WriteState
    currency: str = Field(description="From a field named currency beside the one that is added up.")
    count: int
    sum: Decimal | None = Field(description="Null if none of these writes has an amount.")
    without_amount: int


@dataclass
class Totals:
    """Counts writes, and adds up one field for each tool, state and currency."""

    summed: str = AMOUNT
    _counts: Counter[tuple[str, WriteState, str]] = field(default_factory=Counter)
    _with_amount: Counter[tuple[str, WriteState, str]] = field(default_factory=Counter)
    _sums: dict[tuple[str, WriteState, str], Decimal] = field(default_factory=lambda: defaultdict(Decimal))

    def add(self, records: Iterable[WriteRecord]) -> None:
        beside = f"{self.summed.rpartition('.')[0] or 'arguments'}.currency"
        for record in records:
            currency = record.value_at(beside)
            is_code = isinstance(currency, str) and len(currency) <= len(ERASED)
            self._counts[key := (record.tool, record.state, currency.upper() if is_code else "")] += 1
            if (amount := signed_amount(record.value_at(self.summed))) is not None:
                self._with_amount[key] += 1
                self._sums[key] = total([self._sums[key], amount])

    @property
    def rows(self) -> list[Total]:
        return [
            Total(
                **dict(zip(("tool", "state", "currency"), key, strict=True)),
                count=count,
                sum=self._sums.get(key),
                without_amount=count - self._with_amount[key],
            )
            for key, count in sorted(self._counts.items())
        ]


async def as_csv(found: AsyncIterator[list[WriteRecord]], summed: str = "") -> AsyncIterator[str]:
    """`summed` gets a column of its own, which a spreadsheet can add up."""

    def lines(rows: Iterable[Iterable[str]]) -> str:
        csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
        return text.getvalue()

    def cells(record: WriteRecord) -> list[str]:
        values = {**vars(record), "at": record.at.isoformat(), "approved_by": ", ".join(record.approved_by)}
        texts = (each if isinstance(each, str) else "" if each is None else dumps(each) for each in values.values())
        amount = signed_amount(record.value_at(summed)) if summed else None
        return [*(as_text(plain(each)) for each in texts), *["" if amount is None else f"{amount:f}"] * bool(summed)]

    yield lines([[*WriteRecord.model_fields, *[plain(summed)] * bool(summed)]])
    async for records in found:
        yield lines(map(cells, records))
