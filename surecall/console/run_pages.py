"""One run: what it did, whether that verifies, and its timeline."""

import asyncio
import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import ValidationError
from sqlalchemy import Connection
from temporalio.service import RPCError

from surecall._utils.text import fold
from surecall.admin.verification import Finding, verify
from surecall.console.access import SignedIn, Visit, readable_run
from surecall.console.rendering import redirect, render
from surecall.console.site import Site
from surecall.protocol.errors import UnreadablePayload
from surecall.protocol.payloads import Usage
from surecall.protocol.runs import SESSION_TITLE
from surecall.store import audit, batches, executions, inbox, runs, timeline
from surecall.store.audit import Record
from surecall.store.call_records import NO_FAILURE, CallRecords, did_not_succeed
from surecall.store.indexing import readable_requests
from surecall.store.runs import StoredRun
from surecall.store.search import WriteCount, count_writes
from surecall.store.timeline import Step, Undoing, ending, kind_of_run, undoing
from surecall.web.errors import NOT_FOUND

NO_SUCH_PAGE = "This run has no such page."
NO_CODEC = "This console cannot read the seal. It needs the workers' SURECALL_CODEC."

_STEPS_A_PAGE = 100
_TEMPORAL_SECONDS = 5

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class Reading:
    """What the store holds of a run. For the run at the top, `calls` are those of its child agents too."""

    kind: str
    family: dict[str, StoredRun]
    steps: list[Step]
    calls: list[CallRecords]
    answers: dict[str, Record | None]  # the last one of each member
    undoing: Undoing | None
    said: dict[str, str]
    assistants_lines: dict[str, str]  # of the history that the run was given
    waiting: dict[str, str]  # the kind of wait, by call id
    usage: Usage
    is_dry_run: bool
    began: float
    ended: float | None

    @property
    def title(self) -> str:
        """The first message, with the secrets of the whole family masked. A direct call has its tool's name."""
        untitled = SESSION_TITLE if self.kind == "session" else next((call.tool for call in self.calls), "")
        asked = (step for step in self.steps if isinstance(step, Record) and step.kind == "message")
        return next((self.said.get(str(step.data.get("message_id")), "") for step in asked), untitled)

    @property
    def writes(self) -> list[CallRecords]:
        return [call for call in self.calls if call.is_write]

    @property
    def failed_writes(self) -> list[WriteCount]:
        return [each for each in count_writes(self.writes) if did_not_succeed(each.outcome)]

    @property
    def other_failures(self) -> list[CallRecords]:
        return [call for call in self.calls if not call.is_write and call.outcome not in NO_FAILURE]


@router.get("/runs/{name:path}")
async def run_page(
    visit: SignedIn, name: str, page: Annotated[int, Query(ge=1)] = 1, call: str = "", tool: str = "", outcome: str = ""
) -> Response:
    """By run id or workflow id. `call` picks the page that has it, and `tool` and `outcome` list the calls that fit."""
    run = await readable(visit, name)
    if not visit.request.query_params and await visit.store.read(batches.get, run.id) is not None:
        return redirect(f"/batches/{run.id}")
    story = await visit.store.read(_reading, run)
    places = (place for place, step in enumerate(story.steps) if call in _anchors(step))
    page, pages = next((place // _STEPS_A_PAGE + 1 for place in places), page), _page_count(story.steps)
    if page > pages:
        return render(visit.request, "refusal.html", 404, message=NO_SUCH_PAGE, back=f"/runs/{run.id}")
    state, (findings, no_codec) = await asyncio.gather(status_of(visit.site, run), verified(visit, run))
    is_wanted = (
        each for each in story.calls if fold(tool) in ("", fold(each.tool)) and fold(outcome) in ("", each.known)
    )
    matches = list(is_wanted) if tool or outcome else []
    return render(
        visit.request,
        "run.html",
        run=run,
        story=story,
        state=state,
        steps=story.steps[(page - 1) * _STEPS_A_PAGE : page * _STEPS_A_PAGE],
        page=page,
        pages=pages,
        matches=matches,
        findings=findings,
        finding=next(each for each in findings if each.run_id == run.id),
        no_codec=no_codec and NO_CODEC,
        link=visit.site.temporal_link(run.execution[0]),
    )


async def readable(visit: Visit, name: str) -> StoredRun:
    if (run := await visit.store.read(readable_run, visit.person, name)) is None:
        raise HTTPException(404, NOT_FOUND)
    return run


async def status_of(site: Site, run: StoredRun) -> str:
    """A run that was terminated could not record its end. A page is most wanted when Temporal is down."""
    try:
        async with asyncio.timeout(_TEMPORAL_SECONDS):
            is_gone = run.status == "open" and not await executions.is_open(site.temporal, run)
    except (RPCError, TimeoutError):
        is_gone = False
    return "gone" if is_gone else run.status


async def verified(visit: Visit, run: StoredRun) -> tuple[list[Finding], bool]:
    """As `surecall audit --verify`, and whether the seals were out of reach for want of a codec."""
    try:
        async with asyncio.timeout(2 * _TEMPORAL_SECONDS):
            return await verify(visit.site.temporal, visit.store, run), False
    except (RPCError, TimeoutError, UnreadablePayload) as error:
        return await verify(None, visit.store, run), isinstance(error, UnreadablePayload)


def _reading(connection: Connection, run: StoredRun) -> Reading:
    family = runs.family(connection, run.root_id) or [run]
    records = {member.id: audit.records(connection, member.id) for member in family}
    whole, members = timeline.story(records), list(records) if run.id == run.root_id else [run.id]
    own, calls = records[run.id], [call for call in whole.calls if call.run_id in members]
    end = ending(own)
    return Reading(
        kind=kind_of_run(own),
        family={member.id: member for member in family},
        steps=whole.steps[run.id],
        calls=calls,
        answers={id: whole.answer(id) for id in records},
        undoing=undoing(own, calls),
        said=readable_requests(connection, run.root_id),
        assistants_lines=readable_requests(connection, run.root_id, "assistant"),
        waiting={call.call_id: call.kind for id in members for call in inbox.of_run(connection, id)},
        usage=_usage(end, [record for id in members for record in records[id]]),
        is_dry_run=timeline.is_dry_run(own),
        began=own[0].at if own else 0,
        ended=end.at if end else None,
    )


def _usage(end: Record | None, records: Sequence[Record]) -> Usage:
    """Until the run's end gives the total, the sum of its replies."""
    parts = [end.data.get("usage")] if end else [each.data for each in records if each.kind == "replied"]
    total = Usage()
    for part in parts:
        with contextlib.suppress(ValidationError):  # it was tampered with
            total.add(Usage.model_validate(part))
    return total


def _anchors(step: Step) -> list[str]:
    if isinstance(step, Record):
        return [f"record-{step.seq}"]
    return [step.call_id, *(f"record-{record.seq}" for record in step.records)]


def _page_count(steps: Sequence[Step]) -> int:
    return max(1, math.ceil(len(steps) / _STEPS_A_PAGE))
