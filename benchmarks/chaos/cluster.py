"""Three workers, Temporal and PostgreSQL, and all that is done to them."""

import asyncio
import contextlib
import itertools
from collections import Counter

from tests.crashes.processes import WorkerProcess

WORKERS = 3
_numbers = itertools.count(1)


class Cluster:
    def __init__(self, server, postgres, payments, factory, dice):
        self.database_url = postgres.new_database()
        self.workers, self.suffered = [], Counter()
        self._server, self._postgres, self._payments = server, postgres, payments
        self._factory, self._dice = factory, dice

    async def __aenter__(self):
        await self._refill()
        return self

    async def __aexit__(self, *_):
        for worker in self.workers:
            worker.stop()

    async def kill(self):
        await asyncio.sleep(self._dice.uniform(0.2, 1.5))
        await self._replace(self._dice.choice(self.workers))

    async def kill_after_payment(self):
        await self._replace(await self._freeze_after_payment())

    async def freeze(self):
        await asyncio.sleep(self._dice.uniform(0.2, 1.5))
        self._thaw_later(await self._freeze_any())

    async def freeze_after_payment(self):
        self._thaw_later(await self._freeze_after_payment())

    async def restart_temporal(self):
        await asyncio.sleep(self._dice.uniform(0.2, 1.5))
        await self._server.stop()
        await asyncio.sleep(self._dice.uniform(0, 5))
        await self._server.start()
        self.suffered["Temporal restarts"] += 1

    async def restart_database(self):
        await asyncio.sleep(self._dice.uniform(0.2, 1.5))
        await asyncio.to_thread(self._postgres.stop)
        await asyncio.sleep(self._dice.uniform(0, 5))
        await asyncio.to_thread(self._postgres.start)
        self.suffered["database restarts"] += 1

    async def _freeze_any(self):
        while not (awake := [worker for worker in self.workers if not worker.frozen_at]):
            await asyncio.sleep(0.1)
        worker = awake[int(self._dice.random() * len(awake))]
        worker.freeze()
        return worker

    async def _freeze_after_payment(self):
        """Stops the next worker that has been paid for and not yet told."""
        loop, caught = asyncio.get_running_loop(), asyncio.Queue()

        def trap(pid):
            for worker in self.workers:
                if worker.pid == pid and not worker.frozen_at:
                    worker.freeze()
                    loop.call_soon_threadsafe(caught.put_nowait, worker)
                    return
            self._payments.trap = trap

        self._payments.trap = trap
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(caught.get(), 15)
        self._payments.trap = None
        return await self._freeze_any()

    def _thaw_later(self, worker):
        """Most freezes outlast the heartbeat timeout, so that the worker wakes to find its calls given away."""
        asyncio.get_running_loop().call_later(self._dice.uniform(5, 12), worker.thaw)
        self.suffered["workers frozen"] += 1

    async def _replace(self, worker):
        worker.stop()
        self.workers = [other for other in self.workers if other is not worker]
        self.suffered["workers killed"] += 1
        await self._refill()

    async def _refill(self):
        place = {"address": self._server.address, "database_url": self.database_url}
        logs = (self._server.folder / f"worker-{number}.log" for number in _numbers)
        new = [
            WorkerProcess(self._factory, self._payments.url, log=next(logs), **place)
            for _ in range(WORKERS - len(self.workers))
        ]
        self.workers += new
        await asyncio.gather(*(worker.serving() for worker in new))
