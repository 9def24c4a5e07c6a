"""Running a user's function, blocking or not, so that nothing it does can stop the worker."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_TASK_PREFIX = "surecall: "


@dataclass(frozen=True)
class Ended:
    value: Any = None
    error: BaseException | None = None

    def result(self) -> Any:
        if self.error is None:
            return self.value
        if isinstance(self.error, Exception):
            raise self.error
        raise RuntimeError(f"the function raised {type(self.error).__name__}")


class Invocation:
    """Starts at once. `ended` resolves whenever the function ends, which for a thread may be after its timeout."""

    def __init__(
        self, function: Callable[[], Any], on_entry: Callable[[], None] = lambda: None, name: str = ""
    ) -> None:
        """`on_entry` runs at the last moment, in the function's own thread or task, and may raise to stop it."""
        self._loop = asyncio.get_running_loop()
        inner = getattr(function, "func", function)
        self._name = _TASK_PREFIX + (name or getattr(inner, "__qualname__", "a hook"))
        self._task: asyncio.Task[None] | None = None
        self.ended: asyncio.Future[Ended] = self._loop.create_future()
        if inspect.iscoroutinefunction(function):
            self._task = self._loop.create_task(self._await(function, on_entry), name=self._name)
        else:
            # A thread of its own: in a pool, functions that never return would starve all other runs.
            run = functools.partial(contextvars.copy_context().run, self._block, function, on_entry)
            threading.Thread(target=run, daemon=True, name="surecall-tool").start()

    async def wait(self, timeout: float) -> Ended | None:
        """None when time runs out. A coroutine is then cancelled; a thread cannot be."""
        try:
            while timeout > 0 and not self.ended.done():  # in slices: a stall of the event loop costs it only one
                await asyncio.wait([self.ended], timeout=min(timeout, 1))
                timeout -= 1
            return self.ended.result() if self.ended.done() else None
        finally:
            if self._task and not self.ended.done():
                self._task.cancel()

    async def _await(self, function: Callable[[], Any], on_entry: Callable[[], None] = lambda: None) -> None:
        try:
            on_entry()
            self.ended.set_result(Ended(await function()))
        except BaseException as error:  # SystemExit would end the event loop
            self.ended.set_result(Ended(error=error))

    def _block(self, function: Callable[[], Any], on_entry: Callable[[], None]) -> None:
        try:
            on_entry()
            ended = Ended(function())
        except BaseException as error:
            ended = Ended(error=error)
        with contextlib.suppress(RuntimeError):  # the worker has gone
            self._loop.call_soon_threadsafe(self._returned, ended)

    def _returned(self, ended: Ended) -> None:
        if inspect.isawaitable(ended.value):  # a plain wrapper around an `async def`
            self._task = self._loop.create_task(self._await(lambda: ended.value), name=self._name)
        else:
            self.ended.set_result(ended)


async def invoke(function: Callable[[], Any], timeout: float) -> Any:
    ended = await Invocation(function).wait(timeout)
    if ended is None:
        raise TimeoutError(f"no answer within {timeout:g} s")
    return ended.result()


def running_function(loop: asyncio.AbstractEventLoop) -> str | None:
    """The user's function that has the event loop now. Any thread may ask."""
    name = task.get_name() if (task := asyncio.current_task(loop)) else ""
    return name.removeprefix(_TASK_PREFIX) if name.startswith(_TASK_PREFIX) else None
