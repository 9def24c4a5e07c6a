"""An event loop on simulated time, whose tasks belong to processes that can freeze or die."""

import asyncio
import contextlib
import contextvars
import heapq
import os
import random
import signal
import time
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

from surecall.tools import invoking

EPOCH = 1_800_000_000
_SPIN_SECONDS = 10  # of CPU


@dataclass(eq=False)
class Process:
    agent: object
    is_dead: bool = False
    held: list | None = None  # what it would have run, while it is frozen
    tasks: dict = field(default_factory=dict)


PROCESS = contextvars.ContextVar("process", default=None)


class Stalled(Exception):
    pass


class Loop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now, self._was = 0.0, None
        self.off_the_loop = lambda future, work: future.set_result(work())

    def time(self):
        return self.now

    def require_progress(self, *_):
        was, self._was = self._was, self.now
        if was == self.now:
            raise Stalled("this code spins, and no time passes")

    def create_task(self, coro, **options):
        task = super().create_task(coro, **options)
        context = options.get("context")
        if process := context.get(PROCESS) if context else PROCESS.get():
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop)
            if process.is_dead:
                task.cancel()
        return task

    def run_in_executor(self, executor, function, *arguments):
        self.off_the_loop(future := self.create_future(), lambda: function(*arguments))
        return future

    def thaw(self, process):
        held, process.held = process.held or [], None
        self._ready.extend(held)

    def _write_to_self(self):
        pass

    def _run_once(self):
        ready, scheduled = self._ready, self._scheduled
        while scheduled and (scheduled[0]._cancelled or not ready or scheduled[0]._when <= self.now):
            if not (timer := heapq.heappop(scheduled))._cancelled:
                self.now = max(self.now, timer._when)
                ready.append(timer)
        if not ready and not self._stopping:
            raise Stalled("nothing is left to happen, and the scenario has not ended")
        for _ in range(len(ready)):
            if not (handle := ready.popleft())._cancelled:
                process = handle._context.get(PROCESS)
                if process and process.held is not None:
                    process.held.append(handle)
                else:
                    handle._run()


@contextlib.contextmanager
def simulated(seed):
    """Within it, the process's clocks, threads and random ids follow the loop and the seed."""
    loop = Loop()

    def thread(target, **_):
        return SimpleNamespace(start=lambda: loop.call_soon(target))

    with (
        mock.patch.object(invoking, "threading", SimpleNamespace(Thread=thread)),
        mock.patch.object(time, "time", lambda: EPOCH + loop.now),
        mock.patch.object(time, "monotonic", loop.time),
        mock.patch.object(os, "urandom", random.Random(seed).randbytes),
    ):
        random.seed(seed)
        signal.signal(signal.SIGVTALRM, loop.require_progress)
        signal.setitimer(signal.ITIMER_VIRTUAL, _SPIN_SECONDS, _SPIN_SECONDS)
        try:
            yield loop
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            loop._stopping = False
            loop.close()
