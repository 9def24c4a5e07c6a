"""Following a run as server-sent events."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator

from ag_ui import core as ui
from sqlalchemy import Connection
from temporalio.service import RPCError

from surecall.console.cards import Card
from surecall.console.conversations import Conversation
from surecall.console.events import Translator
from surecall.store import audit, stream_chunks
from surecall.store.audit import Record
from surecall.store.indexing import readable_requests
from surecall.store.stream_chunks import Chunk
from surecall.web.sse import BROKEN_OFF, KEEP_ALIVE, for_one_connection, line

_FASTEST, _SLOWEST = 0.1, 1.0  # seconds between two looks at the store
_ASK_TEMPORAL_SECONDS = 2
_PAGE = 500
_ENDS_A_REPLY = ("replied", "model_failed", "ended")


class Follower:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self.translator = Translator(conversation.id)
        self.number, self.pending = 0, list[Card]()
        self._seq, self._streamed = 0, 0.0

    async def events(self, after: int) -> AsyncGenerator[str]:
        """Those after the given number, until the run has ended. Only those from the store have a number."""
        asked = time.monotonic()
        pause, store = _FASTEST, self._conversation.visit.store
        while True:
            items, pending = await store.read(self._read)
            for event in (event for item in items for event in self.translator.take(item)):
                self.number += 1
                if self.number > after:
                    yield line(event, self.number)
            if pending != self.pending and self.translator.is_in_turn:
                self.pending = pending
                calls = [call.model_dump(mode="json", exclude={"parameters"}) for call in pending]
                yield line(ui.StateSnapshotEvent(snapshot={"pending": calls}))
            if not items and not self._conversation.is_open:
                for event in self.translator.fail("gone", "The run ended in Temporal without recording its end."):
                    yield line(event)
                return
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
        if any(record.kind == "message" for record in records):
            self.translator.said = readable_requests(
                connection, conversation.stored.root_id if conversation.stored else run_id
            )
        return items, pending


async def lines_of(conversation: Conversation, after: int) -> AsyncIterator[str]:
    with contextlib.suppress(*BROKEN_OFF):
        async with contextlib.aclosing(for_one_connection(Follower(conversation).events(after))) as lines:
            async for each in lines:
                yield each or KEEP_ALIVE
