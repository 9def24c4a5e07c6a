"""The reservations that writes have. They change only with their write, in `ledger.apply`."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, bindparam, select

from surecall.core.reservations import Holder, HolderState, Kind, Reservation, Usage
from surecall.core.write import Happened, Write
from surecall.guards.amounts import total
from surecall.store.database import insert_new, serialize_on
from surecall.store.statements import Statement
from surecall.store.tables import limit_totals, reservations, writes

UNSETTLED = 1e15  # the time of a reservation whose write is not settled, so that it never leaves a window
_MORE_HOLDERS = 200  # of equal writes, beyond one for each resource

_HOLDER = (
    writes.c[name] for name in ("run_id", "root_id", "call_id", "state", "has_caller", "started_at", "expires_at")
)
_WITH_WRITE = select(reservations, *_HOLDER).join_from(reservations, writes, writes.c.id == reservations.c.write_id)
_NEWEST = _WITH_WRITE.where(reservations.c.at >= bindparam("since")).order_by(reservations.c.at.desc())
_HOLDERS = Statement(
    _NEWEST.where(reservations.c.resource.in_(bindparam("wanted", expanding=True))).limit(bindparam("most"))
)
_BETWEEN = Statement(
    select(reservations.c.amount).where(
        reservations.c.resource == bindparam("wanted"),
        reservations.c.at > bindparam("after"),
        reservations.c.at <= bindparam("until"),
    )
)
_OF_SCOPE = limit_totals.c.scope == bindparam("wanted")
_TOTAL = Statement(select(limit_totals.c.scope, limit_totals.c.since, limit_totals.c.total).where(_OF_SCOPE))
_SET_TOTAL = Statement(limit_totals.update().where(_OF_SCOPE))
_ONE = (reservations.c.resource == bindparam("wanted"), reservations.c.write_id == bindparam("write"))
_INSERT = Statement(reservations.insert())
_UPDATE, _DELETE = Statement(reservations.update().where(*_ONE)), Statement(reservations.delete().where(*_ONE))


def usage(connection: Connection, wanted: Sequence[Reservation], write_id: str, now: float) -> Usage:
    """What the other writes have. A limit's holders are looked at only if it is exceeded."""
    holders, totals, by_kind = (
        defaultdict[str, list[Holder]](list),
        dict[str, Decimal](),
        defaultdict[Kind, list[str]](list),
    )
    for each in wanted:
        if each.kind == "limit" and (row := _TOTAL.first(connection, wanted=each.resource)):
            totals[each.resource] = total_since(connection, row, _window_start(each, now))
        if each.kind != "limit" or total([totals.get(each.resource, Decimal(0)), each.amount]) > each.capacity:
            by_kind[each.kind].append(each.resource)
    for kind, resources in by_kind.items():
        since, most = UNSETTLED if kind == "limit" else 0, len(resources) + _MORE_HOLDERS
        for row in _HOLDERS.rows(connection, wanted=resources, since=since, most=most):
            if row.write_id != write_id and (state := _state_of(row, kind, now)):
                at = row.at if row.at < UNSETTLED else row.started_at
                who = (row.write_id, row.run_id, row.root_id, row.call_id)
                holders[row.resource].append(Holder(*who, state, at, Decimal(row.amount), bool(row.has_caller)))
    return Usage(holders, totals)


def _state_of(row: Any, kind: Kind, now: float) -> HolderState | None:
    has_expired = 0 < row.expires_at <= now
    if row.state == "prepared":
        return None if has_expired and kind == "lock" else "running"
    if has_expired or row.state == "in_doubt":
        return "in_doubt"
    return row.state if row.state in ("running", "deferred") else "happened"


def total_since(connection: Connection, row: Any, start: float) -> Decimal:
    """Reads only the reservations that have crossed the window's edge since the running total was stored."""
    if start == row.since:
        return Decimal(row.total)
    span = {"wanted": row.scope, "after": min(start, row.since), "until": max(start, row.since)}
    crossed = [Decimal(amount) for (amount,) in _BETWEEN.rows(connection, **span)]
    return total([Decimal(row.total)], minus=crossed) if start > row.since else total([Decimal(row.total), *crossed])


def move(connection: Connection, before: Write | None, after: Write, found: Usage, now: float) -> None:
    """Makes the stored reservations those that the write has in its new state."""
    had, has = _times(before), _times(after)
    changed = {each.resource: each for each, _ in (*had.values(), *has.values())}
    changed = {name: each for name, each in changed.items() if had.get(name, _NONE)[1] != has.get(name, _NONE)[1]}
    limits = [each for each in changed.values() if each.kind == "limit"]
    serialize_on(connection, [each.resource for each in limits])
    new, moved, gone = list[Any](), list[Any](), list[Any]()
    for name, each in changed.items():
        if name not in had:
            row = {"resource": name, "write_id": after.id, "amount": str(each.amount), "tenant": after.run.tenant}
            new.append({**row, "at": has[name][1]})
        elif name in has:
            moved.append({"wanted": name, "write": after.id, "at": has[name][1]})
        else:
            gone.append({"wanted": name, "write": after.id})
    for statement, rows in ((_INSERT, new), (_UPDATE, moved), (_DELETE, gone)):
        statement.change(connection, *rows)
    for each in limits:
        times = had.get(each.resource, _NONE)[1], has.get(each.resource, _NONE)[1]
        _adjust_total(connection, each, after.run.tenant, times, found, now)


_NONE = (None, -1.0)


def _times(write: Write | None) -> dict[str, tuple[Reservation, float]]:
    if write is None:
        return {}
    at = write.state.at if isinstance(write.state, Happened) else UNSETTLED
    return {each.resource: (each, at) for each in write.held}


def _adjust_total(
    connection: Connection, limit: Reservation, tenant: str, times: tuple[float, float], found: Usage, now: float
) -> None:
    """A write that starts has just read the total within its window, and moves the stored one on to that."""
    shown = {"per": limit.per, "most": str(limit.capacity), "within": limit.window or 0}
    if (used := found.totals.get(limit.resource)) is not None:
        running = {"since": _window_start(limit, now), "total": str(total([used, limit.amount]))}
        _SET_TOTAL.change(connection, {"wanted": limit.resource, **running, **shown})
    elif row := _TOTAL.first(connection, wanted=limit.resource):
        was_counted, is_counted = (at > row.since for at in times)
        if was_counted != is_counted:
            change = limit.amount if is_counted else limit.amount.copy_negate()
            _SET_TOTAL.change(connection, {"wanted": row.scope, "total": str(total([Decimal(row.total), change]))})
        if not limit.name:  # a dry run's, which goes with the last of its writes
            is_used = select(reservations).where(reservations.c.resource == row.scope).exists()
            connection.execute(limit_totals.delete().where(limit_totals.c.scope == row.scope, ~is_used))
    else:
        scope = {"scope": limit.resource, "name": limit.name, "tenant": tenant}
        insert_new(connection, limit_totals, {**scope, "since": 0, "total": str(limit.amount), **shown})


def _window_start(limit: Reservation, now: float) -> float:
    return now - limit.window if limit.window else 0
