"""Telling Temporal and the ledger that this worker is alive, even while a tool blocks its event loop."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError
from temporalio import activity
from temporalio.client import Client

from surecall.core.write import Alive
from surecall.protocol.messages import HEARTBEAT_SECONDS
from surecall.store import ledger
from surecall.store.database import Store
from surecall.store.journal import RunNotFound
from surecall.tools.invoking import running_function

logger = logging.getLogger("surecall")

_BEAT_MARGIN_SECONDS = 3  # before the heartbeat timeout
_LOOK_SECONDS = 0.5
_STALL_SECONDS = 1.5
_RENEW_SECONDS = 1.5


@dataclass
class _Heartbeat:
    client: Client
    interval: float
    due: float


def _renew_leases(connection: Connection, tokens: dict[str, str]) -> None:
    for write_id, token in sorted(tokens.items()):
        with contextlib.suppress(RunNotFound):  # it was settled and pruned meanwhile
            ledger.apply(connection, write_id, Alive(token=token))


class Watchdog:
    """Sends heartbeats from the event loop, which also receives cancellations.

    A thread takes over if the loop stalls.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._activities: dict[bytes, _Heartbeat] = {}  # by task token
        self._leases: dict[str, tuple[str, float, float]] = {}  # by token: the write's id, its start and its latest end
        self._stop = threading.Event()
        self._asked_at: float | None = None  # when the event loop was pinged, until it answers
        self._renewer = ThreadPoolExecutor(1, thread_name_prefix="surecall-leases")

    def __enter__(self) -> Self:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._watch, args=[loop], daemon=True, name="surecall-watchdog").start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    @contextlib.contextmanager
    def heartbeats(self) -> Iterator[None]:
        """Lets the server notice a dead worker in seconds, whatever the timeout. A quick activity never sends one."""
        loop, info = asyncio.get_running_loop(), activity.info()
        # A workflow of an earlier release sets a shorter timeout.
        timeout = info.heartbeat_timeout.total_seconds() if info.heartbeat_timeout else HEARTBEAT_SECONDS
        interval = timeout - _BEAT_MARGIN_SECONDS
        # The timeout has been running since the server handed out the task.
        first = min(max(interval - (time.time() - info.started_time.timestamp()), 1), interval)
        heartbeat = self._activities[info.task_token] = _Heartbeat(
            activity.client(), interval, time.monotonic() + first
        )
        timer: asyncio.TimerHandle

        def beat() -> None:
            nonlocal timer
            activity.heartbeat()
            heartbeat.due, timer = time.monotonic() + interval, loop.call_later(interval, beat)

        timer = loop.call_later(first, beat)
        try:
            yield
        finally:
            timer.cancel()
            del self._activities[info.task_token]

    def hold_lease(self, key: str, token: str, seconds: float) -> None:
        now = time.monotonic()
        self._leases[token] = (key, now, now + seconds)

    def drop_lease(self, token: str) -> None:
        self._leases.pop(token, None)

    def due_leases(self) -> dict[str, str]:
        now = time.monotonic()
        return {key: token for token, (key, began, until) in self._leases.copy().items() if began + 1 < now < until}

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        renewal: Future[None] | None = None
        renewed_at, blamed = 0.0, None
        while not self._stop.wait(_LOOK_SECONDS) and not loop.is_closed():
            now, asked_at = time.monotonic(), self._asked_at
            is_time = now - renewed_at >= _RENEW_SECONDS and (renewal is None or renewal.done())
            if is_time and (due := self.due_leases()):
                renewed_at, renewal = now, self._renewer.submit(self._renew, due)
            if asked_at is None:
                self._asked_at = now
                loop.call_soon_threadsafe(self._answer)
            elif now - asked_at > _STALL_SECONDS and blamed != asked_at and (name := running_function(loop)):
                blamed = asked_at
                logger.warning(
                    "%s blocks the worker's event loop: await what it waits for, or make it a plain def", name
                )
            if late := {token: each for token, each in self._activities.copy().items() if now > each.due + 0.2}:
                asyncio.run(self._beat_for_the_loop(late))
        self._renewer.shutdown(wait=False)

    def _answer(self) -> None:
        self._asked_at = None

    def _renew(self, tokens: dict[str, str]) -> None:
        with contextlib.suppress(SQLAlchemyError):  # the lease lapses, and the write counts as in doubt
            self._store.write_now(_renew_leases, tokens)

    async def _beat_for_the_loop(self, late: dict[bytes, _Heartbeat]) -> None:
        async def beat(token: bytes, heartbeat: _Heartbeat) -> None:
            heartbeat.due = time.monotonic() + heartbeat.interval
            handle = heartbeat.client.get_async_activity_handle(task_token=token)
            await handle.heartbeat(rpc_timeout=timedelta(seconds=2))

        # If one was cancelled, its own next heartbeat will learn that.
        await asyncio.gather(*(beat(*each) for each in late.items()), return_exceptions=True)
