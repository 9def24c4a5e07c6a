"""The inbox, one call's page, and its edit form."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from sqlalchemy import Connection

from surecall.console import deciding
from surecall.console.access import SignedIn, Visit
from surecall.console.api import Cursor
from surecall.console.deciding import Choice, PathId, Settled
from surecall.console.editing import EditForm
from surecall.console.rendering import render
from surecall.protocol.limits import MAX_REQUEST_BYTES
from surecall.protocol.payloads import Waiting, explain
from surecall.store import inbox, pending
from surecall.store.accounts import Person

NOT_EDITABLE = "This call cannot be edited."
CHECK_FIELDS = "Some fields need another look."

router = APIRouter()


@router.get("/")
async def inbox_page(visit: SignedIn, after: Cursor = "") -> Response:
    return render(
        visit.request, "inbox.html", page=await visit.store.read(inbox.page, visit.person, after), after=after
    )


@router.get("/calls/{call_id}")
async def call_page(visit: SignedIn, call_id: PathId) -> Response:
    return await _show(visit, call_id)


@router.post("/calls/{call_id}")
async def decide(visit: SignedIn, call_id: PathId, choice: Annotated[Choice, Form()]) -> Response:
    try:
        return await _decide(visit, await visit.store.read(deciding.find_call, visit.person, call_id), choice)
    except HTTPException as refusal:
        return await _show(visit, call_id, refusal)


@router.get("/calls/{call_id}/edit")
async def edit_page(visit: SignedIn, call_id: PathId) -> Response:
    try:
        call = await visit.store.read(_editable, visit.person, call_id, None)
    except HTTPException as refusal:
        return await _show(visit, call_id, refusal)
    return render(visit.request, "edit.html", call=call, form=EditForm(call.arguments, call.parameters))


@router.post("/calls/{call_id}/edit")
async def edit(visit: SignedIn, call_id: PathId) -> Response:
    async with visit.request.form(max_files=0, max_part_size=3 * MAX_REQUEST_BYTES) as posted:
        typed = {name: str(value) for name, value in posted.items()}
    try:
        call = await visit.store.read(_editable, visit.person, call_id, typed.get("digest", ""))
    except HTTPException as refusal:
        return await _show(visit, call_id, refusal)
    form, reason = EditForm(call.arguments, call.parameters), typed.get("reason", "")
    arguments = form.read(typed)
    status, error = 422, CHECK_FIELDS
    if arguments is not None:
        try:
            choice = Choice(verdict="approve", digest=call.digest, reason=reason, arguments=arguments)
            return await _decide(visit, call, choice)
        except ValidationError as problem:
            error = explain(problem)
        except HTTPException as refusal:
            status, error = refusal.status_code, refusal.detail
    return render(visit.request, "edit.html", status, call=call, form=form, reason=reason, error=error)


def _editable(connection: Connection, person: Person, call_id: str, digest: str | None) -> Waiting:
    call = deciding.find_call(connection, person, call_id)
    deciding.require_decidable(person, call, call.digest if digest is None else digest)
    if call.kind != "approval" or not call.parameters:
        raise HTTPException(409, NOT_EDITABLE)
    return call


async def _decide(visit: Visit, call: Waiting, choice: Choice) -> Response:
    await deciding.decide(visit, call, choice)
    left = await visit.store.read(pending.get, call.call_id)
    return RedirectResponse(f"/?done={'vote' if left and left.kind == call.kind else choice.verdict}", 303)


async def _show(visit: Visit, call_id: str, refusal: HTTPException | None = None) -> Response:
    """The call as it stands now, and why a decision did not count."""
    status, error = (refusal.status_code, refusal.detail) if refusal else (200, "")
    try:
        call = await visit.store.read(deciding.find_call, visit.person, call_id)
    except Settled as settled:
        return render(visit.request, "settled.html", status, run_id=settled.run_id, call_id=call_id)
    return render(visit.request, "call.html", status, call=call, error=error)
