"""The pages that come from the search index: the list of runs, a person's decisions, and the tools' figures."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from surecall._utils.text import clip, fold
from surecall.console.access import SignedIn, Visit
from surecall.console.forms import zone_named
from surecall.console.language import language_of
from surecall.console.rendering import render
from surecall.console.run_pages import status_of
from surecall.releases.sentences import Sentences
from surecall.store import audit, inbox, indexing, releases, runs, search, tool_stats
from surecall.store.call_records import CallRecords, Vote, did_not_succeed
from surecall.store.inbox import PAGE, Text
from surecall.store.readers import is_auditor
from surecall.store.runs import StoredRun
from surecall.store.timeline import calls_in, is_dry_run
from surecall.web.errors import problems

AUDITORS_ONLY = "This page needs the role auditor or admin."

Before = Annotated[int | None, Field(gt=0, lt=2**62, description="The field next of the page before.")]

_INDEXING_SECONDS = 1

router, api = APIRouter(include_in_schema=False), APIRouter()


class Search(search.Filters):
    zone: Text = Field(default="", description="Of since and until, such as Asia/Shanghai. UTC by default.")
    before: Before = None


class FailedWrite(BaseModel):
    tool: str
    outcome: str


class ListedRun(BaseModel):
    id: str = Field(description="The workflow id.")
    run_id: str
    agent: str
    user: str
    tenant: str
    status: str = Field(description="open, completed, limit_reached, cancelled or failed; gone if it was terminated.")
    started_at: datetime
    request: str
    writes: list[search.WriteCount] = Field(description="Without those that a later write made good.")
    failed_writes: list[FailedWrite] = Field(description="Those of them that did not happen, or may not have.")
    dry_run: bool
    is_damaged: bool = Field(description="Some of what is stored of it cannot be read.")


class RunList(BaseModel):
    runs: list[ListedRun]
    next: int | None
    not_indexed: int = Field(description="At least this many runs are still being indexed, and were not searched.")


@dataclass(frozen=True)
class Decided:
    run: StoredRun
    call: CallRecords
    vote: Vote


@router.get("/runs")
async def runs_page(visit: SignedIn, wanted: Annotated[Search, Query()]) -> Response:
    return render(visit.request, "runs.html", found=await list_runs(visit, wanted), wanted=wanted, choices=search)


@api.get("/api/runs", responses=problems(401, 422), operation_id="listRuns")
async def list_runs(visit: SignedIn, wanted: Annotated[Search, Query()]) -> RunList:
    """The runs that this person may read and that meet every filter, newest first, 25 to a page."""

    def listed(connection: Connection) -> Iterator[ListedRun]:
        ids, titles = [run.id for run in found.runs], indexing.readable_titles(connection, found.runs)
        writes, openings = search.writes(connection, ids), audit.openings(connection, ids)
        for run, title, status in zip(found.runs, titles, statuses, strict=True):
            failed = (each for each in writes[run.id] if did_not_succeed(each.outcome))
            is_unreadable = any(record.kind == "unreadable" for record in openings[run.id])
            yield ListedRun(
                **{name: getattr(run, name) for name in ("agent", "user", "tenant")},
                id=run.workflow_id,
                run_id=run.id,
                status=status,
                started_at=datetime.fromtimestamp(audit.sound_time(run.started_at), UTC),
                request=clip(title or "", 2000),
                writes=writes[run.id],
                failed_writes=[FailedWrite(tool=each.tool, outcome=each.outcome) for each in failed],
                dry_run=is_dry_run(openings[run.id]),
                is_damaged=is_unreadable or title is None or run.roles is None,
            )

    found, not_indexed = await _find(visit, wanted)
    statuses = await asyncio.gather(*(status_of(visit.site, run) for run in found.runs))
    return RunList(runs=await visit.store.read(lambda it: list(listed(it))), next=found.next, not_indexed=not_indexed)


@router.get("/decided")
async def decided_page(visit: SignedIn, before: Before = None) -> Response:
    def decisions(connection: Connection) -> list[Decided]:
        made = [
            Decided(member, call, vote)
            for root in found.runs
            for member in runs.family(connection, root.id)
            for call in calls_in(audit.records(connection, member.id))
            for vote in call.votes
            if fold(vote.by) == fold(visit.person.name)
        ]
        return sorted(made, key=lambda each: -each.vote.record.at)

    found, not_indexed = await _find(visit, Search(approver=visit.person.name, before=before))
    made = await visit.store.read(decisions)
    return render(visit.request, "decided.html", decisions=made, next=found.next, not_indexed=not_indexed)


@router.get("/tools")
async def tools_page(visit: SignedIn, days: Literal["1", "7", "30"] = "7") -> Response:
    if not is_auditor(visit.person):
        raise HTTPException(403, AUDITORS_ONLY)
    not_indexed = await indexing.catch_up(visit.store, _INDEXING_SECONDS)
    now = time.time()
    period = {"since": now - int(days) * 86400, "until": now}
    tools = await visit.store.read(tool_stats.since, *period.values())
    current = [each.description for each in await visit.store.read_shared(releases.all_current)]
    if visit.store.tenant:  # it may not know of the agents of other tenants
        used = await visit.store.read(runs.recent_agents)
        current = [each for each in current if each.agent in used]
    agents = list(map(Sentences("zh" if language_of(visit.request) == "zh" else "en").agent, current))
    return render(
        visit.request, "tools.html", tools=tools, days=days, period=period, not_indexed=not_indexed, agents=agents
    )


@router.get("/tools/calls")
async def calls_page(visit: SignedIn, wanted: Annotated[tool_stats.Counted, Query()]) -> Response:
    """The calls behind one figure of the tools' page."""

    def read(connection: Connection) -> tuple[int, list[tuple[str, CallRecords | None]]]:
        count, found = tool_stats.calls_behind(connection, wanted, PAGE)
        return count, [(run_id, inbox.records_of_call(connection, run_id, call_id)) for run_id, call_id in found]

    if not is_auditor(visit.person):
        raise HTTPException(403, AUDITORS_ONLY)
    count, calls = await visit.store.read(read)
    values = {"wanted": wanted, "count": count, "calls": calls, "page": wanted.page, "pages": math.ceil(count / PAGE)}
    return render(visit.request, "tool_calls.html", 200, **values)


async def _find(visit: Visit, wanted: Search) -> tuple[search.Found, int]:
    not_indexed = await indexing.catch_up(visit.store, _INDEXING_SECONDS)
    found = await visit.store.read(search.find, wanted, zone_named(wanted.zone), PAGE, wanted.before, visit.person)
    return found, not_indexed
