"""Deleting ended runs. The store cannot know of a reset or a termination, so Temporal has the last word."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sqlalchemy import ColumnElement, Connection, select
from temporalio.client import Client, WorkflowExecutionDescription

from surecall.core.write import Prune
from surecall.store import audit, ledger, runs, tables
from surecall.store.database import insert_new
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


@dataclass(frozen=True)
class Pruner:
    """Deletes each run with its child agents' runs, in one transaction."""

    temporal: Client
    store: TenantStore
    dry_run: bool = False
    unknown_too: bool = False

    async def older_than(self, age: timedelta) -> AsyncIterator[Examined]:
        ended_before = time.time() - age.total_seconds()
        which = tables.runs.c.started_at < ended_before, tables.runs.c.ended_at < ended_before
        after = ""
        while page := await self.store.read(_top_level_runs, after, *which):
            for examined in await asyncio.gather(*(self.examine(run, ended_before) for run in page)):
                transact = self.store.read if self.dry_run else self.store.write
                is_kept = examined.finding == "pruned" and not await transact(
                    delete_run, examined.run.id, dry_run=self.dry_run
                )
                yield Examined(examined.run, "in_doubt") if is_kept else examined
            after = page[-1].id

    async def examine(self, run: StoredRun, ended_before: float) -> Examined:
        found: list[WorkflowExecutionDescription | None] = []
        for member in await self.store.read(runs.family, run.id):
            found.append(await last_execution(self.temporal, *member.execution))
            if found[-1] is None and member.status == "open" and not self.unknown_too:
                return Examined(run, "unknown")
        found += [await describe(self.temporal, name) for name in await self.store.read(_undo_workflow_ids, run)]
        known = [each for each in found if each]
        is_recent = any(each.close_time and each.close_time.timestamp() >= ended_before for each in known)
        finding: Finding = "open" if any(map(is_running, known)) else "recent" if is_recent else "pruned"
        return Examined(run, finding)


def delete_run(connection: Connection, root_id: str, *, dry_run: bool = False) -> bool:
    """Returns False, and deletes nothing, if one of its writes is not settled."""
    if (found := ledger.settled_writes(connection, root_id, lock=not dry_run)) is None or dry_run:
        return found is not None
    for write in found:
        ledger.apply(connection, write.id, Prune(arguments=ledger.whole_arguments(connection, write)))
    for run in runs.family(connection, root_id):
        insert_new(connection, tables.pruned_runs, {"id": run.id, "agent": run.agent, "tenant": run.tenant})
    runs.delete_family(connection, root_id)
    return True


def _top_level_runs(connection: Connection, after: str, *which: ColumnElement[bool]) -> list[StoredRun]:
    stored = tables.runs.c
    query = select(*runs.COLUMNS).where(stored.id == stored.root_id, stored.id > after, *which)
    return [StoredRun(*row) for row in connection.execute(query.order_by(stored.id).limit(_PAGE))]


def _undo_workflow_ids(connection: Connection, run: StoredRun) -> set[str]:
    """The workflow ids that the client gives an undo, and any other that has begun one."""
    starts = (each.data for each in audit.records(connection, run.id) if each.kind == "started")
    begun = {start["workflow_id"] for start in starts if start["type"] == "undo"}
    return {f"undo-{run.workflow_id}", f"undo-{run.id}", *begun}
