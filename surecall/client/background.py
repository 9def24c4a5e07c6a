"""The event loop on which a process's synchronous clients do their work."""

import asyncio
import concurrent.futures
import ctypes
import os
import threading
from collections.abc import Coroutine
from typing import Any, ClassVar, TypeVar

from temporalio.runtime import Runtime, TelemetryConfig

T = TypeVar("T")


class Background:
    """Threads do not survive a fork, and nor does Temporal's runtime. So each process makes its own at first use."""

    _current: ClassVar["Background | None"] = None
    _lock = threading.Lock()

    def __init__(self) -> None:
        self.runtime = Runtime(telemetry=TelemetryConfig())
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="surecall-client", daemon=True).start()

    @classmethod
    def of_this_process(cls) -> "Background":
        with cls._lock:
            cls._current = cls._current or cls()
            return cls._current

    @classmethod
    def _after_fork(cls) -> None:
        # Freeing the parent's runtime would wait for ever for its threads. A list would let go of it at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(cls._current))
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
