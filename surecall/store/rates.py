"""Rate limits, shared by all workers through the database."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from surecall.agent import RateLimit
from surecall.store.database import clock, insert_new
from surecall.store.tables import rate_apis, rate_leases, rate_slots

# A slot may be used up to LATENESS after its time. Slots a whole limit apart are a period and more than that
# apart, so no period ever sees more entries than the limit.
LATENESS = 0.10
_MARGIN = LATENESS + 0.04


@dataclass(frozen=True)
class Wanted:
    id: str  # asking again under the same id gives up the earlier slot
    call_id: str
    lease: float
    lead: float  # the slot is at least this many seconds away
    within: float  # and at most this many


@dataclass(frozen=True)
class Slot:
    at: float  # on this process's monotonic clock


@dataclass(frozen=True)
class Busy:
    seconds: float | None  # None: until a call in flight ends


def held_for(connection: Connection, api: str) -> float:
    until = connection.execute(select(rate_apis.c.held_until).where(rate_apis.c.api == api)).scalar()
    return max(0.0, until - clock(connection)) if until else 0.0


def hold(connection: Connection, api: str, seconds: float) -> None:
    """Holds back every caller of an API, as its `Retry-After` asks."""
    until = max(_lock(connection, api), clock(connection) + seconds)
    connection.execute(rate_apis.update().where(rate_apis.c.api == api), {"held_until": until})


def reserve(connection: Connection, api: str, limit: RateLimit, wanted: Wanted) -> Slot | Busy:
    held_until = _lock(connection, api)
    before, now = time.monotonic(), clock(connection)
    at = max(now + wanted.lead, held_until)
    if limit.calls:
        mine, span = rate_slots.c.api == api, limit.period + _MARGIN
        connection.execute(
            rate_slots.delete().where(mine, (rate_slots.c.at < now - span) | (rate_slots.c.id == wanted.id))
        )
        newest = select(rate_slots.c.at).where(mine).order_by(rate_slots.c.at.desc())
        if opener := connection.execute(newest.offset(limit.calls - 1).limit(1)).scalar():
            at = max(at, opener + span)
    if at - now > wanted.within:
        return Busy(at - now)
    if limit.in_flight and not _lease(connection, api, limit.in_flight, wanted.call_id, now, at + wanted.lease):
        return Busy(None)
    if limit.calls:
        connection.execute(rate_slots.insert(), {"id": wanted.id, "api": api, "at": at})
    return Slot(before + at - now)


def end_lease(connection: Connection, api: str, call_id: str) -> None:
    connection.execute(rate_leases.delete().where(rate_leases.c.api == api, rate_leases.c.call_id == call_id))


def _lease(connection: Connection, api: str, most: int, call_id: str, now: float, until: float) -> bool:
    """By call, so that the attempt after a crash takes over the lease of the one that died."""
    mine = rate_leases.c.api == api
    connection.execute(
        rate_leases.delete().where(mine, (rate_leases.c.until < now) | (rate_leases.c.call_id == call_id))
    )
    if connection.execute(select(func.count()).where(mine)).scalar_one() >= most:
        return False
    return insert_new(connection, rate_leases, {"api": api, "call_id": call_id, "until": until})


def _lock(connection: Connection, api: str) -> float:
    query = select(rate_apis.c.held_until).where(rate_apis.c.api == api).with_for_update()
    if (until := connection.execute(query).scalar()) is None:
        insert_new(connection, rate_apis, {"api": api, "held_until": 0})
        until = connection.execute(query).scalar_one()
    return float(until)
