"""Deleting ended runs. The store cannot know of a reset or a termination, so Temporal has the last word."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sqlalchemy import ColumnElement, Connection, select
from temporalio.client import Client, WorkflowExecutionDescription

from surecall._utils.text import fold
from surecall.store import audit, ledger, runs, tables
from surecall.store.executions import describe, is_running, last_execution
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore

Finding = Literal[
    "pruned",
    "in_doubt",  # it has a write that is not settled
    "open",
    "recent",
    "unknown",  # open by the store, and not in Temporal: terminated long ago, or alive in another namespace
]
_PAGE = 25  # runs that are asked about at once


@dataclass(frozen=True)
class Examined:
    run: StoredRun
    finding: Finding
    histories: list[str]  # the workflow ids that Temporal still holds: the run's, its child agents' and its undos'


@dataclass(frozen=True)
class Pruner:
    """Deletes each run with its child agents' runs, in one transaction."""

    temporal: Client
    store: TenantStore
    dry_run: bool = False
    unknown_too: bool = False

    def older_than(self, age: timedelta) -> AsyncIterator[Examined]:
        moment = time.time() - age.total_seconds()
        return self._delete(moment, tables.runs.c.started_at < moment, tables.runs.c.ended_at < moment)

    async def of_user(self, user: str) -> AsyncIterator[Examined]:
        async for examined in self._delete(math.inf, tables.runs.c.user.in_(await self.store.read(_spellings, user))):
            yield examined

    async def _delete(self, ended_before: float, *which: ColumnElement[bool]) -> AsyncIterator[Examined]:
        after = ""
        while page := await self.store.read(_top_level_runs, after, *which):
            for examined in await asyncio.gather(*(self._examine(run, ended_before) for run in page)):
                transact = self.store.read if self.dry_run else self.store.write
                is_kept = examined.finding == "pruned" and not await transact(
                    delete_run, examined.run.id, dry_run=self.dry_run
                )
                yield Examined(examined.run, "in_doubt", []) if is_kept else examined
            after = page[-1].id

    async def _examine(self, run: StoredRun, ended_before: float) -> Examined:
        found: list[WorkflowExecutionDescription | None] = []
        for member in await self.store.read(runs.family, run.id):
            found.append(await last_execution(self.temporal, *member.execution))
            if found[-1] is None and member.status == "open" and not self.unknown_too:
                return Examined(run, "unknown", [])
        found += [await describe(self.temporal, name) for name in await self.store.read(_undo_workflow_ids, run)]
        known = [each for each in found if each]
        is_recent = any(each.close_time and each.close_time.timestamp() >= ended_before for each in known)
        finding: Finding = "open" if any(map(is_running, known)) else "recent" if is_recent else "pruned"
        before_resume = await describe(self.temporal, run.workflow_id) if run.resumed_as else None
        return Examined(run, finding, [each.id for each in (before_resume, *known) if each])


def delete_run(connection: Connection, root_id: str, *, dry_run: bool = False) -> bool:
    """Returns False, and deletes nothing, if one of its writes is not settled."""
    if (is_settled := ledger.prune(connection, root_id, dry_run=dry_run)) and not dry_run:
        runs.delete_family(connection, root_id)
    return is_settled


def _top_level_runs(connection: Connection, after: str, *which: ColumnElement[bool]) -> list[StoredRun]:
    stored = tables.runs.c
    query = select(*runs.COLUMNS).where(stored.id == stored.root_id, stored.id > after, *which)
    return [StoredRun(*row) for row in connection.execute(query.order_by(stored.id).limit(_PAGE))]


def _spellings(connection: Connection, user: str) -> list[str]:
    """Names that differ only in letter case or width are one person, as they are in the console."""
    return [
        name for name in connection.execute(select(tables.runs.c.user).distinct()).scalars() if fold(name) == fold(user)
    ]


def _undo_workflow_ids(connection: Connection, run: StoredRun) -> set[str]:
    """The workflow ids that the client gives an undo, and any other that has begun one."""
    starts = (each.data for each in audit.records(connection, run.id) if each.kind == "started")
    begun = {start["workflow_id"] for start in starts if start["type"] == "undo"}
    return {f"undo-{run.workflow_id}", f"undo-{run.id}", *begun}
