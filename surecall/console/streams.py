"""Following a run as server-sent events."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from fastapi import HTTPException
from fastapi.responses import StreamingResponse
from sqlalchemy import Connection
from temporalio.service import RPCError

from surecall.console.cards import Card
from surecall.console.conversations import Conversation
from surecall.console.events import Translator
from surecall.store import audit, stream_chunks
from surecall.store.audit import Record
from surecall.store.indexing import readable_requests
from surecall.store.stream_chunks import Chunk

LONGEST_SECONDS = 900  # of one connection, so that a revoked token stops following
_FASTEST, _SLOWEST = 0.1, 1.0  # seconds between two looks at the store
_ASK_TEMPORAL_SECONDS = 2
_KEEP_ALIVE_SECONDS = 15
_PAGE = 500
_ENDS_A_REPLY = ("replied", "model_failed", "ended")


@dataclass(frozen=True)
class Numbered:
    """Only an event that comes from the store has a number, and so can be resumed from."""

    event: ui.BaseEvent
    number: int | None = None


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


class Follower:
    def __init__(self, conversation: Conversation, *, with_user: bool) -> None:
        self._conversation, self._with_user = conversation, with_user
        self.translator = Translator(conversation.id)
        self.number, self.pending = 0, list[Card]()
        self._seq, self._streamed = 0, 0.0

    async def events(self, after: int) -> AsyncGenerator[Numbered | None]:
        """Those after the given number, until the run has ended. None says that there is nothing new just now."""
        began = asked = time.monotonic()
        pause, store = _FASTEST, self._conversation.visit.store
        while time.monotonic() - began < LONGEST_SECONDS:
            items, pending = await store.read(self._read)
            for event in (event for item in items for event in self.translator.take(item)):
                self.number += 1
                if self.number > after:
                    yield Numbered(event, self.number)
            if pending != self.pending and self.translator.is_in_turn:
                calls = [call.model_dump(mode="json", exclude={"parameters"}) for call in pending]
                yield Numbered(ui.StateSnapshotEvent(snapshot={"pending": calls}))
            self.pending = pending
            if not items and not self._conversation.is_open:
                for event in self.translator.fail("gone", "The run ended in Temporal without recording its end."):
                    yield Numbered(event)
                return
            if not items:
                yield None
            pause = _FASTEST if items else min(pause * 1.2, _SLOWEST)
            await asyncio.sleep(pause)
            has_news = any(isinstance(item, Record) and item.kind in ("started", "ended") for item in items)
            if has_news or time.monotonic() - asked > _ASK_TEMPORAL_SECONDS:
                with contextlib.suppress(RPCError):  # the store still tells what happens
                    self._conversation = await self._conversation.again()
                asked = time.monotonic()

    def _read(self, connection: Connection) -> tuple[list[Record | Chunk], list[Card]]:
        """Text goes before the record that ends its reply. Newer text waits until no record can come before it."""
        conversation, run_id = self._conversation, self._conversation.run_id
        pending = conversation.waiting(connection)
        records = audit.records(connection, run_id, self._seq, _PAGE)
        # Streamed text is not masked, so only the user, who gave any secret in it, gets that.
        chunks = stream_chunks.since(connection, run_id, self._streamed) if conversation.is_own else []
        self._seq = records[-1].seq if records else self._seq
        items: list[Record | Chunk] = []
        for record in records:
            if record.kind in _ENDS_A_REPLY:
                items += [chunk for chunk in chunks if chunk.at <= record.at]
                chunks = [chunk for chunk in chunks if chunk.at > record.at]
            items.append(record)
        if audit.records(connection, run_id, self._seq, 1):
            pending = self.pending
        else:
            items += chunks
        self._streamed = max((item.at for item in items if isinstance(item, Chunk)), default=self._streamed)
        if self._with_user and any(record.kind == "message" for record in records):
            self.translator.said = readable_requests(
                connection, conversation.stored.root_id if conversation.stored else run_id
            )
        return items, pending


def respond(events: AsyncIterator[Numbered | None]) -> EventStream:
    async def lines() -> AsyncIterator[str]:
        encoder, sent = EventEncoder(), time.monotonic()
        with contextlib.suppress(HTTPException):  # the run was deleted, or may no longer be read
            async for each in events:
                if each or time.monotonic() - sent > _KEEP_ALIVE_SECONDS:
                    label = f"id: {each.number}\n" if each and each.number else ""
                    yield label + encoder.encode(each.event) if each else ": waiting\n\n"
                    sent = time.monotonic()

    return EventStream(lines(), headers={"X-Accel-Buffering": "no"})  # or nginx holds the events back
