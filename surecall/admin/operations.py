"""What an operator may ask and change about keys and limits."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, select

from surecall._utils.text import dumps, fold
from surecall.guards.grounding import comparable
from surecall.guards.operations import USER, KeyHolder
from surecall.protocol.errors import SurecallError
from surecall.store import audit, holds, ledger, locks, tables
from surecall.store.database import clock, insert_new, serialize_on
from surecall.store.tables import effects, freed_keys, limit_totals


@dataclass(frozen=True)
class Freeing:
    at: float
    call_id: str
    operator: str
    reason: str


@dataclass(frozen=True)
class LimitTotal:
    name: str
    tenant: str
    per: dict[str, str]
    used: Decimal
    most: Decimal  # as the latest write declared it
    within: float | None


def look_up_key(connection: Connection, name: str) -> tuple[KeyHolder | None, list[Freeing]]:
    """`name` comes from `guards.operations.key_name`."""
    freed = select(*(freed_keys.c[field] for field in Freeing.__annotations__)).where(freed_keys.c.name == name)
    freeings = [Freeing(*row) for row in connection.execute(freed.order_by(freed_keys.c.at))]
    return holds.holder(connection, name, clock(connection)), freeings


def free_key(connection: Connection, name: str, operator: str, reason: str, *, happened: bool = True) -> list[str]:
    """Lets the operation happen again. Returns the calls that held the key."""
    held = select(tables.holds.c.effect_key).where(tables.holds.c.name == name)
    return [_free(connection, key, operator, reason, happened) for key in connection.execute(held).scalars().all()]


def free_call(
    connection: Connection, root_id: str, call_id: str, operator: str, reason: str, *, happened: bool
) -> None:
    """For a write that stays in doubt since its run has gone, and that has a limit or a lock but perhaps no key."""
    write = next((each for each in ledger.of_family(connection, root_id) if each.call.id == call_id), None)
    if write is None or write.holds is None:
        raise SurecallError(f"the run has no write {call_id} that holds a key, a limit or a lock")
    _free(connection, write.key, operator, reason, happened)


def _free(connection: Connection, effect_key: str, operator: str, reason: str, happened: bool) -> str:
    """A write that happened goes on counting towards its limits."""
    if not reason.strip() or not operator.strip():
        raise SurecallError("freeing a key needs a name and a reason, for the audit")
    connection.execute(select(effects.c.key).where(effects.c.key == effect_key).with_for_update())
    if ledger.is_running(connection, effect_key):
        raise SurecallError("the write that holds it is running now: wait for its end")
    serialize_on(connection, holds.names_held_by(connection, effect_key))
    table, now, write = tables.holds, clock(connection), ledger.get(connection, effect_key)
    of_write = table.c.effect_key == effect_key
    call_id = write.call.id if write else ""
    for key in connection.execute(table.delete().where(of_write, table.c.amount == "").returning(*table.c)).all():
        call_id, freeing = key.call_id, {"at": now, "operator": operator, "reason": reason}
        insert_new(connection, freed_keys, {"name": key.name, "call_id": call_id, "tenant": key.tenant, **freeing})
    if happened:
        connection.execute(table.update().where(of_write, table.c.at == holds.UNSETTLED).values(at=now))
    else:
        holds.give_back(connection, effect_key)
    locks.release(connection, effect_key)
    if write:  # its run has not been pruned
        data = dumps({"by": operator, "reason": reason, "happened": happened})
        audit.append(connection, write.run_id, [audit.Event(time.time(), "key_freed", call_id, write.call.tool, data)])
    return call_id


def limits_used(
    connection: Connection, name: str | None = None, per: Mapping[str, Any] | None = None, most: int = 200
) -> list[LimitTotal]:
    """The totals above zero, of one limit or of all, narrowed to the given values of `per`."""
    query = select(limit_totals).order_by(limit_totals.c.name, limit_totals.c.tenant, limit_totals.c.scope)
    wanted, now, found = set(map(comparable, (per or {}).values())), clock(connection), list[LimitTotal]()
    for row in connection.execute(query.where(limit_totals.c.name == name) if name else query).all():
        if len(found) < most and wanted <= set(map(comparable, row.per.values())):
            used = holds.total_since(connection, row, now - row.within if row.within else 0)
            found += [LimitTotal(row.name, row.tenant, row.per, used, Decimal(row.most), row.within or None)] * (
                used > 0
            )
    return found


def forget_user(connection: Connection, user: str) -> None:
    """Their totals go on counting, under a hash alone."""
    for row in connection.execute(select(limit_totals.c.scope, limit_totals.c.per)).all():
        if USER in row.per and fold(row.per[USER]) == fold(user):
            connection.execute(limit_totals.update().where(limit_totals.c.scope == row.scope).values(per={}))
