"""A batch's page: what it adds up to, its items, its progress, and what can be done about them."""

import math
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, HTTPException, Query, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from surecall._utils.text import digest
from surecall.client import Run
from surecall.console import deciding
from surecall.console.access import SignedIn, Visit, has_role, readable_run
from surecall.console.cards import Card, card_of
from surecall.console.controls import record_request
from surecall.console.deciding import Choice
from surecall.console.inbox_pages import DecisionOutcome, send_decision
from surecall.console.rendering import redirect, render
from surecall.console.run_pages import status_of
from surecall.protocol.limits import MAX_BATCH_ITEMS
from surecall.protocol.payloads import BatchDetails, BatchItem
from surecall.store import batches, inbox
from surecall.store.accounts import Person
from surecall.store.batches import StoredBatch
from surecall.store.recipients import ADMIN
from surecall.store.runs import StoredRun
from surecall.web.errors import HAS_ENDED, NOT_FOUND

NOT_YOURS = "Only an admin, the batch's user or one of its approvers may do that."
NONE_TICKED = "Tick the items that you have checked."
OTHERS_IN_DOUBT = "Other items are in doubt now than when you opened this page. Look at them again."

_A_PAGE = 50
Number = Annotated[int, Field(ge=1, le=MAX_BATCH_ITEMS)]
Show = Annotated[str, Field(pattern=r"^\w{0,32}$")]

router = APIRouter(include_in_schema=False)
api = APIRouter(prefix="/api")


class View(BaseModel):
    """The page is one form, so ticks outlast a search or a turn of the page. So does the digest that they belong to."""

    show: Show = ""
    to: Show | None = None  # the view that was just chosen
    q: str = Field(default="", max_length=256)
    page: Number = 1
    tick: list[Number] = []
    digest: str = Field(default="", max_length=256)


class Verdict(View):
    verdict: Literal["approve", "happened", "not_happened"]
    every: str = Field(default="", max_length=256)  # in place of ticks: a digest of all the items in doubt


class Items(BaseModel):
    details: BatchDetails | None
    counts: dict[str, int]
    items: list[BatchItem]
    next: int | None = Field(description="The `after` of the next page.")


@api.get("/batches/{id}", summary="A batch's items")
async def batch_items(visit: SignedIn, id: str, after: Annotated[int, Query(ge=0, le=MAX_BATCH_ITEMS)] = 0) -> Items:
    """With their outcomes as they are known now, 500 at a time. `id` is the `batch.id` of its call or its result."""
    stored, _ = await visit.store.read(_find, visit.person, id)
    found = await visit.store.read(batches.find, stored.batch.id, after=after, most=500)
    counts = await visit.store.read(batches.counts, stored.batch.id)
    items = [item.as_shown(outcome) for item, outcome in found]
    following = items[-1].number if items and items[-1].number < stored.total else None
    return Items(
        details=stored.details, counts={name: n for name, n in counts.items() if name}, items=items, next=following
    )


@router.get("/batches/{id}")
async def batch_page(visit: SignedIn, id: str, view: Annotated[View, Query()]) -> Response:
    return await _show(visit, id, view)


@router.post("/batches/{id}")
async def decide(visit: SignedIn, id: str, form: Annotated[Verdict, Form()], call_id: str = "") -> Response:
    stored, _ = await visit.store.read(_find, visit.person, id)
    try:
        sent = await (_approve(visit, call_id, form) if form.verdict == "approve" else _settle(visit, stored, form))
    except HTTPException as refusal:
        sent = DecisionOutcome.of(refusal)
    if sent.state == "counted":
        return redirect(f"/batches/{stored.batch.id}", str(sent.detail))
    return redirect(sent.source) if sent.source else await _show(visit, id, form, sent.status, sent=sent)


@router.post("/batches/{id}/{action}")
async def steer(visit: SignedIn, id: str, action: Literal["pause", "unpause", "cancel"]) -> Response:
    stored, run = await visit.store.read(_find, visit.person, id)
    if not await visit.store.read(_may_steer, visit.person, run):
        raise HTTPException(403, NOT_YOURS)
    if await status_of(visit.site, run) != "open":
        raise HTTPException(409, HAS_ENDED)
    await record_request(visit, run, action)
    await getattr(Run(visit.site.temporal, run.execution[0]), action)()
    return redirect(f"/batches/{stored.batch.id}", "cancel" if action == "cancel" else f"{action}_batch")


async def _approve(visit: Visit, call_id: str, form: Verdict) -> DecisionOutcome:
    call = await visit.store.read(deciding.find_version, visit.person, call_id, form.digest)
    arguments = {"drop": form.tick} if form.tick else None
    return await send_decision(visit, call, Choice(verdict="approve", digest=form.digest, arguments=arguments))


async def _settle(visit: Visit, stored: StoredBatch, form: Verdict) -> DecisionOutcome:
    """Each write takes the verdict as it would on its own page."""
    in_doubt = await visit.store.read(batches.in_doubt, stored.batch.id)
    if form.every and form.every != _digest_of(in_doubt):
        raise HTTPException(409, OTHERS_IN_DOUBT)
    if not (chosen := [id for number, id in in_doubt.items() if form.every or number in form.tick]):
        raise HTTPException(422, NONE_TICKED)
    outcomes = []
    for call_id in chosen:
        try:
            call = await visit.store.read(deciding.find_call, visit.person, call_id)
            call = await visit.store.read(deciding.find_version, visit.person, call_id, call.digest)
            outcomes.append(await send_decision(visit, call, Choice(verdict=form.verdict, digest=call.digest)))
        except HTTPException as refusal:
            outcomes.append(DecisionOutcome.of(refusal))
    counted = [each for each in outcomes if each.state == "counted"]
    return next((each for each in counted if each.detail != form.verdict), (counted or outcomes)[0])


def _digest_of(in_doubt: dict[int, str]) -> str:
    return digest(list(in_doubt.values()))


def _find(connection: Connection, person: Person, name: str) -> tuple[StoredBatch, StoredRun]:
    """By its id, or its run's name."""
    stored = batches.get(connection, name.replace("\0", ""))
    run = readable_run(connection, person, stored.run.id if stored else name)
    if run is None or (stored := stored or batches.get(connection, run.id)) is None:
        raise HTTPException(404, NOT_FOUND)
    return stored, run


def _may_steer(connection: Connection, person: Person, run: StoredRun) -> bool:
    return (
        has_role(person, ADMIN)
        or person.is_user(run.user, run.tenant)
        or inbox.was_asked(connection, person, run.root_id)
    )


def _waiting(connection: Connection, person: Person, stored: StoredBatch) -> Card | None:
    calls = inbox.of_run(connection, stored.run.id, ["approval"])
    return next((card_of(connection, person, it) for it in calls if it.batch and it.batch.id == stored.batch.id), None)


def _content(connection: Connection, person: Person, name: str, view: View) -> dict[str, Any]:
    stored, run = _find(connection, person, name)
    id, show = stored.batch.id, {None: view.show, "all": ""}.get(view.to, view.to or "")
    count = batches.count_found(connection, id, show, view.q)
    pages = max(1, math.ceil(count / _A_PAGE))
    page = min(view.page, pages)
    found = batches.find(connection, id, show, view.q, most=_A_PAGE, skip=(page - 1) * _A_PAGE)
    counts = batches.counts(connection, id)
    return {
        "stored": stored,
        "run": run,
        "call": _waiting(connection, person, stored),
        "show": show,
        "count": count,
        "page": page,
        "pages": pages,
        "rows": [(item, item.as_shown(outcome)) for item, outcome in found],
        "counts": counts,
        "flags": batches.flags(connection, id),
        "every": _digest_of(batches.in_doubt(connection, id)) if show == "outcome_unknown" else "",
        "may_steer": _may_steer(connection, person, run),
    }


async def _show(visit: Visit, name: str, view: View, status: int = 200, **values: Any) -> Response:
    content = await visit.store.read(_content, visit.person, name, view)
    state = await status_of(visit.site, content["run"])
    return render(visit.request, "batch.html", status, view=view, state=state, **content, **values)
