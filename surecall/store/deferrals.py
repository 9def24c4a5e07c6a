"""Calls that wait for a completion, and the completions. Either may be stored first."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, select

from surecall._utils.text import digest
from surecall.protocol.calls import CallResult
from surecall.protocol.messages import Deferral, RunCall
from surecall.protocol.payloads import Completion
from surecall.store.database import clock, insert_new, serialize_on
from surecall.store.tables import completions, deferrals

_MATCH = (completions.c.reference == deferrals.c.reference) & (completions.c.tenant == deferrals.c.tenant)
_WITH_COMPLETION = select(deferrals, completions.c.body).outerjoin_from(deferrals, completions, _MATCH)
_MOST_WAITERS = 1000  # reads may share a reference


@dataclass(frozen=True)
class StoredDeferral:
    id: str
    claim: str
    reference: str
    request: RunCall
    seconds_left: float
    completion: Completion | None
    result: CallResult | None


def add(connection: Connection, request: RunCall, waiter: Deferral, claim: str, reference: str, until: float) -> bool:
    """Stores a deferral.

    Returns False if another write has the reference, since a completion could then mean either.
    """
    run, same = request.run, (deferrals.c.reference == reference, deferrals.c.tenant == request.run.tenant)
    serialize_on(connection, [digest(run.tenant, reference)])
    other_writes = select(deferrals.c.id).where(*same, deferrals.c.key != waiter.key, deferrals.c.claim != "")
    if claim and connection.execute(other_writes.limit(1)).first():
        return False
    row = {**dict(waiter), "claim": claim, "reference": reference, "root_id": run.root_id, "tenant": run.tenant}
    times = {"at": clock(connection), "until": until}
    insert_new(connection, deferrals, {**row, **times, "request": request.plain(), "result": None})
    return True


def complete(connection: Connection, completion: Completion) -> tuple[bool, list[Deferral]]:
    """Stores a completion. Returns whether it is the first for its reference, and the calls that wait for it."""
    serialize_on(connection, [digest(completion.tenant, completion.reference)])
    row = {"reference": completion.reference, "tenant": completion.tenant, "at": clock(connection)}
    is_new = insert_new(connection, completions, {**row, "body": completion.model_dump(mode="json")})
    waiters = select(*(deferrals.c[name] for name in Deferral.model_fields)).limit(_MOST_WAITERS)
    same = (deferrals.c.reference == completion.reference, deferrals.c.tenant == completion.tenant)
    return is_new, [Deferral(**each) for each in connection.execute(waiters.where(*same)).mappings()]


def get(connection: Connection, id: str) -> StoredDeferral | None:
    return _first(connection, deferrals.c.id == id)


def latest(connection: Connection, key: str) -> StoredDeferral | None:
    return _first(connection, deferrals.c.key == key)


def _first(connection: Connection, which: ColumnElement[bool]) -> StoredDeferral | None:
    row = connection.execute(_WITH_COMPLETION.where(which).order_by(deferrals.c.at.desc()).limit(1)).first()
    if row is None:
        return None
    completion = Completion(**row.body) if row.body else None
    result = None if row.result is None else CallResult(**row.result)
    left = row.until - clock(connection)
    return StoredDeferral(row.id, row.claim, row.reference, RunCall(**row.request), left, completion, result)


def hand_over(connection: Connection, id: str, request: RunCall, workflow_id: str) -> None:
    """Moves a deferral to another call, which waits for the same write after a reset or in a later turn."""
    _update(connection, id, request=request.plain(), workflow_id=workflow_id)


def expire(connection: Connection, id: str) -> None:
    _update(connection, id, until=0)


def set_result(connection: Connection, id: str, result: CallResult) -> bool:
    """Stores a deferral's result. Returns False if it already has one."""
    stored = connection.execute(select(deferrals.c.result).where(deferrals.c.id == id).with_for_update()).all()
    if is_open := bool(stored) and stored[0].result is None:
        _update(connection, id, result=result.plain())
    return is_open


def _update(connection: Connection, id: str, /, **values: object) -> None:
    connection.execute(deferrals.update().where(deferrals.c.id == id).values(**values))


def delete_of_family(connection: Connection, root_id: str) -> None:
    """Deletes a run's deferrals, and those of their completions that no other run waits for."""
    own = connection.execute(deferrals.delete().where(deferrals.c.root_id == root_id).returning(*deferrals.c)).all()
    for row in own:
        _delete_unmatched(connection, completions.c.reference == row.reference, completions.c.tenant == row.tenant)


def delete_unmatched(connection: Connection, before: float) -> None:
    """Deletes old completions whose reference no call ever returned."""
    _delete_unmatched(connection, completions.c.at < before)


def _delete_unmatched(connection: Connection, *which: ColumnElement[bool]) -> None:
    unmatched = select(completions.c.reference, completions.c.tenant).where(*which)
    for reference, tenant in connection.execute(unmatched).all():
        waiters = select(deferrals.c.id).where(deferrals.c.reference == reference, deferrals.c.tenant == tenant)
        if not connection.execute(waiters.limit(1)).first():
            same = (completions.c.reference == reference, completions.c.tenant == tenant)
            connection.execute(completions.delete().where(*same))
