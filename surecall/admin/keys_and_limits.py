"""What an operator may ask and change about keys and limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, select

from surecall.core.reservations import Holder, Reservation
from surecall.core.write import FreeKey
from surecall.guards.grounding import comparable
from surecall.protocol.errors import SurecallError
from surecall.store import ledger, reservations
from surecall.store.database import clock, insert_new
from surecall.store.tables import freed_keys, limit_totals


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


def _holders(connection: Connection, resource: str) -> Sequence[Holder]:
    wanted = [Reservation(kind="key", resource=resource)]
    return reservations.usage(connection, wanted, "", clock(connection)).holders.get(resource, [])


def look_up_key(connection: Connection, resource: str) -> tuple[Holder | None, list[Freeing]]:
    """`resource` comes from `core.reservations.key_resource`."""
    freed = select(*(freed_keys.c[field] for field in Freeing.__annotations__)).where(freed_keys.c.name == resource)
    freeings = [Freeing(*row) for row in connection.execute(freed.order_by(freed_keys.c.at))]
    return next(iter(_holders(connection, resource)), None), freeings


def free_key(connection: Connection, resource: str, operator: str, reason: str, *, happened: bool = True) -> list[str]:
    """Lets the operation happen again. Returns the calls that held the key."""
    if not reason.strip() or not operator.strip():
        raise SurecallError("freeing a key needs a name and a reason, for the audit")
    holders = _holders(connection, resource)
    for holder in holders:
        step = ledger.apply(connection, holder.write_id, FreeKey(by=operator, reason=reason, happened=happened))
        if not step.is_accepted:
            raise SurecallError("the write that holds it is running now: wait for its end")
        freeing = {"at": clock(connection), "call_id": holder.call_id, "operator": operator, "reason": reason}
        insert_new(connection, freed_keys, {"name": resource, "tenant": step.write.run.tenant, **freeing})
    return [holder.call_id for holder in holders]


def limits_used(
    connection: Connection, name: str | None = None, per: Mapping[str, Any] | None = None, most: int = 200
) -> list[LimitTotal]:
    """The totals above zero, of one limit or of all, narrowed to the given values of `per`."""
    query = select(limit_totals).where(limit_totals.c.name != "")  # those of dry runs have none
    query = query.order_by(limit_totals.c.name, limit_totals.c.tenant, limit_totals.c.scope)
    wanted, now, found = set(map(comparable, (per or {}).values())), clock(connection), list[LimitTotal]()
    for row in connection.execute(query.where(limit_totals.c.name == name) if name else query).all():
        if len(found) < most and wanted <= set(map(comparable, row.per.values())):
            used = reservations.total_since(connection, row, now - row.within if row.within else 0)
            found += [LimitTotal(row.name, row.tenant, row.per, used, Decimal(row.most), row.within or None)] * (
                used > 0
            )
    return found
