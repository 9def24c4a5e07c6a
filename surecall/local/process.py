"""A child process that the terminal's Ctrl-C does not reach, and that cannot outlive this one."""

import asyncio
import os
import re
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from surecall.protocol.errors import SurecallError

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.03
PROBE_SECONDS = 2
START_SECONDS = 60
START_ATTEMPTS = 5
TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# The read returns when this process's end of the pipe closes, which even `kill -9` does.
KILL_GROUP_WHEN_ORPHANED = "trap '' HUP INT TERM; read _; kill -s KILL 0"


class Child:
    """Runs `command` in a process group of its own, led by a shell that kills the group once this process is gone."""

    def __init__(self, name: str, command: Sequence[str | Path], log: Path, env: Mapping[str, str]) -> None:
        if os.name != "posix":
            raise SurecallError(f"Surecall starts {name} only on Linux and macOS. On Windows, use WSL.")
        self._name, self._log = name, log
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", KILL_GROUP_WHEN_ORPHANED],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            with log.open("wb") as output:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    process_group=self._guard.pid,
                )
        except OSError as error:
            self._guard.communicate()
            raise SurecallError(f"Cannot start {name}: {error}.") from None
        self.pid = self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    async def wait_until(self, ready: Callable[[], Awaitable[bool]], seconds: float) -> None:
        """Returns once the child is ready. In any other case, cancellation included, the child is ended."""
        try:
            async with asyncio.timeout(seconds):
                while not await ready():
                    if not self.running and not await ready():
                        raise self._failure("stopped")
                    await asyncio.sleep(POLL_SECONDS)
        except BaseException as error:
            self.stop()
            if isinstance(error, TimeoutError):
                raise self._failure(f"was not ready after {seconds:g} s") from None
            raise

    async def finish(self, seconds: float) -> None:
        """Waits for a child that does one job. Raises `SurecallError` unless it succeeds."""

        async def succeeded() -> bool:
            return self._process.poll() == 0

        await self.wait_until(succeeded, seconds)
        self.stop()

    def stop(self) -> None:
        """Kills the group. Temporal and Ollama both survive a crash, and a polite stop takes them seconds."""
        if self._guard.returncode is None:  # until the guard is reaped, its id cannot name another group
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self._process.wait()

    def output(self) -> str:
        return TERMINAL_CODES.sub("", self._log.read_text(encoding="utf-8", errors="replace"))

    def last_line(self) -> str:
        return self.output().strip().rpartition("\n")[2][-300:] or "no output"

    def _failure(self, what: str) -> SurecallError:
        return SurecallError(f"{self._name} {what}: {self.last_line()} (see {self._log})")


async def start_server(launch: Callable[[], Child], answers: Callable[[], Awaitable[bool]]) -> Child:
    """Launches again when another program takes a port first, be it one that `launch` picked or the server itself."""

    async def ready() -> bool:
        with suppress(TimeoutError):  # whoever took the port may never answer
            return await asyncio.wait_for(answers(), PROBE_SECONDS) and child.running
        return False

    attempts_left = START_ATTEMPTS
    while True:
        child, attempts_left = launch(), attempts_left - 1
        try:
            await child.wait_until(ready, START_SECONDS)
            return child
        except SurecallError:
            if not attempts_left or "address already in use" not in child.output():
                raise


def usable_port(port: int = 0) -> int:
    """Returns `port`, or a free one for 0. Raises `OSError` when it cannot be listened on."""
    with socket.create_server((LOOPBACK, port)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()  # in TIME_WAIT, the port goes only to a server that asks for it by number
        return int(listener.getsockname()[1])


async def listens(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True
