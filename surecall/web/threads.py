"""Taking an AG-UI request to its run. A thread is one open run, and a new one follows it when that has ended."""

import contextlib
import re
from dataclasses import dataclass, field
from typing import Any

from ag_ui import core as ui
from fastapi import HTTPException
from pydantic import ConfigDict, Field, StrictBool
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from surecall._utils.text import digest, id_key, size
from surecall.client.requests import begin, payload
from surecall.client.run import ANSWER_WITHIN
from surecall.protocol.limits import MAX_HISTORY_LINES, MAX_REQUEST_BYTES
from surecall.protocol.payloads import Attachment, Incoming, ResumeRequest, RunRequest, Say, Thread
from surecall.protocol.signals import CLOSE_SIGNAL
from surecall.protocol.updates import Update, View
from surecall.web.conversations import ID_TAKEN, Caller, Conversation, OwnChoice

OPEN_STATES = ("waiting", "approved", "accepted")  # of a write that there will be news of

_INTERRUPT_ID = re.compile(r"(tool_call|input_required)\.(\w{32})\.(\w{1,64})\.(\w{1,64})\.(\d{1,9})")
_MAY_HAVE_HAPPENED = ("approved", "accepted", "done", "unknown")
_TRIES = 4
_KEPT_KEYS = 200
_END_SECONDS = 60
_SPARE_BYTES = 100_000  # of a request, for the user's roles and context
_ANSWERED_BEFORE = "I have dealt with the next message before, so I will only word my answer anew."
_QUEUED = "Temporal holds your answer, and no worker has judged it yet. Send the same request again."
_STILL_ENDING = "The earlier part of this conversation has not ended yet. Send the same request again."


class Confirmed(Incoming):
    model_config = ConfigDict(title="Confirmation")

    approved: StrictBool
    # The schema states no default, or a form that is made from it would send one, as an edit.
    edited_args: dict[str, Any] = Field(
        default_factory=dict, alias="editedArgs", description="Replaces all the arguments."
    )
    reason: str = Field(default="", max_length=2000)


class Answer(Incoming):
    answer: str = Field(pattern=r"\S")


@dataclass
class Exchange:
    """A request that has reached its run, and what the front end is to be told from there on."""

    request: ui.RunAgentInput
    thread: str
    conversation: Conversation
    message: str = ""  # the key of the message that it follows
    after_turn: int | None = None  # where its interrupt was raised
    before: View = field(default_factory=View)  # as things stood before a new message
    answered: set[tuple[str, str]] = field(default_factory=set)  # calls and their digests
    rejected: set[str] = field(default_factory=set)
    edited: dict[str, dict[str, Any]] = field(default_factory=dict)  # the new arguments of calls
    dropped: set[str] = field(default_factory=set)  # questions that the user will not answer


def interrupt_of(asked: Update, thread: str, turns: int) -> ui.Interrupt:
    """Its id is enough to find the run."""
    why, reply = ("input_required", Answer) if asked.kind == "question" else ("tool_call", Confirmed)
    return ui.Interrupt(
        id=f"{why}.{thread}.{asked.call_id}.{asked.digest}.{turns}",
        reason=why,
        message=f"{asked.preview}\n\n{asked.text}" if isinstance(asked.preview, str) else asked.text,
        tool_call_id=asked.call_id,
        response_schema=reply.model_json_schema(),
        expires_at=asked.expires_at and asked.expires_at.isoformat(),
        metadata=asked.model_dump(mode="json", include={"tool", "arguments", "preview"}),
    )


async def take(caller: Caller, agent: str, request: ui.RunAgentInput) -> Exchange | None:
    """Returns None if the request only asks for news, and the run that could have any is gone."""
    lines, resumed = _Lines(request), await _resume(caller, request)
    if resumed and not lines.ends_with_user:
        return await _after_dropping(resumed)
    if not lines.ids:
        raise HTTPException(422, "messages: there is none from the user")
    thread = resumed.thread if resumed else digest(agent, request.thread_id)
    for _ in range(_TRIES):  # another request may get there first, or the run may be ending just now
        conversation = await caller.own(_workflow_id(caller, thread))
        view = await conversation.view(ANSWER_WITHIN) if conversation else None
        if resumed and view and id_key(lines.ids[-1]) in view.thread:
            return await _after_dropping(resumed)
        try:
            if conversation and await _goes_on(conversation, view, lines, request.run_id):
                break
            if not lines.ends_with_user:
                return None
            conversation, view = await _start(caller, agent, thread, lines, request.run_id, view or View()), None
            break
        except (WorkflowAlreadyStartedError, RPCError) as error:
            if isinstance(error, RPCError) and error.status != RPCStatusCode.NOT_FOUND:
                raise
    else:
        raise HTTPException(409, ID_TAKEN)
    exchange, key = resumed or Exchange(request, thread, conversation), id_key(lines.ids[-1])
    exchange.conversation, exchange.message = conversation, key
    exchange.before = view if view and key not in view.thread else View()
    return exchange


def _workflow_id(caller: Caller, thread: str) -> str:
    return caller.workflow_id(f"ag-ui-{thread}")


class _Lines:
    """The conversation as the front end has it."""

    def __init__(self, request: ui.RunAgentInput) -> None:
        messages, self.state = request.messages, request.state
        spoken = [each for each in messages if each.role == "user" or (each.role == "assistant" and text_of(each))]
        self.ids = [digest(each.id, text_of(each)) for each in spoken if each.role == "user"]
        self.ends_with_user = bool(spoken) and spoken[-1].role == "user"
        self.calls = {call.id for each in messages for call in getattr(each, "tool_calls", None) or ()}
        last = max((place for place, each in enumerate(spoken) if each.role == "user"), default=0)
        self._earlier = spoken[:last]
        self._rest: list[Any] = spoken[last:]

    @property
    def name(self) -> str:
        return id_key(self._rest[0].id)

    @property
    def last(self) -> Say:
        message = self._rest[0]
        parts = [] if isinstance(message.content, str) else [each for each in message.content if each.type != "text"]
        text = text_of(message) or ("(See the attachment.)" if parts else "")
        return Say(message=text, attachments=[_attachment(each.source) for each in parts])

    def history(self, room: int) -> list[dict[str, str]]:
        """The latest lines that fit in a request."""
        kept = []
        for each in reversed(self._earlier[-MAX_HISTORY_LINES + 1 :]):
            if (room := room - size(line := {"role": each.role, "text": text_of(each)})) < 0:
                break
            kept.append(line)
        return kept[::-1]


def acted_on(state: Any, view: View) -> list[str]:
    """The keys of the messages whose runs may have written. The front end's state outlasts Temporal's history."""
    match state:
        case {"surecall": {"actedOn": [*kept]}}:
            keys = [str(key)[:16] for key in kept]
        case _:
            keys = []
    keys += view.thread_start.acted_on if view.thread_start else []
    keys += view.thread if any(each.state in _MAY_HAVE_HAPPENED for each in view.updates) else []
    return [*dict.fromkeys(keys)][-_KEPT_KEYS:]


def text_of(message: Any) -> str:
    content = message.content or ""
    return content if isinstance(content, str) else "\n".join(part.text for part in content if part.type == "text")


def _attachment(source: Any) -> Attachment:
    if source.type not in ("data", "url") or not source.mime_type:
        raise HTTPException(422, "messages: give an attachment as data or as a URL, with its mimeType")
    return Attachment(media_type=source.mime_type, **{source.type: source.value})


async def _goes_on(conversation: Conversation, view: View | None, lines: _Lines, attempt: str) -> bool:
    """Passes the last message to this run. If that is not the run to answer it, it is ended, and False is returned."""
    id, caller = lines.ids[-1], conversation.caller
    message = {**dict(lines.last), "id": id, "attempt": digest(id, attempt)}
    if not (view or conversation.is_open):
        raise HTTPException(503, "No worker answers. Send the same request again.")
    if not (view and view.run_id):  # no worker tells how it stands, and Temporal keeps the message in its order
        if conversation.is_open and lines.ends_with_user:
            await conversation.run._say(**message)
        return conversation.is_open
    key, latest = id_key(id), next(reversed(view.thread), "")
    has_failed = view.status in ("failed", "limit_reached") and key == latest
    if id_key(message["attempt"]) in view.said or not (lines.ends_with_user or has_failed):
        return key in view.thread
    if conversation.is_open and view.listens and _fits(conversation, view, lines):
        await conversation.run._say(**message)
        return True
    await _end(conversation, view)
    is_unanswered = has_failed and (view.turns <= view.thread[key] or not lines.ends_with_user)
    if is_unanswered and not conversation.has_lost(view.roles):  # it goes on where it stopped, with its writes
        resume = payload(ResumeRequest, run=view.run_id, tenant=caller.user.tenant, by=caller.user.name)
        await begin(
            caller.temporal, conversation.agent, "ResumeRun", resume, conversation.id, "retry", caller.user.tenant
        )
        return True
    return False


def _fits(conversation: Conversation, view: View, lines: _Lines) -> bool:
    """Whether the front end goes on from where the run is. It may have gone back, or have talked to others since.

    If so, the run still goes on for the sake of an open write that the front end shows.
    """
    keys, latest = [id_key(id) for id in lines.ids], next(reversed(view.thread), "")
    if conversation.has_lost(view.roles) or (keys[-1] in view.thread and keys[-1] != latest):
        return False
    unsettled = {each.call_id for each in view.updates if each.state in OPEN_STATES}
    is_edit = view.thread_start and view.thread_start.name == lines.name
    is_next = latest in keys[-2:] or (len(keys) == 1 and not is_edit)  # some front ends send only the new message
    is_same_context = view.context == digest(conversation.caller.user.context)
    return (is_next and is_same_context) or bool(unsettled if is_next or latest in keys else unsettled & lines.calls)


async def _end(conversation: Conversation, view: View) -> None:
    """Calls that still wait are taken back, since they were for messages that the user has removed."""
    if conversation.execution and conversation.is_open:
        handle = conversation.caller.temporal.get_workflow_handle(
            conversation.run.id, run_id=conversation.execution.run_id
        )
        is_done = view.state == "idle" and not any(
            each.state in ("waiting", "approved") or each.digest for each in view.updates
        )
        if not view.status:
            await (handle.signal(CLOSE_SIGNAL) if is_done else handle.cancel())
    if not await conversation.has_ended_within(_END_SECONDS):
        raise HTTPException(409, _STILL_ENDING)


async def _start(caller: Caller, agent: str, thread: str, lines: _Lines, attempt: str, last: View) -> Conversation:
    say, id, user, workflow_id = lines.last, lines.ids[-1], caller.user, _workflow_id(caller, thread)
    history = lines.history(MAX_REQUEST_BYTES - _SPARE_BYTES - len(say.model_dump_json().encode()))
    # A message that an earlier run has acted on is answered again, and is not acted on again.
    acted = acted_on(lines.state, last)
    if has_acted := id_key(id) in acted:
        writes = last.of_kind("write") if id_key(id) in last.thread else []
        done = "".join(f" {each.tool}: {each.text}" for each in writes if each.state in _MAY_HAVE_HAPPENED)
        history.append({"role": "assistant", "text": f"[{_ANSWERED_BEFORE}{done}]"})
    request = payload(
        RunRequest,
        **dict(say),
        **user.model_dump(exclude={"name"}),
        user=user.name,
        history=history,
        keep_open=not has_acted,
        read_only=has_acted,
        stream=True,
        thread=Thread(id=id, attempt=digest(id, attempt), name=lines.name, acted_on=acted),
    )
    await begin(caller.temporal, agent, "AgentRun", request, workflow_id, say.message, user.tenant)
    if (conversation := await caller.own(workflow_id)) is None:
        raise HTTPException(409, ID_TAKEN)
    return conversation


async def _resume(caller: Caller, request: ui.RunAgentInput) -> Exchange | None:
    """All answers are read before any is acted on. One that cancels what is long gone is passed over."""
    replies, exchange = [], None
    for entry in request.resume or ():
        named = _INTERRUPT_ID.fullmatch(entry.interrupt_id)
        conversation = await caller.own(_workflow_id(caller, named[2])) if named else None
        if named and conversation and (exchange is None or exchange.thread == named[2]):
            exchange = exchange or Exchange(request, named[2], conversation, after_turn=int(named[5]))
            kind = Confirmed if named[1] == "tool_call" else Answer
            replies.append((named, kind.model_validate(entry.payload) if entry.status == "resolved" else None))
        elif entry.status == "resolved":
            raise HTTPException(404 if named else 422, "resume: this is not the id of an interrupt of this thread")
    for named, reply in replies:
        assert exchange is not None
        call_id, seen = named[3], named[4]
        if named[1] == "tool_call":
            await _decide(exchange, call_id, seen, reply if isinstance(reply, Confirmed) else Confirmed(approved=False))
        elif not isinstance(reply, Answer):
            exchange.dropped.add(call_id)
        elif exchange.conversation.is_open:
            await exchange.conversation.run.say(reply.answer, call_id=call_id, id=f"answer-{call_id}")
            exchange.answered.add((call_id, seen))
    return exchange


async def _after_dropping(exchange: Exchange) -> Exchange:
    """With no message in place of an answer, the turn that asked is stopped."""
    view = await exchange.conversation.view(ANSWER_WITHIN) if exchange.dropped else None
    if view and exchange.dropped & {each.call_id for each in view.of_kind("question")}:
        with contextlib.suppress(HTTPException):
            await exchange.conversation.stop()
    return exchange


async def _decide(exchange: Exchange, call_id: str, seen: str, reply: Confirmed) -> None:
    is_edit = reply.approved and "edited_args" in reply.model_fields_set
    choice = OwnChoice(
        verdict="approve" if reply.approved else "reject",
        digest=seen,
        reason=reply.reason,
        arguments=reply.edited_args if is_edit else None,
        id=digest(call_id, seen, reply.approved, is_edit and reply.edited_args),
    )
    judged = await exchange.conversation.decide(call_id, choice)
    if judged.state == "queued":
        raise HTTPException(503, _QUEUED)
    if judged.cause and judged.cause.code in ("edit_refused", "edit_not_possible"):
        raise HTTPException(422, f"resume: {judged.reason}")
    if judged.accepted and not reply.approved:  # after any other refusal, the events say how the call stands
        exchange.rejected.add(call_id)
    elif judged.accepted and is_edit:
        exchange.edited[call_id] = reply.edited_args
