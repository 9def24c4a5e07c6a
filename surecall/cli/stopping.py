"""Running an `async` command. Ctrl-C and SIGTERM cancel it, so its `async with` blocks drain and clean up."""

import asyncio
import functools
import signal
from collections.abc import Awaitable, Callable
from typing import Any

import typer
from temporalio.service import RPCError

from surecall.cli.connection import refusal

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stoppable(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """A second signal ends the process at once. A command that catches the cancellation exits with 0."""

    async def run(arguments: dict[str, Any]) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        received = signal.SIGINT.value

        def stop(number: int, _: object) -> None:
            nonlocal received
            received = number
            for each in _SIGNALS:
                signal.signal(each, signal.SIG_DFL)
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)

        for each in _SIGNALS:
            signal.signal(each, stop)
        try:
            await command(**arguments)
        except asyncio.CancelledError:
            raise typer.Exit(128 + received) from None
        except RPCError as error:
            raise refusal(error) from None

    @functools.wraps(command)
    def blocking(**arguments: Any) -> None:
        asyncio.run(run(arguments))

    return blocking
