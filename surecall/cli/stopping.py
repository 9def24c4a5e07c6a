"""Running an `async` command. Ctrl-C and SIGTERM cancel it, so its `async with` blocks drain and clean up."""

import asyncio
import contextlib
import functools
import logging
import signal
from collections.abc import Awaitable, Callable
from typing import ParamSpec

import typer
from sqlalchemy.exc import DBAPIError
from temporalio import runtime
from temporalio.service import RPCError

from surecall.cli.connection import refusal
from surecall.errors import SurecallError

P = ParamSpec("P")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stoppable(command: Callable[P, Awaitable[None]]) -> Callable[P, None]:
    """A second signal ends the process at once. A command that catches the cancellation exits with 0."""

    @functools.wraps(command)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> None:
        _keep_temporal_off_stdout()
        try:
            asyncio.run(_until_signalled(command(*args, **kwargs)))
        except RPCError as error:
            raise refusal(error) from None
        except DBAPIError as error:
            raise SurecallError(f"the database failed ({error.orig}): check it with `surecall doctor`") from None

    return blocking


def _keep_temporal_off_stdout() -> None:
    """The SDK's Rust core would print its warnings there, in the middle of a command's JSON."""
    to_python = runtime.LogForwardingConfig(logging.getLogger("temporalio"))
    logs = runtime.LoggingConfig(filter=runtime.LoggingConfig.default.filter, forwarding=to_python)
    with contextlib.suppress(RuntimeError):  # JSON logs have seen to it already
        runtime.Runtime.set_default(runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs)))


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
