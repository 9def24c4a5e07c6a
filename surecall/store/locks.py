"""Locks that let only one write at a time work on a thing, from its last check until it is settled."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from surecall.store.database import clock, serialize_on
from surecall.store.tables import effects, locks


def take(connection: Connection, names: Sequence[str], write: dict[str, str], seconds: float) -> bool:
    """Takes all the locks or none, so nobody waits while holding one.

    Unless the write is claimed, they expire after `seconds`.
    """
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
    """Returns the ledger keys of the writes that hold these locks, but that no worker is running."""
    holders = select(effects.c.key).join(locks, effects.c.key == locks.c.effect_key).where(locks.c.name.in_(names))
    lapsed = (effects.c.state == "claimed", effects.c.alive_until <= clock(connection))
    return list(connection.execute(holders.where(*lapsed).distinct()).scalars())


def confirm(connection: Connection, effect_key: str, token: str, count: int) -> bool:
    """Checks, at the claim, that no other write has had one of the locks since the checks began."""
    kept = locks.update().where(locks.c.effect_key == effect_key, locks.c.token == token).values(until=0)
    return connection.execute(kept).rowcount == count


def abandon(connection: Connection, effect_key: str, token: str) -> None:
    """Releases the locks of an attempt that made no claim. They stay if another attempt at the write has made one."""
    own = (locks.c.effect_key == effect_key, locks.c.token == token)
    claimed = select(effects.c.key).where(effects.c.key == effect_key, effects.c.state.in_(["claimed", "abandoned"]))
    connection.execute(locks.update().where(*own).values(until=0))
    connection.execute(locks.delete().where(*own, ~claimed.exists()))


def release(connection: Connection, effect_key: str) -> None:
    connection.execute(locks.delete().where(locks.c.effect_key == effect_key))
