"""A server that several processes on one machine need, and that any one of them can run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from surecall.local.process import listens
from surecall.protocol.errors import SurecallError

_TRIES = 20


@contextlib.asynccontextmanager
async def shared(port: int, serving: Callable[[], AbstractAsyncContextManager[object]]) -> AsyncIterator[None]:
    """Whenever nothing listens on the port, this process starts the server. So it takes over from one that exits."""
    async with contextlib.AsyncExitStack() as own:

        async def start_if_absent() -> None:
            if not await listens(port):
                await own.aclose()
                await own.enter_async_context(serving())

        async def take_over() -> None:
            while True:
                await asyncio.sleep(1)
                with contextlib.suppress(SurecallError):  # another process was quicker
                    await start_if_absent()

        for tries_left in range(_TRIES, -1, -1):
            try:
                await start_if_absent()
                break
            except SurecallError:  # another process may be starting it
                if not tries_left:
                    raise
                await asyncio.sleep(0.5)
        watching = asyncio.create_task(take_over())
        try:
            yield
        finally:
            watching.cancel()
            await asyncio.wait([watching])
