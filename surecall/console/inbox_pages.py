"""The inbox, one call's page, and its edit form."""

import asyncio
import dataclasses
import secrets
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, HTTPException, Query, Response
from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Connection
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from surecall._utils import text
from surecall.console import deciding
from surecall.console.access import SignedIn, Visit
from surecall.console.api import Cursor, InboxFilters
from surecall.console.deciding import MOST_AT_ONCE, Choice, PathId, Settled
from surecall.console.editing import CHECK_FIELDS, EditForm
from surecall.console.forms import posted_fields
from surecall.console.rendering import here, own_path, redirect, render
from surecall.protocol.payloads import Waiting
from surecall.protocol.reasons import Reason, invalid_fields
from surecall.store import audit, inbox
from surecall.store.call_records import CallRecords, cause_in
from surecall.store.executions import describe

NOT_EDITABLE = "This call cannot be edited."
ENDED_FIRST = "The run ended before it took the decision in."

Word = Annotated[str, Query(pattern=r"^\w{0,64}$")]

_WAIT_SECONDS = 5  # for the run's answer; after that the page says "queued", and keeps looking

router = APIRouter(include_in_schema=False)


class Chosen(BaseModel):
    """The calls that were ticked, each as its id and the digest that was on the page."""

    call: list[Annotated[str, Field(pattern=r"^\w{1,64}\.\w{1,64}$")]] = Field(default=[], max_length=MOST_AT_ONCE)
    verdict: Literal["approve", "reject"]
    reason: str = Field(default="", max_length=2000)


@dataclass(frozen=True)
class DecisionOutcome:
    """What became of a decision, for the notice at the top of a page."""

    state: str  # counted, queued, refused, not_sent or unknown
    detail: str | Reason = ""  # what follows from one that is counted, or why it is not
    source: str = ""  # the page that tells what has become of one that was queued
    status: int = 200
    since: CallRecords | None = None  # its call, where that has taken another course since the decision counted

    @classmethod
    def of(cls, refusal: HTTPException) -> "DecisionOutcome":
        return cls(deciding.state_of(refusal), deciding.shown(refusal), status=refusal.status_code)


@router.get("/")
async def inbox_page(visit: SignedIn, only: InboxFilters, after: Cursor = "") -> Response:
    page = await deciding.current_inbox(visit, after, only)
    count = await visit.store.read(inbox.count, visit.person, only) if after or page.next else len(page.calls)
    total = f"{inbox.MOST_COUNTED}+" if count > inbox.MOST_COUNTED else count
    return render(visit.request, "inbox.html", page=page, after=after, only=only, total=total)


@router.post("/decisions")
async def decide_several(
    visit: SignedIn, chosen: Annotated[Chosen, Form()], back: str = "/", once: Word = ""
) -> Response:
    async def decide_one(version: str) -> tuple[str, Waiting | None, DecisionOutcome]:
        call, (call_id, _, digest) = None, version.partition(".")
        try:
            call = await visit.store.read(deciding.find_version, visit.person, call_id, digest)
            choice = Choice(verdict=chosen.verdict, digest=digest, reason=chosen.reason)
            return call_id, call, await send_decision(visit, call, choice, once)
        except HTTPException as refusal:
            return call_id, call, DecisionOutcome.of(refusal)

    decided = await asyncio.gather(*map(decide_one, dict.fromkeys(chosen.call)))
    return render(visit.request, "decisions.html", decided=decided, reason=chosen.reason, here=own_path(back))


@router.get("/calls/{call_id}")
async def call_page(visit: SignedIn, call_id: PathId, queued: Word = "", digest: Word = "") -> Response:
    return await _show(visit, call_id, sent=await _look_up(visit, call_id, digest, queued) if queued else None)


@router.post("/calls/{call_id}")
async def decide(
    visit: SignedIn, call_id: PathId, choice: Annotated[Choice, Form()], back: str = "/", once: Word = ""
) -> Response:
    try:
        call = await visit.store.read(deciding.find_version, visit.person, call_id, choice.digest)
        sent = await send_decision(visit, call, choice, once)
    except HTTPException as refusal:
        return await _show(visit, call_id, refusal.status_code, sent=DecisionOutcome.of(refusal), reason=choice.reason)
    return redirect(sent.source) if sent.source else redirect(back, str(sent.detail))


@router.get("/calls/{call_id}/edit")
async def edit_page(visit: SignedIn, call_id: PathId) -> Response:
    try:
        call = await deciding.current_call(visit, call_id)
        form = _form(await visit.store.read(deciding.find_version, visit.person, call_id, call.digest))
    except HTTPException as refusal:
        return await _show(visit, call_id, refusal.status_code, error=refusal.detail)
    return render(visit.request, "edit.html", call=call, form=form)


@router.post("/calls/{call_id}/edit")
async def edit(visit: SignedIn, call_id: PathId, back: str = "/") -> Response:
    """Unless the edit is counted, the form comes back as it was filled in."""
    typed = dict(await posted_fields(visit.request))
    reason = typed.get("reason", "")
    try:
        call = await visit.store.read(deciding.find_version, visit.person, call_id, typed.get("digest", ""))
        form = _form(call)
    except HTTPException as refusal:
        return await _show(visit, call_id, refusal.status_code, sent=DecisionOutcome.of(refusal), reason=reason)
    sent = DecisionOutcome("refused", CHECK_FIELDS, status=422)
    if (arguments := form.read(typed)) is not None:
        try:
            choice = Choice(verdict="approve", digest=call.digest, reason=reason, arguments=arguments)
            sent = await send_decision(visit, call, choice)
        except ValidationError as problem:
            sent = DecisionOutcome("refused", invalid_fields(problem), status=422)
        except HTTPException as refusal:
            sent = DecisionOutcome.of(refusal)
    if sent.state == "counted":  # its author is shown a version that has yet to be approved
        return redirect(f"/calls/{call_id}" if sent.detail == "other_approvers" else back, str(sent.detail))
    if sent.state == "refused":
        sent = dataclasses.replace(sent, detail=form.place(sent.detail))
        await asyncio.to_thread(form.find_other_problems)
    return render(
        visit.request,
        "edit.html",
        sent.status,
        call=call,
        form=form,
        reason=reason,
        sent=sent,
    )


def _form(call: Waiting) -> EditForm:
    if call.kind != "approval" or not call.parameters or (call.batch and isinstance(call.arguments["items"], str)):
        raise HTTPException(409, NOT_EDITABLE)
    return EditForm(call.arguments, call.parameters)


async def send_decision(visit: Visit, call: Waiting, choice: Choice, once: str | None = None) -> DecisionOutcome:
    """`once` names the page that it was made on. Sent again from that page, it is the same decision."""
    person, said = visit.person, [call.call_id, choice.digest, choice.verdict, choice.reason]
    id = secrets.token_hex(8) if once is None else text.digest(once, person.tenant, person.name, said)[:32]
    source = f"/calls/{call.call_id}?queued={id}&digest={call.digest}"
    if once is not None and (first := await visit.store.read(_counted, call, id, source)):
        return first
    try:
        reply = await deciding.decide(visit, call, choice, id=id, wait=_WAIT_SECONDS)
    except HTTPException:
        if first := await visit.store.read(_counted, call, id, source):  # the two were on their way together
            return first
        raise
    if reply.accepted:
        return DecisionOutcome("counted", reply.follows or "counted")
    return DecisionOutcome("queued", source=source, status=202)


def _counted(connection: Connection, call: Waiting, decision_id: str, source: str) -> DecisionOutcome | None:
    """What has become of a decision that was counted. It has a `source` if that is no longer what first followed."""
    records = inbox.records_of_call(connection, call.run_id, call.call_id)
    vote = (
        next((each for each in records.votes if each.record.data.get("id") == decision_id), None) if records else None
    )
    if not (records and vote):
        return None
    if records.has_overtaken(vote):
        return DecisionOutcome("counted", source=source, since=records)
    return DecisionOutcome("counted", vote.follows)


async def _look_up(visit: Visit, call_id: str, digest: str, decision_id: str) -> DecisionOutcome:
    """The outcome of a decision that was queued."""
    call = await visit.store.read(deciding.find_version, visit.person, call_id, digest)
    has_ended = await _has_ended(visit, call)  # first, so that a record of the run's last moment is not missed
    source, record = here(visit.request), await visit.store.read(audit.decision, call.run_id, decision_id)
    if counted := await visit.store.read(_counted, call, decision_id, source):
        return dataclasses.replace(counted, source=source)
    if record:
        return DecisionOutcome("refused", cause_in(record, "refusal"), source)
    return DecisionOutcome("refused", ENDED_FIRST, source) if has_ended else DecisionOutcome("queued", source=source)


async def _has_ended(visit: Visit, call: Waiting) -> bool:
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            execution = await describe(visit.site.temporal, call.workflow_id)
    except (RPCError, TimeoutError):
        return False
    return execution is not None and execution.status != WorkflowExecutionStatus.RUNNING


async def _show(visit: Visit, call_id: str, status: int = 200, **values: Any) -> Response:
    """The call as it stands now."""
    try:
        call = await deciding.current_call(visit, call_id)
    except Settled:
        run_id = await visit.store.read(deciding.run_of_call, visit.person, call_id)
        step = await visit.store.read(inbox.records_of_call, run_id, call_id)
        return render(visit.request, "settled.html", status, step=step, run_id=run_id, call_id=call_id, **values)
    return render(visit.request, "call.html", status, call=call, **values)
