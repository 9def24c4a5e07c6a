"""Locks that keep writes on one thing apart, from their last check until they are settled."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from surecall.store.database import clock, serialize_on
from surecall.store.tables import effects, locks


def take(connection: Connection, names: Sequence[str], write: dict[str, str], seconds: float) -> bool:
    """All or none, so nobody waits while holding one. Without a claim, they lapse after `seconds`."""
    serialize_on(connection, names)
    now = clock(connection)
    is_held = (
        (locks.c.until > now)
        | (effects.c.state == "claimed")
        | (effects.c.alive_until > now) & (effects.c.state == "abandoned")
    )
    others = select(locks.c.name).outerjoin(effects, effects.c.key == locks.c.effect_key)
    others = others.where(locks.c.name.in_(names), locks.c.effect_key != write["effect_key"], is_held)
    if connection.execute(others.limit(1)).first():
        return False
    connection.execute(locks.delete().where(locks.c.name.in_(names)))
    connection.execute(locks.insert(), [{**write, "name": name, "until": now + seconds} for name in names])
    return True


def in_doubt(connection: Connection, names: Sequence[str]) -> list[str]:
    """The ledger keys of the holders that no worker is running."""
    holders = select(effects.c.key).join(locks, effects.c.key == locks.c.effect_key).where(locks.c.name.in_(names))
    lapsed = (effects.c.state == "claimed", effects.c.alive_until <= clock(connection))
    return list(connection.execute(holders.where(*lapsed).distinct()).scalars())


def confirm(connection: Connection, effect_key: str, token: str, count: int) -> bool:
    """At the claim: whether no other write has had one of the locks since the checks began."""
    kept = locks.update().where(locks.c.effect_key == effect_key, locks.c.token == token).values(until=0)
    return connection.execute(kept).rowcount == count


def abandon(connection: Connection, effect_key: str, token: str) -> None:
    """An attempt ends without a claim. The locks stay if another attempt at the write has one."""
    own = (locks.c.effect_key == effect_key, locks.c.token == token)
    claimed = select(effects.c.key).where(effects.c.key == effect_key, effects.c.state.in_(["claimed", "abandoned"]))
    connection.execute(locks.update().where(*own).values(until=0))
    connection.execute(locks.delete().where(*own, ~claimed.exists()))


def release(connection: Connection, effect_key: str) -> None:
    connection.execute(locks.delete().where(locks.c.effect_key == effect_key))
