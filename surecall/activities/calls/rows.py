"""Taking the rows that a tool yields, and storing a long list's parts as they are made."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any

from surecall.guards.refusal import Refusal
from surecall.protocol.calls import Call
from surecall.protocol.limits import MAX_ATTACHED_BYTES, MAX_SHOWN_CHARS
from surecall.store import result_parts
from surecall.store.database import Store, new_id
from surecall.tools.attachments import MOST_SEARCHED_ITEMS
from surecall.tools.declaration import AnyTool
from surecall.tools.long_lists import ListInParts, counting_from
from surecall.tools.shaping import checked, dumped, written

_STORE_SECONDS = 5
_PIECE_ROWS, _PIECE_CHARS = 1000, 100_000


class PartWriter:
    """Stores the parts of one result. What an outage keeps it from storing is stored with the result's record."""

    def __init__(self, store: Store, run_id: str, call: Call) -> None:
        self.handle = new_id(result_parts.OUTPUT_PREFIX if call.direct else "r")
        self.unsaved: list[tuple[str, bytes]] = []
        self._store, self._run_id, self._loop = store, run_id, asyncio.get_running_loop()
        self._count = 0

    def keep(self, body: bytes) -> None:
        """It blocks, so it is called in a thread."""
        self._count += 1
        part = (result_parts.part_id(self.handle, self._count), body)
        if not self.unsaved:
            with contextlib.suppress(Exception):  # no fault of the store or of a stopping worker may interrupt a write
                write = self._store.write(result_parts.add, self._run_id, *part)
                asyncio.run_coroutine_threadsafe(write, self._loop).result(_STORE_SECONDS)
                return
        self.unsaved.append(part)

    def discard(self) -> None:
        """Nobody waits for it. Parts that it misses go when their run is pruned."""
        self.unsaved.clear()
        if self._count and not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._store.write(result_parts.discard, self.handle), self._loop)


class Rows:
    """What one call of a tool yields. A read is closed once its result is refused, but a write runs to its end."""

    def __init__(self, tool: AnyTool, call: Call, secrets: list[str], parts: PartWriter) -> None:
        self.count = 0
        self.parts = parts
        self.is_late = False  # nobody waits for it any more
        self._tool, self._writes, self._secrets = tool, call.writes, secrets
        self._refusal: Refusal | None = None
        self._piece: list[Any] = []
        self._due = 1  # the count at which the piece is full
        self._first: list[Any] = []
        self._first_chars = 0
        self._list: ListInParts | None = None

    def take_from(self, function: Callable[[], Any]) -> Any:
        """Calls the tool in its thread. For a generator, the result is `self`, which for an async one is awaited."""
        value = function()
        if inspect.isasyncgen(value):
            return self._take_async(value)
        return self._take(value) if inspect.isgenerator(value) else value

    def result(self) -> tuple[list[Any], ListInParts | None]:
        """The first rows as JSON, which are all of them unless there are parts."""
        if self._refusal:
            raise self._refusal
        return self._first, self._list

    def _take(self, generator: Generator[Any, Any, Any]) -> "Rows":
        def rows() -> Iterator[Any]:
            if (yield from generator) is not None:
                self._refuse(Refusal("invalid_result", "The tool yields its rows, so it cannot also return a value."))

        with self._discarded_on_error(), contextlib.closing(generator):
            for row in rows():
                if self._hold(row):
                    self._write_piece()
                if self._must_stop():
                    break
            self._write_piece()
        return self

    async def _take_async(self, generator: AsyncGenerator[Any, Any]) -> "Rows":
        with self._discarded_on_error():
            async with contextlib.aclosing(generator):
                async for row in generator:
                    if self._hold(row):
                        await asyncio.to_thread(self._write_piece)
                    if self._must_stop():
                        break
            await asyncio.to_thread(self._write_piece)
        return self

    def _must_stop(self) -> bool:
        is_useful = self._refusal is None
        if self.is_late and not (self._writes and is_useful):  # a write that ends late is still recorded
            raise TimeoutError("the tool went on yielding past its timeout")
        return not (is_useful or self._writes)

    def _hold(self, row: Any) -> bool:
        """Copies the row at once, since the tool may change it for the next. Returns whether the piece is full."""
        if self._refusal is None:
            try:
                self._piece += dumped([row], self._tool.returns)
            except Refusal as refusal:
                self._refuse(counting_from(self.count, refusal))
        self.count += 1
        return self.count >= self._due

    def _write_piece(self) -> None:
        piece, self._piece, rows = self._piece, [], _PIECE_ROWS
        try:
            if piece and self._refusal is None:
                chars = self._write(checked(piece, self._secrets))
                rows = max(1, min(rows, 2 * len(piece), _PIECE_CHARS * len(piece) // chars))
        except Refusal as refusal:
            self._refuse(refusal)
        self._due = self.count + rows

    def _write(self, items: list[Any]) -> int:
        """A result that may yet be shown whole, or hold attachments, is kept as if the tool had returned a list."""
        if self._list:
            return self._list.add(items)
        self._first += items
        self._first_chars += (chars := len(written(items)))
        may_hold_files = len(self._first) <= MOST_SEARCHED_ITEMS
        if self._first_chars > (MAX_ATTACHED_BYTES * 3 // 2 if may_hold_files else MAX_SHOWN_CHARS):
            self._list = ListInParts(self._first, (), self._tool.policy.trusted, self.parts.keep)
        return chars

    def _refuse(self, refusal: Refusal) -> None:
        self._refusal = self._refusal or refusal
        self.parts.discard()

    @contextlib.contextmanager
    def _discarded_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.parts.discard()
            raise
