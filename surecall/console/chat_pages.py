"""Talking to an agent. All of a conversation is in the store or in Temporal, so its page survives a reload."""

import asyncio
import base64
import secrets
from datetime import UTC
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Form, HTTPException, Path, Response
from sqlalchemy import Connection
from temporalio.service import RPCError

from surecall._utils.text import digest
from surecall.admin.requests import first_request, untaken_messages
from surecall.console import conversations, deciding, uploads
from surecall.console.access import SignedIn, Visit, may_decide
from surecall.console.chat_lines import Chat, read_chat
from surecall.console.conversations import Conversation
from surecall.console.deciding import PathId
from surecall.console.rendering import redirect, render
from surecall.console.run_list import Before
from surecall.protocol.attachments import Attachment
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import SaySignal
from surecall.protocol.reasons import Reason
from surecall.store import audit, inbox, indexing, runs, search, transcript
from surecall.web.conversations import ID_TAKEN, OwnChoice
from surecall.web.errors import NOT_FOUND, UNREACHABLE

EMPTY = "Write a message first."

Text = Annotated[str, Form()]

_PREFIX = "chat-"
_SHOWN_LINES = 200
_FAILURES = (HTTPException, RPCError, SurecallError)

router = APIRouter(include_in_schema=False)


@router.get("/chat")
async def chat_page(visit: SignedIn, q: inbox.Text = "", before: Before = None) -> Response:
    return await _new_chat(visit, q=q, before=before)


@router.post("/chat")
async def begin(
    visit: SignedIn, agent: Text, id: Annotated[str, Form(pattern=r"^chat-\w{1,32}$")], message: Text = ""
) -> Response:
    """The form brings the run's id, so sending it twice starts one run."""
    try:
        say = await _said(visit, message)
        await conversations.start(visit, agent, id, say.message, attachments=say.attachments, keep_open=True)
    except _FAILURES as error:
        status, problem = _explained(error)
        return await _new_chat(
            visit, status, "" if problem == ID_TAKEN else id, agent=agent, typed=message, error=problem
        )
    return redirect(f"/chat/{id}")


@router.get("/chat/{run}")
async def conversation_page(visit: SignedIn, run: str, whole: bool = False) -> Response:
    return await _show(await _own(visit, run), whole=whole)


@router.post("/chat/{run}")
async def say(visit: SignedIn, run: str, message: Text = "", id: Text = "") -> Response:
    try:
        await _say(await _own(visit, run), await _said(visit, message, id))
    except _FAILURES as error:
        return _not_said(visit, error, message, id)
    return redirect(f"/chat/{run}")


@router.post("/chat/{run}/stop")
async def stop(visit: SignedIn, run: str) -> Response:
    await (await _own(visit, run)).stop()
    return redirect(f"/chat/{run}")


@router.post("/chat/{run}/end")
async def end(visit: SignedIn, run: str) -> Response:
    await (await _own(visit, run)).cancel()
    return redirect(f"/chat/{run}", "cancel")


@router.post("/chat/{run}/withdraw/{call_id}")
async def withdraw(visit: SignedIn, run: str, call_id: PathId) -> Response:
    conversation = await _own(visit, run)
    reply = await conversation.decide(call_id, OwnChoice(verdict="reject"), wait=5)
    if reply.state == "refused" and not (reply.cause and reply.cause.code == "was_withdrawn"):  # as by a double tap
        return await _show(conversation, 409, here=f"/chat/{run}", not_withdrawn=reply.cause or reply.reason)
    return redirect(f"/chat/{run}", "withdraw" if reply.state == "queued" else "")


@router.get("/chat/{run}/files/{message_id}/{place}")
async def attached_file(visit: SignedIn, run: str, message_id: PathId, place: Annotated[int, Path(ge=0)]) -> Response:
    def load(connection: Connection) -> tuple[Attachment, ...]:
        is_said_here = any(each.data.get("message_id") == message_id for each in audit.records(connection, run_id))
        return transcript.load_attachments(connection, message_id) if is_said_here else ()

    run_id = (await _own(visit, run)).run_id
    if not (file := next(iter((await visit.store.read(load))[place:]), None)) or not file.data:
        raise HTTPException(404, NOT_FOUND)
    media_type = file.media_type if file.media_type in uploads.PICTURES else "application/octet-stream"
    name = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name or 'file', safe='')}"}
    return Response(base64.b64decode(file.data), headers=name, media_type=media_type)


@router.post("/calls/{call_id}/answer")
async def answer(visit: SignedIn, call_id: PathId, message: Text = "", id: Text = "", back: str = "") -> Response:
    try:
        call = await visit.store.read(deciding.find_call, visit.person, call_id)
        root_id = (await visit.store.read(runs.get, call.run_id)).root_id
        is_taken = await _say(await conversations.find(visit, root_id), await _said(visit, message, id, call_id))
    except _FAILURES as error:
        return _not_said(visit, error, message, id)
    return redirect(back or f"/chat/{root_id}", "" if is_taken else "queued")


async def _own(visit: Visit, run: str) -> Conversation:
    conversation = await conversations.find(visit, run)
    conversation.require_own()
    return conversation


async def _said(visit: Visit, message: str, id: str = "", call_id: str = "") -> SaySignal:
    """Under one `id`, the same words count once. Other words are a new message."""
    files = await uploads.attachments_of((await visit.request.form()).getlist("files"))
    message = message.replace("\r\n", "\n") if message.strip() else ", ".join(each.name or "" for each in files)
    if not message.strip():
        raise HTTPException(422, EMPTY)
    id = id and digest(id, call_id, message, [each.data for each in files])
    return SaySignal(message=message, attachments=files, call_id=call_id, id=id)


async def _say(conversation: Conversation, say: SaySignal) -> bool:
    """Whether a worker took the message within a moment. If not, Temporal keeps it."""
    store, run_id = conversation.visit.store, conversation.run_id
    last = max((record.seq for record in await store.read(audit.records, run_id)), default=0)
    await conversation.say(say)
    for pause in (0.05, 0.1, 0.2, 0.4, 0.8):
        await asyncio.sleep(pause)
        for record in await store.read(audit.records, run_id, last):
            if record.kind == "signal" and record.data.get("name") == "say" and not record.data.get("accepted"):
                raise HTTPException(409, str(record.data.get("refusal")))
            if record.kind == "message":
                return True
    return False


def _explained(error: Exception) -> tuple[int, str | Reason]:
    if isinstance(error, HTTPException):
        return error.status_code, deciding.shown(error)
    return (503, UNREACHABLE) if isinstance(error, RPCError) else (409, str(error))


def _not_said(visit: Visit, error: Exception, typed: str, id: str) -> Response:
    status, problem = _explained(error)
    return render(visit.request, "not_said.html", status, error=problem, typed=typed, id=id)


async def _new_chat(
    visit: Visit, status: int = 200, id: str = "", q: str = "", before: int | None = None, **values: Any
) -> Response:
    person, agents = visit.person, visit.site.settings.console_agents

    def earlier(connection: Connection) -> dict[str, Any]:
        own = [indexing.conversation_term(person.tenant, person.name, agent) for agent in agents]
        found = search.find(connection, search.Filters(q=q), UTC, inbox.PAGE, before, person, own)
        chats = zip(found.runs, indexing.readable_titles(connection, found.runs), strict=True)
        return {
            "earlier": list(chats),
            "next": found.next,
            "writes": search.writes(connection, [it.id for it in found.runs]),
        }

    values["not_indexed"] = await indexing.catch_up(visit.store, 1)
    values |= await visit.store.read(earlier) if agents else {}
    id = id or _PREFIX + secrets.token_hex(6)
    return render(visit.request, "new_chat.html", status, id=id, agents=agents, q=q, before=before, **values)


async def _show(conversation: Conversation, status: int = 200, *, whole: bool = False, **values: Any) -> Response:
    visit, temporal = conversation.visit, conversation.visit.site.temporal
    # Temporal is asked first: a message that a worker takes between the two looks is then not missed.
    untaken = await untaken_messages(temporal, conversation.execution)
    chat = await visit.store.read(read_chat, conversation.stored) if conversation.stored else Chat()
    if not chat.records and conversation.execution:
        untaken = [str((await first_request(temporal, conversation.id))[1].get("message")), *untaken]
    progress = await conversation.progress(chat.records)
    return render(
        visit.request,
        "chat.html",
        status,
        path=f"/chat/{quote(visit.request.path_params['run'], safe='')}",
        progress=progress,
        waiting={call.call_id: call for call in progress.pending},
        cards=[call for call in progress.pending if call.kind == "question" or may_decide(visit.person, call)],
        whole=whole,
        chat=chat,
        lines=chat.lines if whole else chat.lines[-_SHOWN_LINES:],
        untaken=untaken,
        **values,
    )
