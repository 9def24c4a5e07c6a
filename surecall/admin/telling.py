"""Telling a call's followers what has become of it. Consoles do this for cards, and workers for the notice `ended`."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from surecall.activities.notify import SECONDS, wants_ended
from surecall.agent import Agent
from surecall.guards.refusal import Refusal
from surecall.store import followers
from surecall.store.followers import Follower
from surecall.store.standing import standing
from surecall.store.tenants import TenantStore
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke

PAUSE_SECONDS = 0.5
_TURN_SECONDS = SECONDS + 15  # after this long, a process that took a follower is taken to have died
_MOST_BACKOFF = 300
_STOP_SECONDS = 5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Told:
    pause: float = 0  # before the service is sent anything else
    again_in: float | None = None  # to look again even if no wait changes
    columns: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Teller:
    store: TenantStore
    service: str
    tell: Callable[[Follower], Awaitable[Told]]
    attempts: int
    pace: float = 0  # the pause after a failure

    async def run_forever(self) -> None:
        while True:
            step = asyncio.create_task(self._step())
            try:
                was_busy = await asyncio.shield(step)
            except asyncio.CancelledError:  # a card that is cut off here would be posted again
                await asyncio.wait([step], timeout=_STOP_SECONDS)
                step.cancel()
                raise
            except Exception as error:  # the database is away; the next step tries again
                was_busy = False
                _log.warning("Notices for %s cannot be read or recorded: %r", self.service, error)
            await asyncio.sleep(0 if was_busy else min(PAUSE_SECONDS, self.pace or PAUSE_SECONDS))

    async def _step(self) -> bool:
        if not await self.store.read(followers.next_due, self.service):
            return False
        if (taken := await self.store.write(followers.take, self.service, _TURN_SECONDS)) is None:
            return False
        try:
            async with asyncio.timeout(SECONDS + 1):
                told = await self.tell(taken)
        except Exception as error:
            told = self._failed(taken, error)
        columns = {"failures": 0, "problem": "", **told.columns}
        await self.store.write(followers.finish, taken, told.pause, told.again_in, **columns)
        return True

    def _failed(self, taken: Follower, error: Exception) -> Told:
        fault, failures = classify(error, writes=False), taken.failures + 1
        problem = Refusal(fault.error_type, fault.message).message
        if problem != taken.problem:
            _log.warning("A notice for %s about the call %s failed: %s", self.service, taken.call_id, problem)
        again_in = min(2 ** (failures - 1), _MOST_BACKOFF) if failures < self.attempts else None
        return Told(max(self.pace, fault.retry_after or 0), again_in, {"failures": failures, "problem": problem})


def of_endings(store: TenantStore, agent: Agent) -> Teller:
    async def tell(follower: Follower) -> Told:
        found = await store.read(standing, follower)
        if not (found and found.call.ending) or (shown := f"{found.call.ending} {follower.digest}") == follower.shown:
            return Told()
        for notifier in filter(wants_ended, agent.notify[follower.notifier : follower.notifier + 1]):
            await invoke(functools.partial(notifier, found.call), SECONDS)
        return Told(columns={"shown": shown})

    return Teller(store, followers.of_agent(agent.name), tell, attempts=5)
