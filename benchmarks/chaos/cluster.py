"""Three workers, Temporal and PostgreSQL, and all that is done to them."""

import asyncio
import contextlib
import itertools
from collections import Counter

from benchmarks.chaos.agent import TIMEOUT
from tests.crashes.processes import WorkerProcess

WORKERS = 3
_STILL_SENDING_SECONDS = TIMEOUT + 2
_numbers = itertools.count(1)


class Cluster:
    def __init__(self, server, postgres, payments, agent, dice, size=WORKERS):
        """`agent` is a `module:function`, and the arguments that it takes after the payment service's address."""
        self.database_url = postgres.new_database()
        self.workers, self.suffered = [], Counter()
        self._server, self._postgres, self._payments = server, postgres, payments
        self._agent, self._dice, self._size = agent, dice, size

    async def __aenter__(self):
        await self._refill()
        return self

    async def __aexit__(self, *_):
        for worker in self.workers:
            worker.stop()

    async def was_paid(self, reference, **fields):
        """The books' silence counts only once every worker that could still send is dead, or has had time to."""
        awaited = {worker: worker.clock() + _STILL_SENDING_SECONDS for worker in self.workers}
        while not self._payments.find(reference, **fields):
            may_send = any(worker.running and worker.clock() < until for worker, until in awaited.items())
            if not may_send and not self._payments.under_way[reference]:
                return bool(self._payments.find(reference, **fields))
            await asyncio.sleep(0.1)
        return True

    async def settle_down(self):
        """A worker that is still frozen gets its chance to pay again."""
        while any(worker.frozen_at for worker in self.workers) or self._payments.under_way.total():
            await asyncio.sleep(0.1)
        await asyncio.sleep(1)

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
            return await asyncio.wait_for(caught.get(), 60)
        self._payments.trap = None
        return await self._freeze_any()

    def _thaw_later(self, worker):
        """After about half of the freezes, the worker wakes to find its calls given away."""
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
            WorkerProcess(self._agent[0], self._payments.url, *self._agent[1:], log=next(logs), **place)
            for _ in range(self._size - len(self.workers))
        ]
        self.workers += new
        await asyncio.gather(*(worker.serving() for worker in new))
