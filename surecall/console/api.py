"""The JSON API, for approving from another app."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from surecall.console import deciding
from surecall.console.access import SignedIn
from surecall.console.deciding import Choice, PathId
from surecall.console.rendering import render
from surecall.protocol.payloads import DecisionReply, Waiting
from surecall.store import inbox
from surecall.store.accounts import Person

DESCRIPTION = "List the calls that wait for a person, and decide them in that person's name."

Cursor = Annotated[str, Query(pattern=inbox.CURSOR, description="The field next of the page before.")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the run's answer, before it is queued.")]

router = APIRouter()


class Problem(BaseModel):
    detail: str


class Uncounted(Problem):
    state: Literal["refused", "not_sent", "unknown"]


def _problems(*statuses: int, model: type[Problem] = Problem) -> dict[int | str, dict[str, Any]]:
    meanings = {
        401: "No valid login.",
        403: "The call is not this person's to decide.",
        404: "No such call, or not one that this person may see.",
        409: "The call has changed or stopped waiting, or the run refused the decision.",
        422: "The request is malformed.",
        503: "The decision was not sent, or it is not known whether it was. Sending it again is safe.",
    }
    return {status: {"model": model, "description": meanings[status]} for status in statuses}


@router.get("/api/me", responses=_problems(401), operation_id="getMe", response_model_exclude_defaults=True)
async def me(visit: SignedIn) -> Person:
    """The name and roles that decisions will carry, and the tenant unless it is the default one."""
    return visit.person


@router.get("/api/inbox", responses=_problems(401, 422), operation_id="listInbox")
async def list_inbox(visit: SignedIn, after: Cursor = "") -> inbox.Page:
    """The calls that wait for this person, oldest first, 25 to a page."""
    return await visit.store.read(deciding.inbox_of, visit.person, after)


@router.get("/api/calls/{call_id}", responses=_problems(401, 404, 409, 422), operation_id="getCall")
async def get_call(visit: SignedIn, call_id: PathId) -> Waiting:
    """One waiting call, with its secrets masked."""
    return await visit.store.read(deciding.find_call, visit.person, call_id)


_FATES: dict[int | str, dict[str, Any]] = {
    202: {"model": DecisionReply, "description": "Queued: Temporal keeps the decision until a worker judges it."},
    **_problems(401, 422),
    **_problems(403, 404, 409, 503, model=Uncounted),
}


@router.post("/api/calls/{call_id}/decision", response_model=DecisionReply, responses=_FATES, operation_id="decide")
async def decide(visit: SignedIn, call_id: PathId, choice: Choice, wait: Wait = 15) -> Response:
    """Approve, edit or reject a call, or settle an unknown outcome. With 200 it is counted."""
    try:
        call = await visit.store.read(deciding.find_version, visit.person, call_id, choice.digest)
        reply = await deciding.decide(visit, call, choice, wait=wait)
    except HTTPException as refusal:
        return JSONResponse({"detail": refusal.detail, "state": deciding.state_of(refusal)}, refusal.status_code)
    return JSONResponse(reply.model_dump(), 200 if reply.accepted else 202)


@router.get("/healthz", operation_id="getHealth")
async def health() -> dict[str, str]:
    """Answers while the console is serving. Needs no login."""
    return {"status": "ok"}


@router.get("/docs", include_in_schema=False)
async def docs(request: Request) -> Response:
    return render(request, "api.html", api=request.app.openapi())
