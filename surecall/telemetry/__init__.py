"""Logs, traces and metrics. Nothing is exported or served, or even imported, unless it is configured."""

import contextlib
from collections.abc import Iterator

__all__ = ["configured"]


@contextlib.contextmanager
def configured() -> Iterator[None]:
    """Sets up this process's logs, trace export and metrics from the environment, and flushes them on exit.

    Enter it once, before any `Worker` starts.
    """
    from surecall.telemetry import exporters, logs, settings

    chosen = settings.load()
    with logs.to_stderr(chosen), exporters.traces(), exporters.metrics(chosen):
        yield
