"""The workers, Temporal, the store and the network of one scenario, and what goes wrong with them."""

import asyncio
import contextvars
import json
import random
import sqlite3
import time

from sqlalchemy.exc import OperationalError

from benchmarks.simulator import agent
from benchmarks.simulator.bank import Bank
from benchmarks.simulator.clock import PROCESS, Process
from surecall import Client, SurecallError, Worker
from surecall.store.database import Store
from surecall.testing.temporal.server import Server
from surecall.testing.temporal.service import connect

WORKERS = 2


class Network(Server):
    def __init__(self, world):
        super().__init__()
        self._world, self._dice = world, world.network
        self.long_history = world.dice("history").choice([40, 100, 4000])

    def choose(self, workers):
        return self._dice.choice(workers)

    async def remotely(self, work):
        try:
            await self._delay()
            result = await work
        finally:
            work.close()
        await self._delay()
        return result

    async def _delay(self):
        if (luck := self._dice.random()) < 0.3:
            await asyncio.sleep(luck * 400 if luck < 0.004 and self._world.is_hostile else luck / 10)


def renew_on_the_loop(watchdog):
    """Stands in for the watchdog's thread."""

    async def renew():
        while True:
            await asyncio.sleep(1.5)
            if due := watchdog.due_leases():
                await asyncio.get_running_loop().run_in_executor(None, watchdog._renew, due)

    watchdog.renewing = asyncio.create_task(renew())
    return watchdog


class Surroundings:
    """What every scenario has: its dice, the bank, the store, and the facts for the oracle."""

    def __init__(self, seed, loop, database):
        self.seed, self.loop, self.database, self.facts, self.is_hostile = seed, loop, database, [], True
        self.network, self.bank, self.store = self.dice("network"), Bank(self), Store(database.url)

    def dice(self, *purpose):
        return random.Random(repr((self.seed, purpose)))

    def now(self):
        return time.time()

    def note(self, kind, /, **facts):
        self.facts.append({"kind": kind, "at": time.time(), "number": len(self.facts), **facts})

    def inbox(self):
        rows = self.database.rows("SELECT call_id, body FROM surecall_pending WHERE wait != 'external'")
        return {row["call_id"]: json.loads(row["body"]) for row in rows}

    async def let_happen(self, events, functions):
        """Returns their tasks once the last has begun."""

        async def happen(name, number):
            self.note("event", name=name)
            try:
                await functions[name][0](self, self.dice(name, number), f"run-{number}")
            except Exception as error:
                self.note("bug", error=error)

        last, tasks = 0, []
        for at, name, number in events:
            await asyncio.sleep(at - last)
            tasks.append(self.spawn(happen(name, number)))
            last = at
        return tasks


class World(Surroundings):
    def __init__(self, seed, loop, database):
        super().__init__(seed, loop, database)
        agent.WORLD.set(self)
        self._context, self._workers, self._disk = contextvars.copy_context(), {}, self.dice("disk")
        self.server, self.store_is_down_until = Network(self), 0.0
        self.temporal = connect(self.server)
        self.client = Client(self.temporal, "shop")
        self.agent, self.busy = agent.shop, set()  # what a new worker serves, and what operators are doing
        loop.off_the_loop = self._transact

    async def decide(self, item, verdict, **given):
        return await self.client.run(item.workflow_id, tenant=item.tenant).decide(item.call_id, verdict, **given)

    def spawn(self, work):
        return self.server.spawn(work)

    @property
    def processes(self):
        return list(self._workers)

    async def start_worker(self):
        process, started = Process(self.agent), asyncio.Event()
        (context := self._context.copy()).run(PROCESS.set, process)

        async def serve():
            while True:
                try:
                    await (worker := Worker(self.temporal, process.agent, database_url=self.database.url)).__aenter__()
                    return worker
                except (SurecallError, OperationalError):
                    await asyncio.sleep(2)
                finally:
                    started.set()

        self._workers[process] = self.loop.create_task(serve(), context=context)
        await started.wait()
        return process

    def pollers(self, process):
        return [each for each in self.server.workers if each.context.get(PROCESS) is process]

    def kill(self, process, restart_after=None):
        """Nothing that its tasks do on their way out reaches the store, Temporal or the bank."""
        if self._workers.pop(process, None) is None:
            return
        self.note("kill", is_new=process.agent is agent.new_shop)
        process.is_dead = True
        for poller in self.pollers(process):
            self.server.workers.remove(poller)
            self.spawn(poller.shutdown())
        self.loop.thaw(process)
        for task in list(process.tasks):
            task.cancel()
        if restart_after is not None:
            self.loop.call_later(restart_after, lambda: self.spawn(self.start_worker()), context=self._context)

    async def freeze(self, process, seconds):
        if process.held is not None:
            return
        self.note("freeze", is_new=process.agent is agent.new_shop)
        process.held, pollers = [], self.pollers(process)
        for each in pollers:
            each.is_polling = False
        await asyncio.sleep(seconds)
        self.loop.thaw(process)
        for each in pollers:
            each.is_polling = True
        self.server.workers_changed()

    def _transact(self, future, work):
        """A worker may die just before or just after any transaction, or never hear that it committed."""
        process, luck = PROCESS.get(), self._disk.random()
        mishap = (
            luck < 0.003
            and process
            and self.is_hostile
            and self._disk.choice(["before", "after", "unheard", "unheard"])
        )

        def run():
            if mishap == "before":
                self.kill(process, self._disk.uniform(0, 8))
            if future.done() or (process and process.is_dead):
                return future.cancel()
            try:
                if process and self.loop.now < self.store_is_down_until:
                    raise _outage()
                result = work()
                if mishap == "unheard":
                    raise _outage()
                if mishap == "after":
                    self.kill(process, self._disk.uniform(0, 8))
            except Exception as error:
                return future.done() or future.set_exception(error)
            return future.done() or future.set_result(result)

        self.loop.call_later(luck / 100, run) if luck < 0.4 else self.loop.call_soon(run)


def _outage():
    return OperationalError("COMMIT", {}, sqlite3.OperationalError("the connection was lost"))
