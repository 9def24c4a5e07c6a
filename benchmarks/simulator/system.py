"""Playing a scenario for the whole system: real workers, on the Temporal in memory."""

import asyncio
import json
import logging

from benchmarks.simulator.events import EVENTS
from benchmarks.simulator.people import People
from benchmarks.simulator.world import WORKERS, World
from surecall import SurecallError
from surecall.store import audit

_CALM_SECONDS = 70


class _Errors(logging.Handler):
    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world = world

    def emit(self, record):
        if not any(isinstance(each, SurecallError) for each in record.args):  # which refuses a request in words
            self._world.note("error", message=record.getMessage())


async def play(seed, events, database):
    world = World(seed, asyncio.get_running_loop(), database)
    logging.getLogger("surecall").handlers = [_Errors(world)]
    world.is_hostile = False
    for _ in range(WORKERS):
        await world.start_worker()
    world.is_hostile, people = True, world.spawn(People(world).work())
    await world.let_happen(events, EVENTS)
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
    for run in database.rows("SELECT id FROM surecall_runs"):
        world.note("audit", run=run["id"], problem=(await world.store.read(audit.verify, run["id"], None)).problem)
    facts = list(world.facts)
    for process in world.processes:
        world.kill(process)
    return facts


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
