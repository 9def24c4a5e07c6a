"""Finding runs by their words and by what they did, newest first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any, get_args

from pydantic import BaseModel, Field, ValidationInfo, field_validator
from sqlalchemy import ColumnElement, Connection, Select, cast, column, func, literal_column, select, table
from sqlalchemy.dialects.postgresql import TSQUERY

from surecall._utils.text import fold
from surecall.protocol.payloads import ErrorType, RunStatus
from surecall.store import readers, recipients, terms
from surecall.store.accounts import Person
from surecall.store.audit import LATEST_TIME
from surecall.store.call_records import CANCELLED, CallRecords
from surecall.store.inbox import Text
from surecall.store.indexing import position
from surecall.store.runs import COLUMNS, StoredRun
from surecall.store.tables import TEXT_INDEX, calls, runs, search
from surecall.store.terms import term

OUTCOMES = ("ok", "accepted", *get_args(ErrorType), CANCELLED)
STATUSES = ("open", *get_args(RunStatus), "failed")

_END_OF_TIME = LATEST_TIME - 1
_NEWEST = 500  # PostgreSQL's text index has no order, so common words are looked for among these first
_FTS = table(TEXT_INDEX, column("rowid"))


class Period(BaseModel):
    since: Text = Field(default="", description="The earliest start: a date, or a date and time, in ISO 8601.")
    until: Text = Field(default="", description="The latest start. A date includes its whole day.")

    @field_validator("since", "until")
    @classmethod
    def _is_a_time(cls, text: str) -> str:
        try:
            is_sound = not text or 1970 <= datetime.fromisoformat(text).year < 9999
        except ValueError:
            is_sound = False
        if not is_sound:
            raise ValueError("write a date such as 2027-01-31")
        return text

    def bounds(self, zone: tzinfo) -> tuple[float, float]:
        """Its first moment, and the first after it. A time with no zone is in `zone`."""
        first = _moment(self.since, zone) if self.since else 0
        return first, _moment(self.until, zone, is_end=True) if self.until else _END_OF_TIME


class Filters(Period):
    """A run must meet all that are given. `agent`, `tool` and `outcome` describe one of its calls together."""

    q: Text = Field(default="", description="Words and ids in the messages and the arguments. All must be there.")
    agent: Text = ""
    user: Text = ""
    tool: Text = ""
    outcome: Text = Field(default="", description="Of a call, such as ok or rejected.")
    status: Text = Field(default="", description="Of the run, as it last recorded it.")
    approver: Text = Field(default="", description="Someone whose decision counted.")

    @field_validator("outcome", "status")
    @classmethod
    def _is_known(cls, text: str, info: ValidationInfo) -> str:
        known = OUTCOMES if info.field_name == "outcome" else STATUSES
        if fold(text) not in ("", *known):
            raise ValueError(f"choose one of {', '.join(known)}")
        return fold(text)


class WriteCount(BaseModel):
    tool: str
    outcome: str = Field(description="As it is known now. Empty until the call has ended.")
    state: str = Field(description="waiting, running, done, accepted, repeat, undone, not_done, unknown or dry_run.")
    count: int


@dataclass(frozen=True)
class Found:
    runs: list[StoredRun]
    next: int | None  # the `before` of the next page


def find(
    connection: Connection,
    filters: Filters,
    zone: tzinfo,
    limit: int,
    before: int | None = None,
    reader: Person | None = None,
    one_of: Sequence[str] = (),
) -> Found:
    """Top-level runs; with `reader`, only those that this person may read. A time with no zone is in `zone`.

    If `one_of` has terms of the index, a run must have one of them.
    """
    groups = terms.of_query(filters.q)
    if filters.q and not groups:
        return Found([], None)
    wanted = {term(name, fold(value)) for name in ("user", "status", "approver") if (value := getattr(filters, name))}
    if filters.agent or filters.tool or filters.outcome:
        wanted.add(term("calls", fold(filters.agent), fold(filters.tool), fold(filters.outcome)))
    if (tenant := connection.get_execution_options().get("tenant")) is not None:
        wanted.add(term("tenant", tenant))  # for speed: what keeps other tenants out is `TenantStore`
    groups = [*groups, *([each] for each in sorted(wanted))] or [[term("run")]]
    groups += [list(one_of)] if one_of else []
    if reader and not readers.is_auditor(reader):
        by_role = (term("reader", "", recipient) for recipient in recipients.of_roles(reader.roles))
        groups.append([term("reader", reader.tenant, recipients.of_user(reader.name)), *by_role])
    first, end = map(position, filters.bounds(zone))
    end = min(end, before or end)
    look = _in_sqlite if connection.dialect.name == "sqlite" else _in_postgres
    places = look(connection, groups, first, end, limit + 1)
    query = select(*COLUMNS).where(runs.c.id.in_([root_id for _, root_id in places[:limit]]))
    by_id = {row.id: StoredRun(*row) for row in connection.execute(query)}
    found = [by_id[root_id] for _, root_id in places[:limit] if root_id in by_id]
    return Found(found, places[limit - 1][0] if len(places) > limit else None)


def _moment(text: str, zone: tzinfo, *, is_end: bool = False) -> float:
    try:
        moment = datetime.combine(date.fromisoformat(text) + timedelta(days=is_end), time())
    except ValueError:
        moment = datetime.fromisoformat(text)
    return min((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp(), _END_OF_TIME)


def _in_sqlite(connection: Connection, groups: list[list[str]], first: int, end: int, limit: int) -> list[Any]:
    """FTS5 walks its matches in the order of their row ids, and stops when the page is full."""
    matches = literal_column(TEXT_INDEX).match(" AND ".join(f"({' OR '.join(group)})" for group in groups))
    query = select(search.c.position, search.c.root_id).join_from(_FTS, search, search.c.position == _FTS.c.rowid)
    query = query.where(matches, _FTS.c.rowid >= first, _FTS.c.rowid < end).order_by(_FTS.c.rowid.desc())
    return list(connection.execute(query.limit(limit)))


def _in_postgres(connection: Connection, groups: list[list[str]], first: int, end: int, limit: int) -> list[Any]:
    wanted = cast(" & ".join(f"({' | '.join(group)})" for group in groups), TSQUERY)

    def page(source: Any, *which: ColumnElement[bool]) -> Select[Any, Any]:
        return select(source.c.position, source.c.root_id).where(*which).order_by(source.c.position.desc()).limit(limit)

    in_range = select(search).where(search.c.position >= first, search.c.position < end)
    newest = in_range.order_by(search.c.position.desc()).limit(_NEWEST).subquery()
    found = list(connection.execute(page(newest, newest.c.terms.bool_op("@@")(wanted))))
    if len(found) == limit:
        return found
    # OFFSET 0 keeps the planner from walking every run in order, in the hope of early matches.
    matching = select(search.c.position, search.c.root_id).where(search.c.terms.bool_op("@@")(wanted))
    everywhere = matching.offset(0).subquery()
    return list(connection.execute(page(everywhere, everywhere.c.position >= first, everywhere.c.position < end)))


def count_writes(found: Iterable[CallRecords]) -> list[WriteCount]:
    """As `writes`, from the journal itself."""
    counts = Counter((call.tool, call.known, call.state) for call in found if not call.is_made_good)
    return [WriteCount(tool=tool, outcome=known, state=state, count=n) for (tool, known, state), n in counts.items()]


def writes(connection: Connection, root_ids: Collection[str]) -> dict[str, list[WriteCount]]:
    """What became of each run's writes. One that a later write made good is left out."""
    kind = (calls.c.root_id, calls.c.tool, calls.c.outcome, calls.c.state)
    query = select(*kind, func.count()).where(calls.c.root_id.in_(root_ids), calls.c.is_write, calls.c.state != "")
    found = defaultdict(list)
    for root_id, tool, outcome, state, count in connection.execute(query.group_by(*kind).order_by(*kind)):
        found[root_id].append(WriteCount(tool=tool, outcome=outcome, state=state, count=count))
    return found
