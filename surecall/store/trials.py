"""Writes that are only tried. They count against the real ones and those of their scope."""

from collections.abc import Sequence

from sqlalchemy import Connection

from surecall._utils.text import digest
from surecall.core.reservations import Reservation, Usage
from surecall.core.write import Cover, Succeeded, Write
from surecall.guards.amounts import total
from surecall.protocol.calls import CallResult
from surecall.store import ledger, reservations


def scoped(wanted: Sequence[Reservation], scope: str) -> list[Reservation]:
    """With no scope, they are the real ones. A lock is left out, since nothing runs."""
    if not scope:
        return list(wanted)
    kept = (each for each in wanted if each.kind != "lock")
    return [each.model_copy(update={"resource": digest(scope, each.resource), "name": "", "per": {}}) for each in kept]


def usage(connection: Connection, wanted: Sequence[Reservation], scope: str, write_id: str, now: float) -> Usage:
    real = reservations.usage(connection, wanted, write_id, now)
    if not scope:
        return real
    tried = reservations.usage(connection, scoped(wanted, scope), write_id, now)
    holders, totals = dict(real.holders), dict(real.totals)
    for name in (each.resource for each in wanted):
        found = [*holders.get(name, ()), *tried.holders.get(digest(scope, name), ())]
        holders[name] = sorted(found, key=lambda each: -each.at)
        totals[name] = total(filter(None, [totals.get(name), tried.totals.get(digest(scope, name))]))
    return Usage(holders, totals)


def enter(connection: Connection, write: Write, wanted: list[Reservation], result: CallResult, now: float) -> None:
    """As if it had happened."""
    ledger.apply(connection, write, Succeeded(result=result), now)
    ledger.apply(connection, write.id, Cover(reservations=wanted), now)
