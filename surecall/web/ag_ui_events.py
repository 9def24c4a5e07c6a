"""One AG-UI run: all that the run's user may see, and that their front end does not have yet."""

import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ag_ui import core as ui

from surecall._utils.text import dumps
from surecall.protocol.reasons import reason
from surecall.protocol.updates import Draft, Update, View
from surecall.web.errors import UNREACHABLE
from surecall.web.sse import BROKEN_OFF, KEEP_ALIVE, for_one_connection, line
from surecall.web.threads import OPEN_STATES, Exchange, acted_on, interrupt_of, text_of

DISCARDED = "surecall.discarded"  # a custom event: the text that was streamed under this message id is not the reply

Events = Iterator[ui.BaseEvent]

_STILL_OPEN = "The run goes on, but this stream has reached its time limit. Send the same request again to follow it."
_OUTCOMES = {"done": "ok", "unknown": "outcome_unknown"}


async def events_of(request: ui.RunAgentInput, exchange: Exchange | None) -> AsyncIterator[str]:
    ids: dict[str, Any] = {"thread_id": request.thread_id, "run_id": request.run_id}
    yield line(ui.RunStartedEvent(**ids))
    if exchange is None:
        if isinstance(state := request.state, dict) and isinstance(own := state.get("surecall"), dict):
            yield line(ui.StateSnapshotEvent(snapshot=state | {"pending": [], "surecall": own | {"hasMore": False}}))
        yield line(ui.RunFinishedEvent(**ids))
        return
    front_end = _FrontEnd(exchange, ids)
    try:
        changes = exchange.conversation.run._views_and_drafts()
        async with contextlib.aclosing(for_one_connection(changes)) as watched:
            async for each in watched:
                if each is None:
                    yield KEEP_ALIVE
                    continue
                for event in front_end.of_view(each) if isinstance(each, View) else front_end.of_draft(each):
                    yield line(event)
                if front_end.is_finished:
                    return
        last = front_end.finish() if front_end.is_at_rest else front_end.fail("still_open", _STILL_OPEN)
    except BROKEN_OFF:
        last = front_end.fail("unreachable", UNREACHABLE)
    for event in last:
        yield line(event)


class _FrontEnd:
    """Keeps a copy of the front end's messages, so a new connection neither loses nor repeats anything."""

    def __init__(self, exchange: Exchange, ids: dict[str, Any]) -> None:
        self._exchange, self._ids, request = exchange, ids, exchange.request
        self.is_finished = self.is_at_rest = False
        self._messages: dict[str, Any] = {each.id: each for each in request.messages}
        self._calls = {call.id for each in request.messages for call in getattr(each, "tool_calls", None) or ()}
        self._state = request.state
        self._prefix = ""  # of the ids of this run's answers
        self._turn = 0  # the last whose answer the front end has whole
        self._draft, self._is_writing = "", False  # the id of the answer that it has a part of
        self._news: list[Update] = []  # the writes that have changed since the last answer
        self._answer: str | None = None
        self._has_spoken = False

    def of_view(self, view: View) -> Events:
        exchange = self._exchange
        is_heard = not exchange.message or exchange.message in view.thread
        if view.status and not is_heard:
            yield from self.fail(view.status, view.ending or str(reason("run_cut_short")))
        if view.is_reading or not (is_heard and (view.run_id or view.status)):
            return
        if not self._prefix:
            self._catch_up(view)
        asked = [each for each in view.of_kind("confirmation", "question") if each.call_id not in exchange.dropped]
        yield from self._of_calls(view, asked)
        for answer in view.of_kind("answer"):
            if answer.turn > self._turn:
                yield from self._write(answer.turn, answer.text)
                yield from self._end_message()
                self._turn, self._draft, self._answer, self._news = answer.turn, "", answer.text, []
                self._has_spoken = True
        has_more = any(each.state in OPEN_STATES for each in view.updates) and not view.status
        yield from self._snapshot(view, asked, has_more)
        is_outdated = any((each.call_id, each.digest) in exchange.answered for each in asked)
        self.is_at_rest = view.state != "working" and not is_outdated
        if view.status:
            yield from self._end(view)
        elif self.is_at_rest:
            yield from self._rest(view, asked, has_more)

    def of_draft(self, draft: Draft) -> Events:
        self.is_at_rest = False
        if self._prefix and draft.turn > self._turn:
            yield from self._write(draft.turn, draft.text)

    def _catch_up(self, view: View) -> None:
        """An answer's id has its run and its turn. The last that the front end has may be cut short."""
        self._prefix, answers = f"{view.run_id[-12:]}-", {each.turn: each.text for each in view.of_kind("answer")}
        named = (re.fullmatch(rf"{re.escape(self._prefix)}(\d{{1,9}})-(notice-)?\w+", id) for id in self._messages)
        had = [(int(each[1]), "" if each[2] else each[0]) for each in named if each]
        begun = (view.thread.get(self._exchange.message), self._exchange.after_turn, view.turns)
        self._turn, id = max(had, default=(min(each for each in begun if each is not None), ""))
        text = text_of(self._messages[id]).strip() if id else ""
        if id and (self._turn > view.turns or text != answers.get(self._turn, text).strip()):
            self._turn, self._draft = self._turn - 1, id

    def _of_calls(self, view: View, asked: list[Update]) -> Events:
        edited = self._exchange.edited | {each.call_id: each.arguments for each in asked if each.arguments}
        yield from self._correct(edited)
        for each in asked:
            yield from self._call(each, {"question": each.text} if each.kind == "question" else each.arguments)
        for call_id, _ in self._exchange.answered:
            yield from self._result(call_id, {"outcome": "ok"})
        for call_id in self._exchange.dropped:
            yield from self._result(call_id, {"outcome": "cancelled"})
        for each in view.of_kind("write"):
            if each.call_id in self._calls or each not in self._exchange.before.updates:
                is_rejected = each.call_id in self._exchange.rejected
                outcome = "rejected" if is_rejected else _OUTCOMES.get(each.state or "", each.state)
                if events := [
                    *self._call(each, {}),
                    *self._result(each.call_id, {"outcome": outcome, "text": each.text}),
                ]:
                    self._news.append(each)
                    yield from events

    def _call(self, update: Update, arguments: dict[str, Any] | None) -> Events:
        id, text = update.call_id, dumps(arguments or {})
        if id not in self._calls and not self._is_resumed(id):
            self._calls.add(id)
            yield from self._end_message()
            call = ui.ToolCall(id=id, function=ui.FunctionCall(name=update.tool, arguments=text))
            self._messages[f"call-{id}"] = ui.AssistantMessage(id=f"call-{id}", tool_calls=[call])
            yield ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=update.tool, parent_message_id=f"call-{id}")
            yield ui.ToolCallArgsEvent(tool_call_id=id, delta=text)
            yield ui.ToolCallEndEvent(tool_call_id=id)

    def _correct(self, arguments: dict[str, dict[str, Any]]) -> Events:
        """A front end must not go on showing what was proposed in place of what will run."""
        calls = [call for each in self._messages.values() for call in getattr(each, "tool_calls", None) or ()]
        changed = [
            call for call in calls if call.id in arguments and call.function.arguments != dumps(arguments[call.id])
        ]
        for call in changed:
            call.function.arguments = dumps(arguments[call.id])
        if changed and self._exchange.request.messages:
            yield from self._end_message()
            yield ui.MessagesSnapshotEvent(messages=list(self._messages.values()))

    def _is_resumed(self, call_id: str) -> bool:
        return any(f".{call_id}." in each.interrupt_id for each in self._exchange.request.resume or ())

    def _result(self, call_id: str, told: dict[str, Any]) -> Events:
        """A later one replaces it. The user's own rejection stays what it is."""
        id, content = f"result-{call_id}", dumps(told)
        had = text_of(self._messages[id]) if id in self._messages else ""
        if had.replace('"rejected"', '"not_done"') != content.replace('"rejected"', '"not_done"'):
            self._messages[id] = ui.ToolMessage(id=id, tool_call_id=call_id, content=content)
            yield ui.ToolCallResultEvent(message_id=id, tool_call_id=call_id, content=content, role="tool")

    def _write(self, turn: int, text: str) -> Events:
        """Brings the answer of a turn up to this text."""
        had = text_of(self._messages[self._draft]) if self._draft else ""
        if not (text.startswith(had.rstrip()) and self._draft.startswith(f"{self._prefix}{turn}-")):
            yield from self._discard()
            self._draft, had = f"{self._prefix}{turn}-{secrets.token_hex(4)}", ""
        self._messages[self._draft] = ui.AssistantMessage(id=self._draft, content=had + (rest := text[len(had) :]))
        if rest and not self._is_writing:
            self._is_writing = True
            yield ui.TextMessageStartEvent(message_id=self._draft, role="assistant")
        if rest:
            yield ui.TextMessageContentEvent(message_id=self._draft, delta=rest)

    def _end_message(self) -> Events:
        if self._is_writing:
            self._is_writing = False
            yield ui.TextMessageEndEvent(message_id=self._draft)

    def _discard(self) -> Events:
        """Only a snapshot takes a message back. It would also take all that the request left out."""
        yield from self._end_message()
        if id := self._draft:
            self._draft = ""
            del self._messages[id]
            yield ui.CustomEvent(name=DISCARDED, value={"messageId": id})
            if self._exchange.request.messages:
                yield ui.MessagesSnapshotEvent(messages=list(self._messages.values()))

    def _snapshot(self, view: View, asked: list[Update], has_more: bool) -> Events:
        if isinstance(self._state, dict | None):
            waiting = [*asked, *(each for each in view.of_kind("write") if each.state == "waiting")]
            pending = [each.model_dump(mode="json", exclude_defaults=True) for each in waiting]
            own = {"run": self._exchange.conversation.id, "hasMore": has_more, "actedOn": acted_on(self._state, view)}
            if (state := {**(self._state or {}), "pending": pending, "surecall": own}) != self._state:
                self._state = state
                yield ui.StateSnapshotEvent(snapshot=state)

    def _rest(self, view: View, asked: list[Update], has_more: bool) -> Events:
        """The AG-UI run ends, so that the user can write. With nothing to tell yet, it waits for news."""
        exchange, may_decide = self._exchange, self._exchange.conversation.caller.may_decide
        interrupts = [
            interrupt_of(each, exchange.thread, view.turns) for each in asked if may_decide or each.kind == "question"
        ]
        if interrupts:
            yield from self.finish(ui.RunFinishedInterruptOutcome(interrupts=interrupts))
            return
        unsettled = [each for each in self._news if each in view.updates and each.state not in ("done", "not_done")]
        for each in [*unsettled, *asked][-1:]:  # the model cannot speak while its call waits
            yield from self._discard()
            id, self._has_spoken = f"{self._prefix}{self._turn}-notice-{secrets.token_hex(4)}", True
            yield ui.TextMessageStartEvent(message_id=id, role="assistant")
            yield ui.TextMessageContentEvent(message_id=id, delta=each.text)
            yield ui.TextMessageEndEvent(message_id=id)
        if self._has_spoken or exchange.dropped or (view.state == "idle" and not has_more):
            is_stopped = exchange.dropped and not exchange.message
            yield from self.finish(ui.RunFinishedCancelledOutcome() if is_stopped else None)

    def _end(self, view: View) -> Events:
        if view.status in ("completed", "cancelled"):
            return self.finish(ui.RunFinishedCancelledOutcome() if view.status == "cancelled" else None)
        return self.fail(view.status, view.ending)

    def finish(self, outcome: Any = None) -> Events:
        yield from self._discard()
        self.is_finished = True
        yield ui.RunFinishedEvent(**self._ids, outcome=outcome, result=None if outcome else self._answer)

    def fail(self, code: str, message: str) -> Events:
        yield from self._discard()
        self.is_finished = True
        yield ui.RunErrorEvent(code=code, message=message)
