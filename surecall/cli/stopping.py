"""Running an `async` command. Ctrl-C and SIGTERM cancel it, so its `async with` blocks drain and clean up."""

import asyncio
import functools
import signal
from collections.abc import Awaitable, Callable
from typing import ParamSpec

import typer

from surecall.cli.connection import explained
from surecall.telemetry import core_logs

P = ParamSpec("P")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stoppable(command: Callable[P, Awaitable[None]]) -> Callable[P, None]:
    """A second signal ends the process at once. A command that catches the cancellation exits with 0."""

    @functools.wraps(command)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> None:
        core_logs.forward_to_python()
        with explained():
            asyncio.run(_until_signalled(command(*args, **kwargs)))

    return blocking


async def _until_signalled(work: Awaitable[None]) -> None:
    loop, task, received = asyncio.get_running_loop(), asyncio.ensure_future(work), signal.SIGINT.value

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
        await task
    except asyncio.CancelledError:
        raise typer.Exit(128 + received) from None
