"""The list of runs."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Dialect, Text, TypeDecorator, bindparam, false, select, type_coerce

from surecall._utils.text import clip, digest, structured
from surecall.guards.secrets import scrub
from surecall.protocol.runs import RunRef
from surecall.store import deferrals, journal, tables
from surecall.store.database import insert_new
from surecall.store.journal import RunNotFound
from surecall.store.statements import Statement
from surecall.store.tables import runs

_UPDATE = Statement(runs.update().where(runs.c.id == bindparam("run")))
_SALT = Statement(select(runs.c.salt).where(runs.c.id == bindparam("run")))
_REQUEST_CHARS = 2000


@dataclass(frozen=True)
class StoredRun:
    id: str
    root_id: str
    workflow_id: str
    agent: str
    user: str
    roles: list[str] | None  # None if they were tampered with, and cannot be read
    request: str
    status: str  # as last recorded: a run that was terminated in Temporal still says open
    started_at: float
    ended_at: float
    tenant: str
    resumed_as: str = ""
    resumed_run: str = ""
    is_undone: bool = False

    @property
    def execution(self) -> tuple[str, str]:
        """The workflow id and the first Temporal run id under which it ran last."""
        return self.resumed_as or self.workflow_id, self.resumed_run or self.id


class _Roles(TypeDecorator[Any]):
    """One damaged row must not keep a whole list from being read."""

    impl = Text
    cache_ok = True

    def process_result_value(self, value: Any, dialect: Dialect) -> list[str] | None:
        return roles if isinstance(roles := structured(str(value)), list) else None


COLUMNS = [
    type_coerce(runs.c.roles, _Roles).label(name) if name == "roles" else runs.c[name]
    for name in StoredRun.__annotations__
]
_OF_WORKFLOW = Statement(
    select(runs.c.id).where(runs.c.workflow_id == bindparam("workflow")).order_by(runs.c.started_at.desc()).limit(1)
)


def start(connection: Connection, run: RunRef, workflow_id: str, agent: str, request: str) -> None:
    row = {
        "id": run.id,
        "root_id": run.root_id,
        "workflow_id": workflow_id,
        "agent": agent,
        "user": run.user,
        "roles": run.roles,
        "tenant": run.tenant,
        "context": run.context,
        "request": clip(request, _REQUEST_CHARS).replace("\0", "␀"),
        "salt": os.urandom(16).hex(),
        "status": "open",
        "started_at": time.time(),
        "ended_at": 0,
        "audit_length": 0,
        "audit_hash": "",
    }
    if insert_new(connection, runs, row):
        _cover(connection, run.id, **{name: row[name] for name in ("started_at", "request", "context")})
    else:  # a reset, or a retry of the workflow
        reopen(connection, run.id)


def _cover(connection: Connection, run_id: str, **columns: Any) -> None:
    journal.cover(connection, run_id, {name: digest(value) for name, value in columns.items()})


def backdate(connection: Connection, run_id: str, started_at: float) -> None:
    _UPDATE.change(connection, {"run": run_id, "started_at": started_at})
    _cover(connection, run_id, started_at=float(started_at))


def end(connection: Connection, run_id: str, status: str, execution: str) -> None:
    _UPDATE.change(connection, {"run": run_id, "status": status, "ended_at": time.time(), "closed_by": execution})


def has_ended_as(connection: Connection, run_id: str, status: str, execution: str) -> bool:
    same = (runs.c.id == run_id, runs.c.status == status, runs.c.closed_by == execution)
    return connection.execute(select(runs.c.id).where(*same)).first() is not None


def reopen(connection: Connection, run_id: str) -> bool:
    """Returns False if it is open already."""
    ended = runs.update().where(runs.c.id == run_id, runs.c.status != "open")
    return connection.execute(ended.values(status="open", ended_at=0)).rowcount == 1


def begin_resume(connection: Connection, run_id: str, after: str, workflow_id: str, execution: str) -> bool:
    """Returns False if an undo has begun, or another resume has already followed the execution `after`."""
    is_next = (runs.c.id == run_id, runs.c.resumed_run.in_([after, execution]), ~runs.c.is_undone)
    resumed = {"status": "open", "ended_at": 0, "resumed_as": workflow_id, "resumed_run": execution}
    return connection.execute(runs.update().where(*is_next).values(resumed)).rowcount == 1


def begin_undo(connection: Connection, run: StoredRun) -> bool:
    """Returns False if the run was resumed after it had been read."""
    unchanged = (runs.c.id == run.id, runs.c.resumed_run == run.resumed_run)
    return connection.execute(runs.update().where(*unchanged).values(is_undone=True)).rowcount == 1


def _is_named(name: str) -> ColumnElement[bool]:
    is_resume = runs.c.resumed_as == name if name else false()
    return (runs.c.workflow_id == name) | (runs.c.id == name.replace("\0", "")) | is_resume


def get(connection: Connection, run_id: str) -> StoredRun:
    row = connection.execute(select(*COLUMNS).where(runs.c.id == run_id)).first()
    if row is None:
        raise RunNotFound(connection, run_id)
    return StoredRun(*row)


def find(connection: Connection, name: str) -> StoredRun | None:
    """By run id, or the latest run of a workflow id."""
    query = select(*COLUMNS).where(_is_named(name))
    row = connection.execute(query.order_by(runs.c.started_at.desc()).limit(1)).first()
    return StoredRun(*row) if row else None


def latest_of_workflow(connection: Connection, workflow_id: str) -> StoredRun | None:
    id = _OF_WORKFLOW.value(connection, workflow=workflow_id)
    return get(connection, id) if id else None


def not_pruned(connection: Connection, ids: Collection[str]) -> set[str]:
    return set(connection.execute(select(runs.c.id).where(runs.c.id.in_(ids))).scalars())


def family(connection: Connection, root_id: str) -> list[StoredRun]:
    """Returns a run and all its child agents' runs."""
    query = select(*COLUMNS).where(runs.c.root_id == root_id).order_by(runs.c.started_at)
    return [StoredRun(*row) for row in connection.execute(query)]


def latest(
    connection: Connection, limit: int, *which: ColumnElement[bool], agent: str | None = None
) -> list[StoredRun]:
    """Top-level runs, newest first."""
    of_agent = [runs.c.agent == agent] if agent else []
    return _newest(connection, limit, runs.c.id == runs.c.root_id, *of_agent, *which)


def unfinished(connection: Connection, limit: int) -> list[StoredRun]:
    return _newest(connection, limit, runs.c.status == "open")


def _newest(connection: Connection, limit: int, *which: ColumnElement[bool]) -> list[StoredRun]:
    query = select(*COLUMNS).where(*which).order_by(runs.c.started_at.desc()).limit(limit)
    return [StoredRun(*row) for row in connection.execute(query)]


def recent_agents(connection: Connection) -> set[str]:
    return set(connection.execute(select(runs.c.agent).order_by(runs.c.started_at.desc()).limit(2000)).scalars())


def agent_to_complete(connection: Connection, reference: str) -> str | None:
    """Picks an agent that probably has a worker: one that waits for the reference, or ran recently.

    Any can take a completion.
    """
    waits = select(runs.c.agent).join(tables.deferrals, tables.deferrals.c.root_id == runs.c.id)
    if agent := connection.execute(waits.where(tables.deferrals.c.reference == reference).limit(1)).scalar():
        return str(agent)
    recent = _newest(connection, 100)
    return next((run.agent for run in sorted(recent, key=lambda run: run.status != "open")), None)


def salt(connection: Connection, run_id: str) -> str:
    found = _SALT.value(connection, run=run_id)
    if found is None:
        raise RunNotFound(connection, run_id)
    return str(found)


def hide_in_request(connection: Connection, run_id: str, secrets: Collection[str]) -> None:
    """Masks secrets in a stored request. They are recognised only once the model passes them to a secret parameter."""
    request = scrub(get(connection, run_id).request, secrets)
    _UPDATE.change(connection, {"run": run_id, "request": request})
    _cover(connection, run_id, request=request)


def delete_words(connection: Connection, root_id: str, spared: Collection[str] = ()) -> None:
    """Deletes what a run has beside its row, its journal and its recipients, but for the `spared` artifacts."""
    deferrals.delete_of_family(connection, root_id)
    members = select(runs.c.id).where(runs.c.root_id == root_id)
    stored = connection.execute(select(tables.artifacts.c.id).where(tables.artifacts.c.run_id.in_(members))).scalars()
    if doomed := [{"doomed": id} for id in stored if id not in spared]:
        connection.execute(tables.artifacts.delete().where(tables.artifacts.c.id == bindparam("doomed")), doomed)
    for table in (tables.entries, tables.pending, tables.drafts, tables.followers, tables.batches, tables.batch_items):
        connection.execute(table.delete().where(table.c.run_id.in_(members)))
    connection.execute(runs.update().where(runs.c.root_id == root_id).values(is_indexed=False))  # waits for an indexer
    for table in (tables.messages, tables.search, tables.calls):
        connection.execute(table.delete().where(table.c.root_id == root_id))


def delete_family(connection: Connection, root_id: str) -> None:
    """Only once its writes are pruned."""
    delete_words(connection, root_id)
    members = select(runs.c.id).where(runs.c.root_id == root_id)
    for table in (tables.journal, tables.recipients):
        connection.execute(table.delete().where(table.c.run_id.in_(members)))
    connection.execute(runs.delete().where(runs.c.root_id == root_id))


def context(connection: Connection, run_id: str) -> dict[str, Any]:
    if (row := connection.execute(select(runs.c.context).where(runs.c.id == run_id)).first()) is None:
        raise RunNotFound(connection, run_id)
    return dict(row.context)


def latest_by_tenant(connection: Connection, name: str) -> dict[str, StoredRun]:
    """Does what `find` does, for each tenant that has used the name."""
    query = select(*COLUMNS).where(_is_named(name))
    return {row.tenant: StoredRun(*row) for row in connection.execute(query.order_by(runs.c.started_at))}
