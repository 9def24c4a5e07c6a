"""Calls that wait for a completion, and the completions. Either may be stored first."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, exists, select

from surecall._utils.text import digest
from surecall.protocol.messages import CompletionStored, Deferral
from surecall.protocol.payloads import Completion
from surecall.protocol.runs import RunRef
from surecall.store.database import clock, insert_new, serialize_on
from surecall.store.tables import completions, deferrals

_EARLY_SECONDS = 60  # by which a completion may seem to precede its write, as when a failover changes the clock
_MATCH = (completions.c.reference == deferrals.c.reference) & (completions.c.tenant == deferrals.c.tenant)
_WITH_COMPLETION = select(deferrals, completions.c.body, completions.c.is_contradicted).outerjoin_from(
    deferrals, completions, _MATCH
)
_BY_ID = _WITH_COMPLETION.where(deferrals.c.id == bindparam("wanted"))
_LATEST = _WITH_COMPLETION.where(deferrals.c.key == bindparam("wanted")).order_by(deferrals.c.at.desc()).limit(1)
_MOST_WAITERS = 1000  # reads may share a reference


@dataclass(frozen=True)
class StoredDeferral:
    id: str
    key: str
    attempt: str  # the token of the write's attempt; empty for a read
    reference: str
    seconds_left: float
    completion: Completion | None
    arrived: int  # how many completions count: the first, and then one that says the opposite
    applied: int  # how many of them its write has been given


def add(connection: Connection, run: RunRef, waiter: Deferral, attempt: str, reference: str, seconds: float) -> None:
    serialize_on(connection, [digest(run.tenant, reference)])
    row = {**dict(waiter), "attempt": attempt, "reference": reference, "root_id": run.root_id, "tenant": run.tenant}
    now = clock(connection)
    insert_new(connection, deferrals, {**row, "at": now, "until": now + seconds, "applied": 0})


def complete(connection: Connection, completion: Completion) -> CompletionStored:
    """The first completion of a reference stands. A later one counts only if it says the opposite."""
    serialize_on(connection, [digest(completion.tenant, completion.reference)])
    row = {"reference": completion.reference, "tenant": completion.tenant, "at": clock(connection)}
    body = completion.model_dump(mode="json")
    stored = CompletionStored(
        is_new=insert_new(connection, completions, {**row, "body": body, "is_contradicted": False})
    )
    same = (completions.c.reference == completion.reference, completions.c.tenant == completion.tenant)
    if not stored.is_new:
        first = Completion(**connection.execute(select(completions.c.body).where(*same)).scalar_one())
        if bool(first.error) != bool(completion.error):
            connection.execute(completions.update().where(*same).values(is_contradicted=True))
            stored.is_conflict = True
    waiters = select(*(deferrals.c[name] for name in Deferral.model_fields)).limit(_MOST_WAITERS)
    waiters = waiters.where(deferrals.c.reference == completion.reference, deferrals.c.tenant == completion.tenant)
    stored.deferrals = [Deferral(**each) for each in connection.execute(waiters).mappings()]
    return stored


def is_of_another_call(connection: Connection, tenant: str, reference: str, first_sent_at: float) -> bool:
    """Whether the reference has a completion that cannot be this write's: it is older, or has answered a read."""
    same = (completions.c.reference == reference, completions.c.tenant == tenant)
    is_anothers = (completions.c.at < first_sent_at - _EARLY_SECONDS) | exists().where(
        _MATCH, deferrals.c.attempt == ""
    )
    return connection.execute(select(completions.c.at).where(*same, is_anothers)).first() is not None


def is_awaited(connection: Connection, completion: Completion) -> bool:
    same = (deferrals.c.reference == completion.reference, deferrals.c.tenant == completion.tenant)
    return connection.execute(select(deferrals.c.id).where(*same).limit(1)).first() is not None


def get(connection: Connection, id: str) -> StoredDeferral | None:
    return _first(connection, _BY_ID, id)


def latest(connection: Connection, key: str) -> StoredDeferral | None:
    return _first(connection, _LATEST, key)


def _first(connection: Connection, query: Select[*tuple[Any, ...]], wanted: str) -> StoredDeferral | None:
    row = connection.execute(query, {"wanted": wanted}).first()
    if row is None:
        return None
    completion, left = Completion(**row.body) if row.body else None, row.until - clock(connection)
    arrived = 1 + row.is_contradicted if completion else 0
    return StoredDeferral(row.id, row.key, row.attempt, row.reference, left, completion, arrived, row.applied)


def mark_applied(connection: Connection, deferral: StoredDeferral) -> bool:
    """Returns False if another transaction has applied a completion since the deferral was read."""
    unchanged = (deferrals.c.id == deferral.id, deferrals.c.applied == deferral.applied)
    return connection.execute(deferrals.update().where(*unchanged).values(applied=deferral.arrived)).rowcount == 1


def delete_of_family(connection: Connection, root_id: str) -> None:
    """Deletes a run's deferrals, and those of their completions that no other run waits for."""
    own = connection.execute(deferrals.delete().where(deferrals.c.root_id == root_id).returning(*deferrals.c)).all()
    for row in own:
        delete_unless_awaited(connection, completions.c.reference == row.reference, completions.c.tenant == row.tenant)


def delete_unmatched(connection: Connection, before: float) -> None:
    """Deletes old completions whose reference no call ever returned."""
    delete_unless_awaited(connection, completions.c.at < before)


def delete_unless_awaited(connection: Connection, *which: ColumnElement[bool]) -> None:
    unmatched = select(completions.c.reference, completions.c.tenant).where(*which)
    for reference, tenant in connection.execute(unmatched).all():
        waiters = select(deferrals.c.id).where(deferrals.c.reference == reference, deferrals.c.tenant == tenant)
        if not connection.execute(waiters.limit(1)).first():
            same = (completions.c.reference == reference, completions.c.tenant == tenant)
            connection.execute(completions.delete().where(*same))
