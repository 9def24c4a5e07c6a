"""Waiting for a slot of a rate-limited API."""

import asyncio
import math
import random
import time

from surecall.activities.runtime import Runtime
from surecall.store import rates
from surecall.store.journal import new_id
from surecall.wire import CALL_SLACK_SECONDS, Call

_LONGEST_WAIT = 3.0  # a longer one goes back to the workflow as a timer
_POLL_SECONDS = 0.05


class Gate:
    def __init__(self, runtime: Runtime, api: str | None, call: Call) -> None:
        self._store, self._api, self._call = runtime.store, api, call
        self._limit = runtime.limits.get(api or "")
        self._id = new_id("s")
        self._give_up = time.monotonic() + _LONGEST_WAIT
        self._leased = False
        self.closes_at = math.inf  # the tool must be entered by then

    async def wait(self, lead: float) -> float:
        """0 once the slot has come; else the seconds after which to ask again."""
        while self._api is not None:
            within = self._give_up - time.monotonic()
            pause = await self._try(self._api, lead, max(within, lead + 0.001))
            if pause == 0:
                break
            if pause is not None and pause > within:
                return max(0.1, pause - _LONGEST_WAIT / 2) + random.random() / 2  # apart, or all return at once
            if within <= 0:
                return 0.1 + random.random()
            await asyncio.sleep(pause or _POLL_SECONDS * (1 + random.random()))
        return 0

    async def _try(self, api: str, lead: float, within: float) -> float | None:
        if self._limit is None:
            return await self._store.read(rates.held_for, api)
        wanted = rates.Wanted(self._id, self._call.id, self._call.timeout + CALL_SLACK_SECONDS, lead, within)
        slot = await self._store.write(rates.reserve, api, self._limit, wanted)
        if isinstance(slot, rates.Busy):
            return slot.seconds
        self._leased = bool(self._limit.in_flight)
        self.closes_at = slot.at + rates.LATENESS if self._limit.calls else math.inf
        if (pause := slot.at - time.monotonic()) <= 0:
            return 0
        await asyncio.sleep(pause)
        return await self._store.read(rates.held_for, api)  # the service may have said Retry-After meanwhile

    async def hold(self, seconds: float | None) -> None:
        if self._api is not None and seconds:
            await self._store.write(rates.hold, self._api, seconds)

    async def leave(self) -> None:
        if self._api is not None and self._leased:
            self._leased = False
            await self._store.write(rates.end_lease, self._api, self._call.id)
