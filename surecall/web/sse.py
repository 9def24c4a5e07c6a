"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeVar

from fastapi import HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from temporalio.service import RPCError

from surecall.protocol.errors import SurecallError

T = TypeVar("T")

LONGEST_SECONDS = 900  # of one connection, so that someone who is signed out stops following
KEEP_ALIVE = ": waiting\n\n"
BROKEN_OFF = (HTTPException, RPCError, SurecallError)  # the run was deleted, or Temporal cannot be reached
_KEEP_ALIVE_SECONDS = 15


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, lines: AsyncIterator[str], status_code: int = 200) -> None:
        # Without the second, nginx holds the events back.
        super().__init__(lines, status_code, {"Cache-Control": "no-store", "X-Accel-Buffering": "no"})


def line(event: BaseModel, id: int | None = None) -> str:
    data = f"data: {event.model_dump_json(by_alias=True)}\n\n"
    return f"id: {id}\n{data}" if id else data


async def for_one_connection(items: AsyncGenerator[T]) -> AsyncGenerator[T | None]:
    """Yields None where a proxy would take the silence for a dead connection."""
    loop = asyncio.get_running_loop()
    deadline, coming = loop.time() + LONGEST_SECONDS, asyncio.ensure_future(anext(items))
    try:
        while (left := deadline - loop.time()) > 0:
            await asyncio.wait([coming], timeout=min(left, _KEEP_ALIVE_SECONDS))
            if not coming.done():
                yield None
                continue
            try:
                item = coming.result()
            except StopAsyncIteration:
                return
            yield item
            coming = asyncio.ensure_future(anext(items))
    finally:
        coming.cancel()
