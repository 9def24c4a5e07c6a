"""Passing a reply's text to followers through the store, so that none of it enters Temporal's history."""

import time
from collections.abc import Awaitable, Callable

from surecall.store import stream_chunks
from surecall.store.database import Store, new_id

_EVERY_SECONDS = 0.1


class ChunkWriter:
    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id, self._attempt = store, run_id, new_id("d")
        self._text, self._flushed = "", 0.0
        self._sent: list[str] = []

    async def __aenter__(self) -> Callable[[str], Awaitable[None]]:
        return self._add

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self._flush()

    async def end_with(self, whole: str) -> None:
        """Sends what followers lack of the answer. If they got other text, a new attempt replaces that."""
        if not whole.startswith(sent := "".join(self._sent)):
            self._attempt, sent = new_id("d"), ""
        self._text = whole[len(sent) :]
        await self._flush()

    async def _add(self, text: str) -> None:
        self._text += text
        if time.monotonic() - self._flushed >= _EVERY_SECONDS:
            await self._flush()

    async def _flush(self) -> None:
        text, self._text = self._text, ""
        if text:
            await self._store.write(stream_chunks.add, self._run_id, self._attempt, text)
            self._sent.append(text)
        self._flushed = time.monotonic()
