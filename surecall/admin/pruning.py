"""Deleting old runs. The store cannot know of a reset or a termination, so Temporal has the last word."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Literal

from sqlalchemy import Connection, select
from temporalio.client import Client, WorkflowExecutionDescription

from surecall.store import runs
from surecall.store.database import Store
from surecall.store.executions import describe, is_running, last_execution
from surecall.store.runs import StoredRun
from surecall.store.tables import audit

Fate = Literal[
    "pruned",
    "open",
    "recent",
    "unknown",  # open by the store, and not in Temporal: terminated long ago, or alive in another namespace
]
_PAGE = 25  # runs that are asked about at once


async def prune(
    temporal: Client, store: Store, age: timedelta, *, dry_run: bool = False, unknown_too: bool = False
) -> AsyncIterator[tuple[StoredRun, Fate]]:
    """Deletes each run that ended more than `age` ago, with its child agents' runs, in one transaction."""
    moment, after = time.time() - age.total_seconds(), ""
    while page := await store.read(runs.started_before, moment, after, _PAGE):
        fates = await asyncio.gather(*(_fate(temporal, store, run, moment, unknown_too) for run in page))
        for run, fate in zip(page, fates, strict=True):
            if fate == "pruned" and not dry_run:
                await store.write(runs.delete_family, run.id)
            yield run, fate
        after = page[-1].id


async def _fate(temporal: Client, store: Store, run: StoredRun, moment: float, unknown_too: bool) -> Fate:
    found: list[WorkflowExecutionDescription | None] = []
    for member in await store.read(runs.family, run.id):
        found.append(await last_execution(temporal, member.workflow_id, member.id))
        if found[-1] is None and member.status == "open" and not unknown_too:
            return "unknown"
    found += [await describe(temporal, name) for name in await store.read(_undo_workflow_ids, run)]
    if any(map(is_running, found)):
        return "open"
    return "recent" if any(it and it.close_time and it.close_time.timestamp() >= moment for it in found) else "pruned"


def _undo_workflow_ids(connection: Connection, run: StoredRun) -> set[str]:
    """The workflow ids that the client gives an undo, and any other that has begun one."""
    query = select(audit.c.data).where(audit.c.run_id == run.id, audit.c.kind == "started")
    starts = map(json.loads, connection.execute(query).scalars())
    begun = {start["workflow_id"] for start in starts if start["type"] == "undo"}
    return {f"undo-{run.workflow_id}", f"undo-{run.id}", *begun}
