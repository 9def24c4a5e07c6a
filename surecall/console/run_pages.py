"""The list of runs, one run's timeline, and the tools' statistics."""

import asyncio
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import PlainTextResponse
from sqlalchemy import Connection
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from surecall.console.access import SignedIn, Visit, readable_run
from surecall.console.deciding import NOT_FOUND, PathId
from surecall.console.rendering import render
from surecall.console.site import Site
from surecall.protocol.errors import UnreadablePayload
from surecall.protocol.payloads import Seal
from surecall.store import audit, executions, inbox, runs, tool_stats, transcript
from surecall.store.readers import is_auditor
from surecall.store.runs import StoredRun
from surecall.store.timeline import timeline

AUDITORS_ONLY = "This page needs the role auditor or admin."

_STEPS_A_PAGE = 100
_TEMPORAL_SECONDS = 5

router = APIRouter()


@dataclass(frozen=True)
class _InTemporal:
    answered: bool
    is_open: bool = False
    seal: Seal | None = None
    is_unreadable: bool = False


@router.get("/runs")
async def runs_page(visit: SignedIn, before: float | None = None) -> Response:
    async def row(run: StoredRun) -> tuple[StoredRun, str, str]:
        title = _title(run, await visit.store.read(transcript.requests, run.id))
        return run, title, _status(run, await _ask_temporal(visit.site, run)) if run.status == "open" else run.status

    found = await visit.store.read(inbox.latest_runs, visit.person, before, only_theirs=not is_auditor(visit.person))
    rows = await asyncio.gather(*map(row, found[: inbox.PAGE]))
    return render(visit.request, "runs.html", rows=rows, has_more=len(found) > inbox.PAGE)


@router.get("/runs/{name:path}")
async def run_page(visit: SignedIn, name: str, page: Annotated[int, Query(ge=1)] = 1) -> Response:
    """By run id or workflow id."""
    run = await _readable(visit, name)
    in_temporal = await _ask_temporal(visit.site, run)

    def read(connection: Connection) -> dict[str, Any]:
        steps, said = timeline(audit.records(connection, run.id)), transcript.requests(connection, run.root_id)
        return {
            "steps": steps[(page - 1) * _STEPS_A_PAGE : page * _STEPS_A_PAGE],
            "has_more": len(steps) > page * _STEPS_A_PAGE,
            "state": _status(run, in_temporal),
            "said": said,
            "title": _title(run, said),
            "family": runs.family(connection, run.root_id),
            "waiting": {call.call_id for call in inbox.of_run(connection, run.id)},
            "verification": audit.verify(connection, run.id, in_temporal.seal),
        }

    link = visit.site.temporal_link(run.workflow_id)
    return render(
        visit.request,
        "run.html",
        run=run,
        in_temporal=in_temporal,
        link=link,
        page=page,
        **await visit.store.read(read),
    )


@router.get("/results/{run_id}/{handle}")
async def whole_result(visit: SignedIn, run_id: str, handle: PathId) -> Response:
    run = await _readable(visit, run_id)
    if (found := await visit.store.read(transcript.load_result, run.id, handle)) is None:
        raise HTTPException(404, NOT_FOUND)
    return PlainTextResponse(found[1])


@router.get("/tools")
async def tools_page(visit: SignedIn, days: Literal["1", "7", "30"] = "7") -> Response:
    if not is_auditor(visit.person):
        raise HTTPException(403, AUDITORS_ONLY)
    tools = await visit.store.read(tool_stats.since, time.time() - int(days) * 86400)
    return render(visit.request, "tools.html", tools=tools, days=days)


async def _readable(visit: Visit, name: str) -> StoredRun:
    if (run := await visit.store.read(readable_run, visit.person, name)) is None:
        raise HTTPException(404, NOT_FOUND)
    return run


async def _ask_temporal(site: Site, run: StoredRun) -> _InTemporal:
    """The page is most wanted when something is down, so it does without an answer."""
    try:
        async with asyncio.timeout(_TEMPORAL_SECONDS):
            last = await executions.last_execution(site.temporal, *run.execution)
            if last is None:
                return _InTemporal(True)
            report = await executions.report(site.temporal, last)
            return _InTemporal(True, last.status == WorkflowExecutionStatus.RUNNING, report.seal if report else None)
    except UnreadablePayload:  # only a run that has ended has a result to read
        return _InTemporal(True, is_unreadable=True)
    except (RPCError, TimeoutError):
        return _InTemporal(False)


def _status(run: StoredRun, in_temporal: _InTemporal) -> str:
    """A run that was terminated could not record its end."""
    return "gone" if run.status == "open" and in_temporal.answered and not in_temporal.is_open else run.status


def _title(run: StoredRun, said: dict[str, str]) -> str:
    """The first message, with the secrets of the whole family masked. A run with no model has none."""
    return next(iter(said.values()), run.request)
