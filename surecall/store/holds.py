"""Holds: the keys and shares of limits that writes have reserved. They change in the same transaction as the ledger."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, bindparam, select

from surecall.guards.operations import Charge, KeyHolder, Operation, Usage, obstacles, total
from surecall.store.database import clock, insert_new, serialize_on
from surecall.store.tables import effects, holds, limit_totals

UNSETTLED = 1e15  # the time of an unsettled hold, so that it sorts last and never leaves a window
Holds = Mapping[str, str]  # the amount by name, which for a key is empty

_JUST_CLAIMED_SECONDS = 5
_WITH_EFFECT = holds.outerjoin(effects, effects.c.key == holds.c.effect_key)
_HOLDER = (
    select(holds, effects.c.alive_until)
    .select_from(_WITH_EFFECT)
    .where(holds.c.name == bindparam("wanted"))
    .order_by(holds.c.at.desc())
    .limit(1)
)
_JUST_CLAIMED = (
    select(holds.c.amount)
    .select_from(_WITH_EFFECT)
    .where(holds.c.name == bindparam("wanted"), holds.c.at == UNSETTLED)
    .where(effects.c.claimed_at > bindparam("after"), effects.c.alive_until > bindparam("now"))
)
_BETWEEN = select(holds.c.amount).where(
    holds.c.name == bindparam("wanted"), holds.c.at > bindparam("after"), holds.c.at <= bindparam("until")
)
_TOTALS = select(limit_totals).where(limit_totals.c.scope.in_(bindparam("scopes", expanding=True)))
_SET_TOTAL = limit_totals.update().where(limit_totals.c.scope == bindparam("wanted"))
_OF_WRITE = holds.c.effect_key == bindparam("write")
_NAMES = select(holds.c.name).where(_OF_WRITE)
_SETTLE = holds.update().where(_OF_WRITE, holds.c.at == UNSETTLED).returning(holds.c.name)
_REMOVE = holds.delete().where(_OF_WRITE).returning(holds.c.name, holds.c.amount, holds.c.at)


def wanted_by(operation: Operation) -> Holds:
    key = {operation.key.name: ""} if operation.key else {}
    return key | {charge.scope: str(charge.amount) for charge in operation.charges}


def names_held_by(connection: Connection, effect_key: str) -> list[str]:
    return list(connection.execute(_NAMES, {"write": effect_key}).scalars())


def holder(connection: Connection, name: str, now: float) -> KeyHolder | None:
    row = connection.execute(_HOLDER, {"wanted": name}).first()
    if row is None:
        return None
    if row.at < UNSETTLED:
        return KeyHolder("happened", row.at, row.effect_key, row.run_id, row.call_id)
    is_running = (row.alive_until or 0) > now
    return KeyHolder("running" if is_running else "in_doubt", 0, row.effect_key, row.run_id, row.call_id)


def usage(connection: Connection, operation: Operation) -> Usage:
    now, charges = clock(connection), {charge.scope: charge for charge in operation.charges}
    used, just_claimed = {}, {}
    for row in connection.execute(_TOTALS, {"scopes": list(charges)}).all() if charges else ():
        charge = charges[row.scope]
        used[row.scope] = total_since(connection, row, _window_start(charge, now))
        if total([used[row.scope], charge.amount]) > charge.most:
            recent = {"wanted": row.scope, "after": now - _JUST_CLAIMED_SECONDS, "now": now}
            just_claimed[row.scope] = total(map(Decimal, connection.execute(_JUST_CLAIMED, recent).scalars()))
    return Usage(now, holder(connection, operation.key.name, now) if operation.key else None, used, just_claimed)


def total_since(connection: Connection, row: Any, start: float) -> Decimal:
    """Reads only the holds that have crossed the window's edge since the running total was stored."""
    if start == row.since:
        return Decimal(row.total)
    span = {"wanted": row.scope, "after": min(start, row.since), "until": max(start, row.since)}
    crossed = list(map(Decimal, connection.execute(_BETWEEN, span).scalars()))
    return total([Decimal(row.total)], minus=crossed) if start > row.since else total([Decimal(row.total), *crossed])


def take(connection: Connection, operation: Operation, approved: list[str], write: Mapping[str, str]) -> bool:
    """Reserves the holds.

    Returns False if there is an obstacle that is not `approved`. The caller must have locked the names.
    """
    found = usage(connection, operation)
    if not all(each.approval and each.reason in approved for each in obstacles(operation, found)):
        return False
    rows = [{**write, "name": name, "amount": amount, "at": UNSETTLED} for name, amount in wanted_by(operation).items()]
    connection.execute(holds.insert(), rows)
    for charge in operation.charges:
        running = {
            "since": _window_start(charge, found.now),
            "total": str(total([found.used.get(charge.scope, Decimal(0)), charge.amount])),
            "per": charge.per,
            "most": str(charge.most),
            "within": charge.within or 0,
        }
        if charge.scope in found.used:
            connection.execute(_SET_TOTAL, {"wanted": charge.scope, **running})
        else:
            scope = {"scope": charge.scope, "name": charge.name, "tenant": write["tenant"]}
            insert_new(connection, limit_totals, scope | running)
    return True


def keep(connection: Connection, held: Holds, write: Mapping[str, str]) -> None:
    """Settles the holds of a write that happened.

    If they were released because it seemed not to have, it takes them again.
    """
    serialize_on(connection, held)
    now = clock(connection)
    settled = set(connection.execute(_SETTLE, {"write": write["effect_key"], "at": now}).scalars())
    for name in held.keys() - settled:
        if insert_new(connection, holds, {**write, "name": name, "amount": held[name], "at": now}) and held[name]:
            _adjust(connection, name, Decimal(held[name]), now)


def give_back(connection: Connection, effect_key: str) -> None:
    """Releases the holds of a write that did not happen, or was undone."""
    serialize_on(connection, names_held_by(connection, effect_key))
    for name, amount, at in connection.execute(_REMOVE, {"write": effect_key}).all():
        if amount:
            _adjust(connection, name, Decimal(amount).copy_negate(), at)


def backdate(connection: Connection, seconds: float) -> None:
    connection.execute(holds.update().where(holds.c.at < UNSETTLED).values(at=holds.c.at - seconds))
    windowed = limit_totals.update().where(limit_totals.c.since > 0)
    connection.execute(windowed.values(since=limit_totals.c.since - seconds))


def _adjust(connection: Connection, scope: str, change: Decimal, at: float) -> None:
    row = connection.execute(_TOTALS, {"scopes": [scope]}).one()
    if at > row.since:
        connection.execute(_SET_TOTAL, {"wanted": scope, "total": str(total([Decimal(row.total), change]))})


def _window_start(charge: Charge, now: float) -> float:
    return now - charge.within if charge.within else 0
