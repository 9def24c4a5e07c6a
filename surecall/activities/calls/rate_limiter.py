"""Waiting for a slot of a rate-limited API."""

import asyncio
import math
import time

from surecall._utils.text import dumps
from surecall.activities.runtime import Runtime
from surecall.guards.rate_limit import RateLimit
from surecall.store import rates
from surecall.store.database import new_id

_LONGEST_WAIT = 3.0  # a longer wait is handed to the workflow as a timer
_EARLY_RETURN = 2.0  # that timer is set this much early, since a busy server fires it late
_LONGEST_OVERRUN = 300  # past its timeout, a function that never returns stops counting as in flight
_HEAD_START = 0.15  # seconds to get ready before the slot opens
_POLL_SECONDS = 0.03
_ITEM_AHEAD = 0.3  # a batch books no slot further ahead, since other calls would have to wait behind it


class RateLimiter:
    """Takes one attempt through its API's limits. Call `wait`, get ready, call `open`, and finally call `leave`."""

    def __init__(
        self, runtime: Runtime, api: str | None, timeout: float, tenant: str, *, is_item: bool = False
    ) -> None:
        self._runtime, self._store, self._api, self._timeout = runtime, runtime.store, api or "", timeout
        self._limit = runtime.limits.get(self._api)
        self._furthest = _ITEM_AHEAD if is_item else math.inf
        if self._limit and is_item:
            self._limit = self._limit.for_batches()
        if self._limit and self._limit.per:
            self._api = dumps([self._api, tenant])
        self._id = new_id("s")
        self._give_up = time.monotonic() + _LONGEST_WAIT
        self._slot = rates.Slot(opens=0, closes=math.inf)
        self._renewing: asyncio.Task[None] | None = None

    async def wait(self, lead: float) -> float:
        """Returns 0 once a slot opens in `lead` seconds, or else the number of seconds after which to ask again."""
        while self._api and (pause := await self._try(lead)):
            if time.monotonic() + pause > self._give_up:
                turn = await self._store.write(rates.line_up, self._api, self._limit, pause)
                return max(0.1, turn - _EARLY_RETURN)
            await asyncio.sleep(pause)
        return 0

    async def open(self) -> None:
        if (pause := self._slot.opens - time.monotonic()) > 0:
            await asyncio.sleep(pause)

    @property
    def has_closed(self) -> bool:
        return time.monotonic() > self._slot.closes

    async def hold(self, seconds: float | None) -> None:
        if self._api and seconds:
            await self._store.write(rates.hold, self._api, seconds)

    async def leave(self) -> None:
        if self._renewing is not None:
            self._renewing.cancel()
            await self._store.write(rates.end_lease, self._id)

    async def _try(self, lead: float) -> float:
        if (limit := self._limit) is not None:
            slot = await self._reserve(limit, lead)
            if isinstance(slot, rates.Busy):
                return slot.seconds or _POLL_SECONDS
            self._slot = slot
            if limit.in_flight and self._renewing is None:
                self._renewing = asyncio.create_task(self._renew_lease())
            if (early := slot.opens - lead - _HEAD_START - time.monotonic()) <= 0:
                return 0
            await asyncio.sleep(early)  # and the service may say Retry-After meanwhile
        return await self._store.read(rates.held_for, self._api)

    async def _reserve(self, limit: RateLimit, lead: float) -> rates.Slot | rates.Busy:
        """Reserves a slot.

        A worker's callers of one API ask one at a time, so that they cannot keep the store from other APIs.
        """
        async with self._runtime.api_queues.setdefault(self._api, asyncio.Lock()):
            while True:
                left = self._give_up - time.monotonic()
                wanted = rates.Wanted(self._id, lead, min(left, self._furthest))
                slot = await self._store.write(rates.reserve, self._api, limit, wanted)
                if slot != rates.Busy(None) or left <= 0:
                    return slot
                await asyncio.sleep(_POLL_SECONDS)

    async def _renew_lease(self) -> None:
        until = time.monotonic() + self._timeout + _LONGEST_OVERRUN
        while time.monotonic() < until:
            await asyncio.sleep(rates.LEASE_SECONDS / 4)
            await self._store.write(rates.renew_lease, self._id)
