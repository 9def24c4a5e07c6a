"""AG-UI's own way to run an agent. The front end keeps the conversation, and each of its turns is a Surecall run."""

import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

from ag_ui import core as ui
from fastapi import HTTPException

from surecall._utils.text import digest, fold
from surecall.console import conversations, deciding
from surecall.console.access import Visit, may_decide
from surecall.console.cards import Card
from surecall.console.conversations import Conversation
from surecall.console.deciding import Choice
from surecall.console.streams import Follower, Numbered
from surecall.protocol.limits import MAX_HISTORY_LINES
from surecall.protocol.payloads import SaySignal

_STILL_OPEN = "The run goes on, but this stream has reached its time limit. Send the same request again to follow it."
_INTERRUPT_ID = re.compile(r"(\w{1,64})\.(\w{1,64})\.(\d{1,9})")  # the call, its digest, and the last event sent
_SCHEMAS: dict[str, dict[str, Any]] = {
    "approval": {
        "type": "object",
        "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
        "required": ["approved"],
    },
    "question": {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]},
}


async def run(visit: Visit, agent: str, request: ui.RunAgentInput) -> AsyncIterator[Numbered | None]:
    """The user's last message names the run, so a retry or the answer to an interrupt reaches the same one."""
    lines = [(each, _text(each)) for each in request.messages if each.role in ("user", "assistant")]
    last = max((place for place, (each, _) in enumerate(lines) if each.role == "user"), default=None)
    if last is None:
        raise HTTPException(422, "messages: there is none from the user")
    history = [{"role": each.role, "text": text} for each, text in lines[:last] if text.strip()][-MAX_HISTORY_LINES:]
    message, text = lines[last]
    id = f"ag-ui-{digest(agent, request.thread_id, message.id, text)}"
    conversation = await conversations.start(visit, agent, id, text, history=history)
    answered = [await _answer(conversation, entry) for entry in request.resume or ()]
    return _turn(conversation, request, {version for version, _ in answered}, max((n for _, n in answered), default=0))


def _text(message: Any) -> str:
    if isinstance(message.content, str | None):
        return message.content or ""
    if any(part.type != "text" for part in message.content):
        raise HTTPException(422, "messages: only text is taken here. Send attachments to POST /api/runs")
    return "\n".join(part.text for part in message.content)


async def _answer(conversation: Conversation, entry: ui.ResumeEntry) -> tuple[tuple[str, str], int]:
    """An interrupt that is cancelled rejects its call. With a question, it cancels the run."""
    if not (named := _INTERRUPT_ID.fullmatch(entry.interrupt_id)):
        raise HTTPException(422, "resume: this is not the id of an interrupt")
    visit, payload = conversation.visit, entry.payload if isinstance(entry.payload, dict) else {}
    version, is_resolved = (named[1], named[2]), entry.status == "resolved"
    call = next((each for each in await visit.store.read(conversation.waiting) if each.call_id == named[1]), None)
    if call is None:  # it was settled meanwhile, and the events say how
        return version, int(named[3])
    if call.kind != "question":
        if is_resolved and not isinstance(payload.get("approved"), bool):
            raise HTTPException(422, 'resume: the payload must be {"approved": true} or {"approved": false}')
        verdict: Any = "approve" if is_resolved and payload["approved"] else "reject"
        choice = Choice(verdict=verdict, digest=named[2], reason=str(payload.get("reason") or "")[:2000])
        await deciding.decide(visit, await visit.store.read(deciding.find_version, visit.person, *version), choice)
    elif not is_resolved:
        await conversation.cancel()
    elif isinstance(answer := payload.get("answer"), str) and answer.strip():
        await conversation.say(SaySignal(message=answer, call_id=call.call_id))
    else:
        raise HTTPException(422, 'resume: the payload must be {"answer": "…"}')
    return version, int(named[3])


async def _turn(
    conversation: Conversation, request: ui.RunAgentInput, answered: set[tuple[str, str]], after: int
) -> AsyncIterator[Numbered | None]:
    ids: dict[str, Any] = {"thread_id": request.thread_id, "run_id": request.run_id}
    yield Numbered(ui.RunStartedEvent(**ids))
    follower = Follower(conversation, with_user=False)
    async with contextlib.aclosing(follower.events(after)) as events:
        async for each in events:
            if each is None:
                unanswered = [call for call in follower.pending if (call.call_id, call.digest) not in answered]
                if interrupts := _interrupts(conversation, unanswered, follower.number):
                    yield Numbered(
                        ui.RunFinishedEvent(**ids, outcome=ui.RunFinishedInterruptOutcome(interrupts=interrupts))
                    )
                    return
                yield None
            elif isinstance(each.event, ui.RunFinishedEvent | ui.RunErrorEvent):
                yield Numbered(each.event.model_copy(update=ids if isinstance(each.event, ui.RunFinishedEvent) else {}))
                return
            elif not isinstance(each.event, ui.RunStartedEvent):
                yield Numbered(each.event)
    yield Numbered(ui.RunErrorEvent(code="still_open", message=_STILL_OPEN))


def _interrupts(conversation: Conversation, calls: Sequence[Card], number: int) -> list[ui.Interrupt]:
    """What this person can answer. For all else, the stream stays open."""
    person = conversation.visit.person
    return [
        ui.Interrupt(
            id=f"{call.call_id}.{call.digest}.{number}",
            reason="input_required" if call.kind == "question" else "tool_call",
            message=call.question or (call.preview if isinstance(call.preview, str) else f"Confirm {call.tool}?"),
            tool_call_id=call.call_id,
            response_schema=_SCHEMAS[call.kind],
            expires_at=call.expires_at.isoformat() if call.expires_at else None,
            metadata=call.model_dump(mode="json", include={"tool", "arguments", "runs_as", "preview", "earlier"}),
        )
        for call in calls
        if call.kind == "question"
        or (call.kind == "approval" and may_decide(person, call) and fold(person.name) not in map(fold, call.votes))
    ]
