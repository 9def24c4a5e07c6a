"""A run's audit and its streamed text as AG-UI events. The same records always give the same events."""

from collections.abc import Iterator
from typing import Any

from ag_ui import core as ui

from surecall._utils.text import dumps
from surecall.protocol.payloads import SUCCEEDED
from surecall.store.audit import Record
from surecall.store.call_records import CallRecords
from surecall.store.stream_chunks import Chunk
from surecall.web.ag_ui_events import DISCARDED


class Translator:
    """Each turn is one run of AG-UI, and the whole Surecall run is its thread."""

    def __init__(self, thread_id: str) -> None:
        self.thread_id, self.turn, self.is_in_turn = thread_id, 0, False
        self.said: dict[str, str] | None = None  # the user's messages by id, where they are to be sent too
        self._queued: list[Record] = []
        self._has_called = False  # in this turn
        self._has_ended = False
        self._is_session = False  # whose answers are given elsewhere, so that all of it is one turn
        self._calls: dict[str, CallRecords] = {}
        self._announced: set[str] = set()
        self._questions: set[str] = set()  # a message ends the turn of one that waits
        self._draft_id = self._draft = ""

    def take(self, item: Record | Chunk) -> Iterator[ui.BaseEvent]:
        if isinstance(item, Chunk):
            yield from self._stream(item)
        elif item.kind == "message" and self._is_session and not item.call_id:
            yield from self._begin(item)
        elif item.kind == "message":
            self._queued += [] if item.call_id else [item]
            yield from self.finish() if self._questions and not item.call_id else ()
        elif item.kind == "set_aside":
            yield from self.finish() if self._queued and self._has_called else ()
        elif item.kind == "turn_stopped":
            yield from self.finish(outcome=ui.RunFinishedCancelledOutcome())
        elif item.call_id:
            yield from self._call(item)
        elif item.kind == "resumed" or (item.kind == "started" and item.data.get("type") != "agent"):
            self._is_session, self._has_ended = item.data.get("type") == "session", False
            yield from self._begin()
        elif item.kind == "model_failed" or item.data.get("unusable"):
            yield from self._discard()
        elif item.kind == "replied" and item.data.get("text"):
            yield from self._text(item, str(item.data["text"]))
        elif item.kind == "answered":
            yield from self._text(item, str(item.data.get("answer", "")))
            yield from self.finish(result=item.data.get("answer"))
        elif item.kind == "ended":
            yield from self._end(str(item.data.get("status")), str(item.data.get("reason", "")))
            return
        if self._queued and not self.is_in_turn:
            yield from self._begin(self._queued.pop(0))

    def finish(self, **fields: Any) -> Iterator[ui.BaseEvent]:
        yield from self._discard()
        if self.is_in_turn:
            self.is_in_turn = False
            yield ui.RunFinishedEvent(thread_id=self.thread_id, run_id=f"turn-{self.turn}", **fields)

    def fail(self, code: str, message: str) -> Iterator[ui.BaseEvent]:
        yield from self._discard()
        if self.is_in_turn or not self.turn:
            self.is_in_turn = False
            yield ui.RunErrorEvent(code=code, message=message)

    def _begin(self, message: Record | None = None) -> Iterator[ui.BaseEvent]:
        if not self.is_in_turn:
            self.turn, self.is_in_turn, self._has_called = self.turn + 1, True, False
            self._questions.clear()
            yield ui.RunStartedEvent(thread_id=self.thread_id, run_id=f"turn-{self.turn}")
        if message and self.said is not None:
            id = str(message.data.get("message_id"))
            yield ui.TextMessageStartEvent(message_id=id, role="user")
            yield ui.TextMessageContentEvent(message_id=id, delta=self.said.get(id, " "))
            yield ui.TextMessageEndEvent(message_id=id)

    def _end(self, status: str, reason: str) -> Iterator[ui.BaseEvent]:
        self._has_ended = True
        if status in ("completed", "cancelled"):
            return self.finish(outcome=ui.RunFinishedCancelledOutcome() if status == "cancelled" else None)
        return self.fail(status, reason or status)

    def _stream(self, chunk: Chunk) -> Iterator[ui.BaseEvent]:
        if not self.is_in_turn:  # from an attempt that was given up
            return
        if chunk.attempt != self._draft_id:
            yield from self._discard()
            self._draft_id = chunk.attempt
            yield ui.TextMessageStartEvent(message_id=chunk.attempt, role="assistant")
        self._draft += chunk.text
        yield ui.TextMessageContentEvent(message_id=chunk.attempt, delta=chunk.text)

    def _text(self, record: Record, text: str) -> Iterator[ui.BaseEvent]:
        """What was streamed is completed, or discarded where the reply turned out otherwise."""
        yield from self._begin()  # the end of a call may have the model answer again, with no message
        if not text.startswith(self._draft.rstrip()):
            yield from self._discard()
        if rest := text[len(self._draft) :]:
            yield from self._stream(Chunk(record.at, self._draft_id or f"reply-{record.hash[:16]}-{record.seq}", rest))
        if self._draft_id:
            yield ui.TextMessageEndEvent(message_id=self._draft_id)
        self._draft_id = self._draft = ""

    def _discard(self) -> Iterator[ui.BaseEvent]:
        if id := self._draft_id:
            self._draft_id = self._draft = ""
            yield ui.TextMessageEndEvent(message_id=id)
            yield ui.CustomEvent(name=DISCARDED, value={"messageId": id})

    def _call(self, record: Record) -> Iterator[ui.BaseEvent]:
        """A call is announced once it has been checked, since until then its arguments may be masked whole."""
        id = record.call_id
        if record.kind == "proposed":
            self._calls[id] = CallRecords(id, record.tool, record.at)
            self._has_called = True
        if (call := self._calls.get(id)) is None:
            return
        call.records.append(record)
        if record.kind in ("proposed", "settled") and not self._has_ended:
            yield from self._begin()
        if not self.is_in_turn:
            return
        if record.kind == "asked" and record.data.get("question") == "question":
            self._questions.add(id)
        elif record.kind == "settled":
            self._questions.discard(id)
        if record.kind in ("validated", "settled") and id not in self._announced:
            self._announced.add(id)
            yield from self._discard()
            yield ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=call.tool)
            yield ui.ToolCallArgsEvent(tool_call_id=id, delta=dumps(call.arguments))
            yield ui.ToolCallEndEvent(tool_call_id=id)
        if record.kind == "settled":
            outcome = record.data.get("outcome")
            told = (
                {"result": call.last("returned").get("result")}
                if outcome in SUCCEEDED
                else {"error": record.data.get("message")}
            )
            content = dumps({"outcome": outcome, **told})
            yield ui.ToolCallResultEvent(message_id=f"result-{id}", tool_call_id=id, content=content, role="tool")
            del self._calls[id]
            self._announced.remove(id)
