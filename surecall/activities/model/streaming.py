"""Passing a reply's text to followers through the store, and to its user in a heartbeat.

Neither enters Temporal's history.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.service import RPCError

from surecall.protocol.updates import Draft
from surecall.store import stream_chunks
from surecall.store.database import Store, new_id

_EVERY_SECONDS = 0.1
_MOST_CHARS = 30_000


class ChunkWriter:
    def __init__(self, store: Store, run_id: str, turn: int) -> None:
        self._turn = turn
        self._store, self._run_id, self._attempt = store, run_id, new_id("d")
        self._text, self._flushed = "", 0.0
        self._sent: list[str] = []
        self._lock = asyncio.Lock()
        self._later: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Callable[[str], Awaitable[None]]:
        return self._add

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                await self._flush()
        finally:
            if self._later:
                self._later.cancel()

    async def end_with(self, whole: str) -> None:
        """Sends what followers lack of the answer. If they got other text, a new attempt replaces that."""
        if not whole.startswith(sent := "".join(self._sent)):
            self._attempt, self._sent, sent = new_id("d"), [], ""
        self._text = whole[len(sent) :]
        await self._flush()

    async def _add(self, text: str) -> None:
        self._text += text
        if time.monotonic() - self._flushed >= _EVERY_SECONDS:
            await self._flush()
        elif self._later is None:
            self._later = asyncio.create_task(self._flush_later())

    async def _flush_later(self) -> None:
        """The model may pause, and its last words must not wait for the next."""
        while self._text:
            await asyncio.sleep(_EVERY_SECONDS)
            await self._flush()
        self._later = None

    async def _flush(self) -> None:
        async with self._lock:
            if text := self._text:
                await self._store.write(stream_chunks.add, self._run_id, self._attempt, text)
                self._text = self._text[len(text) :]
                self._sent.append(text)
                await self._beat()
            self._flushed = time.monotonic()

    async def _beat(self) -> None:
        """`activity.heartbeat` would send at most one a second."""
        draft = Draft(attempt=self._attempt, text="".join(self._sent), turn=self._turn)
        if self._turn and len(draft.text) <= _MOST_CHARS:
            handle = activity.client().get_async_activity_handle(task_token=activity.info().task_token)
            try:
                await handle.heartbeat(draft.model_dump(), rpc_timeout=timedelta(seconds=2))
            except AsyncActivityCancelledError:
                raise asyncio.CancelledError from None
            except RPCError:
                pass  # the answer itself brings the text
