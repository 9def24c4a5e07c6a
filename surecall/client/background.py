"""The event loop on which a process's synchronous clients do their work."""

import asyncio
import atexit
import concurrent.futures
import ctypes
import os
import threading
import time
from collections.abc import Coroutine
from typing import Any, ClassVar, TypeVar

from temporalio.runtime import Runtime, TelemetryConfig

T = TypeVar("T")
_EXIT_SECONDS = 0.1  # for the runtime's thread to hand over its last result: Python aborts if it is still at that
_THREADS = "TOKIO_WORKER_THREADS"


def _runtime_with_one_thread() -> Runtime:
    """A second thread would sleep in a table that the whole process shares, and that a fork leaves corrupt."""
    before, os.environ[_THREADS] = os.environ.get(_THREADS), "1"
    try:
        return Runtime(telemetry=TelemetryConfig())
    finally:
        del os.environ[_THREADS]
        os.environ.update({_THREADS: before} if before else {})


class Background:
    """Threads do not survive a fork, and nor does Temporal's runtime. So each process makes its own at first use."""

    _current: ClassVar["Background | None"] = None
    _lock = threading.Lock()

    def __init__(self) -> None:
        self.runtime = _runtime_with_one_thread()
        # It is never freed, not even at exit. In a forked child, that would wait for ever for the parent's thread.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.runtime))
        atexit.register(time.sleep, _EXIT_SECONDS)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="surecall-client", daemon=True).start()

    @classmethod
    def of_this_process(cls) -> "Background":
        with cls._lock:
            cls._current = cls._current or cls()
            return cls._current

    @classmethod
    def _after_fork(cls) -> None:
        cls._current, cls._lock = None, threading.Lock()

    def run(self, work: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            if not concurrent.futures.wait([future], timeout).done:
                raise TimeoutError(f"the wait ended after {timeout:g} s, and the run goes on")
            return future.result()
        finally:
            future.cancel()  # after a timeout or Ctrl-C


os.register_at_fork(after_in_child=Background._after_fork)
