"""The JSON API, for approving from another app."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from surecall.client import Client
from surecall.console import deciding
from surecall.console.access import SignedIn
from surecall.console.cards import Card, Inbox
from surecall.console.deciding import MOST_AT_ONCE, CallChoice, Choice, PathId
from surecall.console.rendering import render
from surecall.protocol.payloads import Completion, CompletionReply, Consequence, DecisionReply
from surecall.store import inbox, runs
from surecall.store.accounts import Person
from surecall.web.errors import Problem, problems
from surecall.web.exact_json import ExactRoute

DESCRIPTION = "Start, follow and search runs, and decide the calls that wait, all in the name of the login."

CALLBACK = "callback"  # the role of an account that may complete calls

Cursor = Annotated[str, Query(pattern=inbox.CURSOR, description="The field next of the page before.")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the run's answer, before it is queued.")]

router = APIRouter(route_class=ExactRoute)


def _inbox_filters(agent: inbox.Text = "", tool: inbox.Text = "", user: inbox.Text = "") -> inbox.Filters:
    return inbox.Filters(agent=agent, tool=tool, user=user)


InboxFilters = Annotated[inbox.Filters, Depends(_inbox_filters)]


class Uncounted(Problem):
    state: Literal["refused", "not_sent", "unknown"]


@router.get("/api/me", responses=problems(401), operation_id="getMe", response_model_exclude_defaults=True)
async def me(visit: SignedIn) -> Person:
    """The name and roles that decisions will carry, and the tenant unless it is the default one."""
    return visit.person


@router.get("/api/inbox", responses=problems(401, 422), operation_id="listInbox")
async def list_inbox(visit: SignedIn, only: InboxFilters, after: Cursor = "") -> Inbox:
    """The calls that wait for this person, oldest first, 25 to a page."""
    return await deciding.current_inbox(visit, after, only)


@router.get("/api/calls/{call_id}", responses=problems(401, 404, 409, 422), operation_id="getCall")
async def get_call(visit: SignedIn, call_id: PathId) -> Card:
    """One waiting call, with its secrets masked."""
    return await deciding.current_call(visit, call_id)


_DECISION_RESPONSES: dict[int | str, dict[str, Any]] = {
    202: {"model": DecisionReply, "description": "Queued: Temporal keeps the decision until a worker judges it."},
    **problems(401, 422),
    **problems(403, 404, 409, 503, model=Uncounted),
}


@router.post(
    "/api/calls/{call_id}/decision", response_model=DecisionReply, responses=_DECISION_RESPONSES, operation_id="decide"
)
async def decide(visit: SignedIn, call_id: PathId, choice: Choice, wait: Wait = 15) -> Response:
    """Approve, edit or reject a call, or settle an unknown outcome. With 200 it is counted."""
    try:
        call = await visit.store.read(deciding.find_version, visit.person, call_id, choice.digest)
        reply = await deciding.decide(visit, call, choice, wait=wait)
    except HTTPException as refusal:
        return JSONResponse({"detail": refusal.detail, "state": deciding.state_of(refusal)}, refusal.status_code)
    return JSONResponse(reply.model_dump(), 200 if reply.accepted else 202)


class Answer(BaseModel):
    """The outcome of one of several decisions."""

    call_id: str
    state: Literal["counted", "queued", "refused", "not_sent", "unknown"]
    follows: Consequence | None = None
    detail: str = ""


@router.post("/api/decisions", responses=problems(401, 422), operation_id="decideSeveral")
async def decide_several(
    visit: SignedIn, choices: Annotated[list[CallChoice], Body(max_length=MOST_AT_ONCE)], wait: Wait = 15
) -> list[Answer]:
    """Up to 25 decisions. Each is judged by its own digest, and has its own answer."""

    async def answer(choice: CallChoice) -> Answer:
        try:
            call = await visit.store.read(deciding.find_version, visit.person, choice.call_id, choice.digest)
            reply = await deciding.decide(visit, call, choice, wait=wait)
        except HTTPException as refusal:
            return Answer(call_id=choice.call_id, state=deciding.state_of(refusal), detail=refusal.detail)
        return Answer(call_id=choice.call_id, state=reply.state, follows=reply.follows, detail=reply.detail)

    return await asyncio.gather(*map(answer, choices))


@router.post("/api/completions", responses=problems(401, 403, 409, 422, 503), operation_id="complete")
async def complete(visit: SignedIn, completion: Completion, wait: Wait = 5) -> CompletionReply:
    """End the call that returned this reference, with its result or an error. Needs the role callback."""
    visit.require(CALLBACK)
    person, tenant = visit.person, completion.tenant or visit.person.tenant
    if tenant != person.tenant and not person.all_tenants:
        raise HTTPException(403, deciding.OTHER_TENANT)
    if (agent := await visit.store.within(tenant).read(runs.agent_to_complete, completion.reference)) is None:
        raise HTTPException(409, "This tenant has no run yet, so no call can have returned the reference.")
    outcome = completion.model_dump(include={"reference", "result", "error"})
    return await Client(visit.site.temporal, agent).complete(**outcome, tenant=tenant, wait=wait)


@router.get("/healthz", operation_id="getHealth")
async def health() -> dict[str, str]:
    """Answers while the console is serving. Needs no login."""
    return {"status": "ok"}


@router.get("/docs", include_in_schema=False)
async def docs(request: Request) -> Response:
    return render(request, "api.html", api=request.app.openapi())
