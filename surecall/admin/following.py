"""Following a run through the store, which costs its history nothing."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle

from surecall.store import audit, runs, stream_chunks
from surecall.store.tenants import TenantStore

_POLL_SECONDS = 0.1
_ASK_TEMPORAL_SECONDS = 1
_PAGE = 500


@dataclass(frozen=True)
class Event:
    """An audit record, or with the kind `text` a piece of a reply. A new `attempt` in its data starts the text anew."""

    kind: str
    at: float
    run_id: str
    call_id: str
    tool: str
    data: dict[str, Any]


class _Cursor:
    def __init__(self, run_id: str, resumed_as: str) -> None:
        self._run_id, self._resumed_as = run_id, resumed_as
        self._seen: dict[str, int] = {}
        self._streamed = 0.0

    def new_events(self, connection: Connection) -> list[Event]:
        """Of the run and of the agents that work for it."""
        if self._resumed_as and (resumed := runs.find(connection, self._resumed_as)):  # it stays that run in the store
            self._run_id, self._resumed_as = resumed.id, ""
        members = [run.id for run in runs.family(connection, self._run_id)] or [self._run_id]
        pages = {member: audit.records(connection, member, self._seen.get(member, 0), _PAGE) for member in members}
        pieces = stream_chunks.since(connection, self._run_id, self._streamed)
        events = [Event("text", it.at, self._run_id, "", "", {"text": it.text, "attempt": it.attempt}) for it in pieces]
        for member, page in pages.items():
            events += [Event(each.kind, each.at, member, each.call_id, each.tool, each.data) for each in page]
            self._seen[member] = page[-1].seq if page else self._seen.get(member, 0)
        self._streamed = pieces[-1].at if pieces else self._streamed
        return sorted(events, key=lambda event: event.at)


async def _first_run(handle: WorkflowHandle[Any, Any], run_id: str) -> str:
    """The earlier run whose result the workflow gave, if it did."""
    try:
        report = await handle.result()
    except WorkflowFailureError as error:
        report = next(iter(getattr(error.cause, "details", ())), {})
    return first if (first := str(report.get("run_id", ""))) != run_id else ""


async def follow(handle: WorkflowHandle[Any, Any], database_url: str | None) -> AsyncIterator[Event]:
    described = await handle.describe()
    run_id = described.raw_info.first_run_id or described.run_id
    cursor = _Cursor(run_id, described.id if described.workflow_type == "ResumeRun" else "")
    asked, is_open = time.monotonic(), described.status == WorkflowExecutionStatus.RUNNING
    has_events = False
    async with TenantStore.open(None, database_url) as store:  # it reads only the run that the handle names
        while True:
            events = await store.read(cursor.new_events)
            has_events |= bool(events)
            for event in events:
                yield event
            if events and not any(event.kind == "ended" for event in events):
                continue
            if not is_open and not events and (has_events or not (run_id := await _first_run(handle, run_id))):
                return
            if not is_open and not events:
                cursor = _Cursor(run_id, "")
            await asyncio.sleep(_POLL_SECONDS)
            if events or time.monotonic() - asked > _ASK_TEMPORAL_SECONDS:
                asked, is_open = time.monotonic(), (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
