"""The releases of each agent, the workers that are alive, and which release is the current one."""

import json
from dataclasses import dataclass

from sqlalchemy import Connection, Text, bindparam, select, type_coerce

from surecall.core.releases import Current, Description
from surecall.store.database import clock, insert_new
from surecall.store.statements import Statement
from surecall.store.tables import current_releases, releases, workers
from surecall.store.tenants import EVERY_TENANT

BEAT_SECONDS = 1
LEASE_SECONDS = 10  # without a beat, after which a worker counts as gone

# For the statement that starts a write.
NUMBER = select(current_releases.c.number).where(current_releases.c.agent == bindparam("agent"))
_NUMBER, _RENEW = Statement(NUMBER), Statement(workers.update().where(workers.c.id == bindparam("worker")))
_LIVE = (
    select(
        *(each for each in workers.c if each.name != "absent"),
        releases.c.first_seen,
        type_coerce(workers.c.absent, Text).label("absent"),
    )
    .join_from(workers, releases, releases.c.id == workers.c.release)
    .where(workers.c.seen_at > bindparam("after"))
    .order_by(workers.c.agent, releases.c.first_seen.desc(), workers.c.identity)
)
_ALL_LIVE, _LIVE_OF_AGENT = Statement(_LIVE), Statement(_LIVE.where(workers.c.agent == bindparam("agent")))


@dataclass(frozen=True)
class LiveWorker:
    id: str
    agent: str
    identity: str
    release: str
    seen_at: float
    first_seen: float  # of its release
    absent: list[str]  # the MCP servers that it has not reached


def beat(connection: Connection, id: str, identity: str, description: Description, absent: list[str]) -> None:
    """Says that a worker is alive. The first time, that enters it and its release."""
    now, release = clock(connection), description.release
    if not _RENEW.change(connection, {"worker": id, "seen_at": now}):
        connection.execute(workers.delete().where(workers.c.seen_at < now - 10 * LEASE_SECONDS))
        shared = {"agent": description.agent}
        insert_new(connection, releases, {**shared, "id": release, "first_seen": now, "body": description.plain()})
        worker = {"id": id, "identity": identity, "release": release, "absent": absent, "seen_at": now}
        insert_new(connection, workers, shared | worker)


def leave(connection: Connection, id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == id))


def live(connection: Connection, agent: str | None = None) -> list[LiveWorker]:
    rows = (_LIVE_OF_AGENT if agent else _ALL_LIVE).rows(
        connection, after=clock(connection) - LEASE_SECONDS, agent=agent
    )
    return [LiveWorker(**{**row._asdict(), "absent": json.loads(row.absent)}) for row in rows]


def get(connection: Connection, release: str) -> Description | None:
    body = connection.execute(select(releases.c.body).where(releases.c.id == release)).scalar()
    return Description(**body) if body else None


def current(connection: Connection, agent: str, known: Current | None = None) -> Current | None:
    """If the `known` one still holds, no description is read."""
    if known and _NUMBER.value(connection, agent=agent) == known.number:
        return known
    body = connection.execute(select(current_releases.c.body).where(current_releases.c.agent == agent)).scalar()
    return Current(**body) if body else None


def all_current(connection: Connection) -> list[Current]:
    query = select(current_releases.c.body).order_by(current_releases.c.agent)
    bodies = connection.execute(query, execution_options={EVERY_TENANT: True}).scalars()
    return [Current(**body) for body in bodies]


def relatives(connection: Connection, tool: str) -> list[str]:
    """Its own name, and all that it has had in any agent."""
    return list(dict.fromkeys([tool, *(it for each in all_current(connection) for it in each.lineage.relatives(tool))]))


def stop_starts(connection: Connection) -> None:
    """Waits for the writes that are starting, and keeps others from starting until this transaction has ended."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"LOCK TABLE {current_releases.name} IN ACCESS EXCLUSIVE MODE")


def make_current(connection: Connection, new: Current) -> None:
    agent = new.description.agent
    connection.execute(current_releases.delete().where(current_releases.c.agent == agent))
    connection.execute(current_releases.insert(), {"agent": agent, "number": new.number, "body": new.plain()})
