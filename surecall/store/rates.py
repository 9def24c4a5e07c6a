"""Rate limits, shared by all workers through the database."""

import math
import time
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from surecall.guards.rate_limit import RateLimit
from surecall.store.database import clock, insert_new
from surecall.store.tables import rate_apis, rate_leases, rate_slots

# A slot may be used up to _LATENESS after its time. Slots a whole limit apart are a period and more than that
# apart, so no period ever sees more entries than the limit.
_LATENESS = 0.11
_MARGIN = _LATENESS + 0.04
LEASE_SECONDS = 8  # a call in flight renews its lease, so a dead worker's places are soon free again
_LONGEST_LINE = 60  # seconds; a caller that was cancelled never comes for its turn
_TURN_SECONDS = 0.1  # where no rate says how fast the line moves


@dataclass(frozen=True)
class Wanted:
    id: str  # asking again under the same id gives up the earlier slot
    lead: float  # the slot is at least this many seconds away
    within: float  # and if others are ahead, at most this many


@dataclass(frozen=True)
class Slot:
    """When a tool may be entered, on this process's monotonic clock."""

    opens: float
    closes: float


@dataclass(frozen=True)
class Busy:
    seconds: float | None  # None: until a call in flight ends


def held_for(connection: Connection, api: str) -> float:
    until = connection.execute(select(rate_apis.c.held_until).where(rate_apis.c.api == api)).scalar()
    return max(0.0, until - clock(connection)) if until else 0.0


def hold(connection: Connection, api: str, seconds: float, *, or_longer: bool = True) -> None:
    """Holds back every caller of an API, as its `Retry-After` asks. With `or_longer`, a longer hold stands."""
    held_until = lock(connection, api)
    until = max(held_until if or_longer else 0, clock(connection) + seconds)
    connection.execute(rate_apis.update().where(rate_apis.c.api == api), {"held_until": until})


def reserve(connection: Connection, api: str, limit: RateLimit, wanted: Wanted) -> Slot | Busy:
    held_until = lock(connection, api)
    before, now, after = time.monotonic(), clock(connection), time.monotonic()
    at = max(now + wanted.lead, held_until)
    if limit.calls:
        mine, span = rate_slots.c.api == api, limit.period + _MARGIN
        connection.execute(
            rate_slots.delete().where(mine, (rate_slots.c.at < now - span) | (rate_slots.c.id == wanted.id))
        )
        newest = select(rate_slots.c.at).where(mine).order_by(rate_slots.c.at.desc())
        if opener := connection.execute(newest.offset(limit.calls - 1).limit(1)).scalar():
            at = max(at, opener + span)
    if at > now + max(wanted.lead, wanted.within):
        return Busy(at - now)
    if limit.in_flight and not _lease(connection, api, limit.in_flight, wanted.id, now):
        return Busy(None)
    if limit.calls:
        connection.execute(rate_slots.insert(), {"id": wanted.id, "api": api, "at": at})
    # The database's clock was read some time between `before` and `after`: the slot is right for either.
    return Slot(after + at - now, before + at - now + _LATENESS if limit.calls else math.inf)


def line_up(connection: Connection, api: str, limit: RateLimit | None, soonest: float) -> float:
    """Returns the seconds until a caller should ask again.

    This reserves nothing, and only keeps callers from all asking at once.
    """
    lock(connection, api)
    mine, now = rate_apis.c.api == api, clock(connection)
    spacing = (limit.period + _MARGIN) / limit.calls if limit and limit.calls else _TURN_SECONDS
    behind: float = connection.execute(select(rate_apis.c.last_turn).where(mine)).scalar_one() + spacing - now
    seconds = min(max(soonest, behind), soonest + _LONGEST_LINE)
    connection.execute(rate_apis.update().where(mine), {"last_turn": now + seconds})
    return seconds


def renew_lease(connection: Connection, id: str) -> None:
    connection.execute(rate_leases.update().where(rate_leases.c.id == id), {"until": clock(connection) + LEASE_SECONDS})


def end_lease(connection: Connection, id: str) -> None:
    connection.execute(rate_leases.delete().where(rate_leases.c.id == id))


def _lease(connection: Connection, api: str, most: int, id: str, now: float) -> bool:
    mine = rate_leases.c.api == api
    connection.execute(rate_leases.delete().where(mine, (rate_leases.c.until < now) | (rate_leases.c.id == id)))
    if connection.execute(select(func.count()).where(mine)).scalar_one() >= most:
        return False
    return insert_new(connection, rate_leases, {"id": id, "api": api, "until": now + LEASE_SECONDS})


def lock(connection: Connection, api: str) -> float:
    query = select(rate_apis.c.held_until).where(rate_apis.c.api == api).with_for_update()
    if (until := connection.execute(query).scalar()) is None:
        insert_new(connection, rate_apis, {"api": api, "held_until": 0, "last_turn": 0})
        until = connection.execute(query).scalar_one()
    return float(until)
