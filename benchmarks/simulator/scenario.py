"""Playing one scenario, and gathering what the oracle needs."""

import asyncio
import gc
import json
import logging
import random
from unittest import mock

from benchmarks.simulator import clock, oracle
from benchmarks.simulator.events import EVENTS
from benchmarks.simulator.people import People
from benchmarks.simulator.world import WORKERS, World, renew_on_the_loop
from surecall import SurecallError
from surecall.activities.watchdog import Watchdog
from surecall.store import audit

_SECONDS, _CALM_SECONDS = 30, 70
_TABLES = {
    "writes": "SELECT id, call_id, tool, state, root_id, has_caller FROM surecall_writes",
    "reservations": "SELECT resource, write_id, amount, at FROM surecall_reservations",
    "totals": "SELECT scope, since, total FROM surecall_limit_totals",
    "inbox": "SELECT call_id FROM surecall_pending",
    "runs": "SELECT id, workflow_id, status FROM surecall_runs",
    "journal": "SELECT run_id, data FROM surecall_journal ORDER BY run_id, seq",
}


def events_of(seed, only=()):
    """Each event is its time, its name, and a number from which all its details follow."""
    dice = random.Random(seed)
    weights = [weight * dice.choice([0, 1, 1, 3]) if weight < 10 else weight for _, weight in EVENTS.values()]
    weights = [weight * (name in only) for name, (_, weight) in EVENTS.items()] if only else weights
    names = dice.choices(list(EVENTS), weights, k=dice.randint(10, 40))
    return sorted((round(dice.uniform(0, _SECONDS), 3), name, number) for number, name in enumerate(names))


class _Errors(logging.Handler):
    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world = world

    def emit(self, record):
        if not any(isinstance(each, SurecallError) for each in record.args):  # which refuses a request in words
            self._world.note("error", message=record.getMessage())


def play(seed, events, database):
    """Returns the facts, and the rules that they break."""
    database.restore()
    gc.disable()  # what it collects may run code, at moments that do not follow the seed
    logger = logging.getLogger("surecall")
    logging.getLogger("temporalio").setLevel(logging.CRITICAL)
    with clock.simulated(seed) as loop, mock.patch.object(Watchdog, "__enter__", renew_on_the_loop):
        loop.set_exception_handler(lambda *_: None)
        logger.propagate = False
        facts, tables = loop.run_until_complete(_play(seed, events, database, logger))
        for _ in range(20):
            if tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.sleep(0))
    gc.collect()
    gc.enable()
    return facts, list(oracle.violations(facts, tables))


async def _play(seed, events, database, logger):
    world = World(seed, asyncio.get_running_loop(), database)
    logger.handlers = [_Errors(world)]
    world.is_hostile = False
    for _ in range(WORKERS):
        await world.start_worker()
    world.is_hostile, people = True, world.spawn(People(world).work())

    async def happen(name, number):
        world.note("event", name=name)
        try:
            await EVENTS[name][0](world, world.dice(name, number), f"run-{number}")
        except Exception as error:
            world.server.bugs.append(error)

    last = 0
    for at, name, number in events:
        await asyncio.sleep(at - last)
        world.spawn(happen(name, number))
        last = at
    await _until_quiet(world, _CALM_SECONDS)
    world.is_hostile = False
    people.cancel()
    await asyncio.sleep(35)
    hanging = _thinking(world)
    for jump in (900, *[86400 * 40] * 30):
        if _open(world):
            world.loop.now += jump
            await _until_quiet(world, 12)
        for step in hanging & _thinking(world):
            world.note("hung", step=step)
    world.loop.now += 86400 * 2
    await asyncio.sleep(12)
    _gather(world)
    for run in database.rows(_TABLES["runs"]):
        world.note("audit", run=run["id"], problem=(await world.store.read(audit.verify, run["id"], None)).problem)
    facts, tables = list(world.facts), {name: database.rows(query) for name, query in _TABLES.items()}
    for process in world.processes:
        world.kill(process)
    return facts, tables


def _open(world):
    return [each[-1] for each in world.server.executions.values() if each[-1].is_running]


def _thinking(world):
    steps = ((each.workflow_id, it) for each in _open(world) for it in each.activities.values())
    return {(id, it.command.seq, it.attempt) for id, it in steps if it.command.activity_type == "surecall.think"}


async def _until_quiet(world, seconds):
    for _ in range(seconds):
        if _open(world):
            await asyncio.sleep(1)


def _gather(world):
    for bug in world.server.bugs:
        world.note("bug", error=bug)
    for executions in world.server.executions.values():
        for each in executions:
            kind, at, details = each.events[-1]
            failure = details.get("failure")
            given = details["result"]["payloads"] if "result" in details and not each.is_running else ()
            given = failure.application_failure_info.details.payloads if failure else given
            how = "open" if each.is_running else kind.removeprefix("workflow_execution_")
            ids = {"id": each.workflow_id, "run": each.first_run_id, "type": each.workflow_type}
            report = json.loads(given[0].data) if given else {}
            world.note("ended", how=how, ended_at=at, report=report, is_last=each is executions[-1], **ids)
