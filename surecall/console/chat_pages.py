"""Talking to an agent. All of a conversation is in the store, so its page survives a reload."""

import asyncio
import secrets
from datetime import UTC
from typing import Annotated, Any

from fastapi import APIRouter, Form, HTTPException, Response
from pydantic import ValidationError
from sqlalchemy import Connection
from temporalio.service import RPCError

from surecall.admin.requests import first_request
from surecall.console import conversations, deciding
from surecall.console.access import SignedIn, Visit
from surecall.console.conversations import Conversation
from surecall.console.deciding import PathId
from surecall.console.rendering import redirect, render
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import SaySignal
from surecall.store import audit, indexing, runs, search, stream_chunks
from surecall.store.timeline import timeline
from surecall.web.conversations import ID_TAKEN, workflow_id
from surecall.web.errors import UNREACHABLE

EMPTY = "Write a message first."

Text = Annotated[str, Form()]

_PREFIX = "chat-"
_SHOWN_STEPS = 200
_LISTED = 10
_SHOWN_KINDS = ("call", "message", "replied", "answered", "ended")
_FAILURES = (HTTPException, RPCError, SurecallError, ValidationError)

router = APIRouter(include_in_schema=False)


@router.get("/chat")
async def chat_page(visit: SignedIn) -> Response:
    return await _new_chat(visit, id=_PREFIX + secrets.token_hex(6))


@router.post("/chat")
async def begin(
    visit: SignedIn, agent: Text, id: Annotated[str, Form(pattern=r"^chat-\w{1,32}$")], message: Text = ""
) -> Response:
    """The form brings the run's id, so sending it twice starts one run."""
    try:
        await conversations.start(visit, agent, id, _said(message).message, keep_open=True)
    except _FAILURES as error:
        status, problem = _explained(error)
        is_taken = problem == ID_TAKEN
        id = _PREFIX + secrets.token_hex(6) if is_taken else id
        return await _new_chat(visit, status, id=id, agent=agent, typed=message, error=problem)
    return redirect(f"/chat/{id}")


@router.get("/chat/{run}")
async def conversation_page(visit: SignedIn, run: str) -> Response:
    return await _show(await _own(visit, run))


@router.post("/chat/{run}")
async def say(visit: SignedIn, run: str, message: Text = "") -> Response:
    try:
        is_taken = await _say(await _own(visit, run), message)
    except _FAILURES as error:
        return _not_said(visit, error, message)
    return redirect(f"/chat/{run}", "" if is_taken else "queued")


@router.post("/chat/{run}/stop")
async def stop(visit: SignedIn, run: str) -> Response:
    await (await _own(visit, run)).cancel()
    return redirect(f"/chat/{run}", "cancel")


@router.post("/calls/{call_id}/answer")
async def answer(visit: SignedIn, call_id: PathId, message: Text = "", back: str = "") -> Response:
    try:
        call = await visit.store.read(deciding.find_call, visit.person, call_id)
        root_id = (await visit.store.read(runs.get, call.run_id)).root_id
        is_taken = await _say(await conversations.find(visit, root_id), message, call_id)
    except _FAILURES as error:
        return _not_said(visit, error, message)
    return redirect(back or f"/chat/{root_id}", "" if is_taken else "queued")


async def _own(visit: Visit, run: str) -> Conversation:
    conversation = await conversations.find(visit, run)
    conversation.require_own()
    return conversation


def _said(message: str, call_id: str = "") -> SaySignal:
    return SaySignal(message=message.replace("\r\n", "\n"), call_id=call_id)


async def _say(conversation: Conversation, message: str, call_id: str = "") -> bool:
    """Whether a worker took the message within a moment. If not, Temporal keeps it."""
    store, run_id = conversation.visit.store, conversation.run_id
    last = max((record.seq for record in await store.read(audit.records, run_id)), default=0)
    await conversation.say(_said(message, call_id))
    for pause in (0.05, 0.1, 0.2, 0.4, 0.8, 1.6):
        await asyncio.sleep(pause)
        if any(record.kind == "message" for record in await store.read(audit.records, run_id, last)):
            return True
    return False


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, ValidationError):
        return 422, EMPTY
    return (503, UNREACHABLE) if isinstance(error, RPCError) else (409, str(error))


def _not_said(visit: Visit, error: Exception, typed: str) -> Response:
    status, problem = _explained(error)
    return render(visit.request, "not_said.html", status, error=problem, typed=typed)


async def _new_chat(visit: Visit, status: int = 200, **values: Any) -> Response:
    person, agents = visit.person, visit.site.settings.console_agents

    def earlier(connection: Connection) -> list[tuple[runs.StoredRun, str | None]]:
        found = search.find(connection, search.Filters(q=_PREFIX, user=person.name), UTC, 5 * _LISTED, None, person)
        own = [run for run in found.runs if run.workflow_id == workflow_id(person, run.workflow_id)]
        chats = [run for run in own if run.workflow_id.startswith(_PREFIX) and run.agent in agents][:_LISTED]
        return list(zip(chats, indexing.readable_titles(connection, chats), strict=True))

    await indexing.catch_up(visit.store, 0.2)
    return render(
        visit.request, "new_chat.html", status, agents=agents, earlier=await visit.store.read(earlier), **values
    )


async def _show(conversation: Conversation) -> Response:
    visit, run_id = conversation.visit, conversation.run_id

    def read(connection: Connection) -> tuple[list[audit.Record], dict[str, str], str]:
        records = audit.records(connection, run_id)
        replied = max((each.at for each in records if each.kind in ("replied", "model_failed")), default=0)
        chunks = stream_chunks.since(connection, run_id, replied) if conversation.is_open else []
        draft = "".join(chunk.text for chunk in chunks if chunk.attempt == chunks[-1].attempt)
        return records, indexing.readable_requests(connection, run_id), draft

    records, said, draft = await visit.store.read(read)
    steps = [step for step in timeline(records) if step.kind in _SHOWN_KINDS]
    first = {} if records else (await first_request(visit.site.temporal, conversation.id))[1]
    return render(
        visit.request,
        "chat.html",
        progress=await conversation.progress(records),
        steps=steps[-_SHOWN_STEPS:],
        is_cut=len(steps) > _SHOWN_STEPS,
        said=said,
        draft=draft,
        first=first.get("message"),
        is_retrying=bool(records) and records[-1].kind == "model_failed",
    )
