"""Serving one caller on standard input and output."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future

import anyio
from mcp.server import NotificationOptions
from mcp.server.stdio import stdio_server

from surecall.gateway.numbers import with_rounding_noted
from surecall.gateway.server import Caller, Gateway


class _Input(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        """On a daemon thread. With the SDK's own read, the process could not exit before the client's next line."""
        line = Future[str]()
        line.set_running_or_notify_cancel()

        def read() -> None:
            try:
                text = self.wrapped.readline()
                line.set_result(with_rounding_noted(text) or text)
            except OSError:  # the client has gone
                line.set_result("")

        threading.Thread(target=read, daemon=True).start()
        return await asyncio.wrap_future(line)


class Stdio:
    """Make it before importing the agent: from then on, what any code or child process prints goes to stderr."""

    def __init__(self) -> None:
        self._input = _Input(os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace", closefd=False))
        self._output = anyio.wrap_file(os.fdopen(os.dup(1), "w", encoding="utf-8", closefd=False))
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    async def serve(self, gateway: Gateway, caller: Caller) -> None:
        """Until the client closes the input."""
        server = gateway.server(lambda _: caller)
        try:
            async with stdio_server(self._input, self._output) as (reading, writing):
                await server.run(
                    reading, writing, server.create_initialization_options(NotificationOptions(tools_changed=True))
                )
        except* BrokenPipeError:
            pass  # the client has gone
