"""A model that keeps to a rate, and counts what each case spends on it."""

import asyncio
import time
from contextvars import ContextVar

from surecall.evaluation.results import CaseUsage
from surecall.guards.rate_limit import RateLimit
from surecall.models import Model, ModelError, ModelRequest, Reply

LONGEST_PAUSE = 600
case_usage: ContextVar[CaseUsage] = ContextVar("case_usage")


class Metered(Model):
    """The router's own requests pass through here too. Time spent waiting for a turn is not latency."""

    def __init__(self, model: Model, limit: RateLimit) -> None:
        self.name, self._model = model.name, model
        self._gap = limit.period / limit.calls if limit.calls else 0
        self._next_at = 0.0
        self._queue = asyncio.Lock()

    async def open(self) -> None:
        await self._model.open()
        self.context_tokens = self._model.context_tokens

    async def close(self) -> None:
        await self._model.close()

    async def complete(self, request: ModelRequest) -> Reply:
        async with self._queue:
            while (pause := self._next_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            began = time.monotonic()
            self._next_at = began + self._gap
        try:
            reply = await self._model.complete(request)
        except ModelError as error:
            if error.retry_after and error.retry_after <= LONGEST_PAUSE:  # it holds for every case in flight
                self._next_at = max(self._next_at, time.monotonic() + error.retry_after)
            raise
        usage = case_usage.get()
        usage.seconds.append(round(time.monotonic() - began, 3))
        usage.input_tokens += reply.input_tokens
        usage.output_tokens += reply.output_tokens
        usage.cached_tokens += reply.cached_tokens
        if reply.cost is not None:
            usage.cost = (usage.cost or 0) + reply.cost
        return reply
