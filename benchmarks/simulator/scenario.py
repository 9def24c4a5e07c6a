"""Playing one scenario, and gathering what the oracle needs."""

import asyncio
import gc
import logging
import random
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from benchmarks.simulator import clock, oracle, system
from benchmarks.simulator.core import scenario as core
from benchmarks.simulator.world import renew_on_the_loop
from surecall.activities.watchdog import Watchdog

_SECONDS = 30
_TABLES = {
    "writes": "SELECT id, call_id, tool, state, root_id, has_caller FROM surecall_writes",
    "reservations": "SELECT resource, write_id, amount, at FROM surecall_reservations",
    "totals": "SELECT scope, since, total FROM surecall_limit_totals",
    "inbox": "SELECT call_id FROM surecall_pending",
    "runs": "SELECT id, workflow_id, status FROM surecall_runs",
    "journal": "SELECT run_id, data FROM surecall_journal ORDER BY run_id, seq",
}


class Scope(NamedTuple):
    events: dict
    play: Callable


SCOPES = {"system": Scope(system.EVENTS, system.play), "core": Scope(core.EVENTS, core.play)}


def events_of(scope, seed, only=()):
    """Each event is its time, its name, and a number from which all its details follow."""
    dice, known = random.Random(seed), SCOPES[scope].events
    weights = [weight * dice.choice([0, 1, 1, 3]) if weight < 10 else weight for _, weight in known.values()]
    weights = [weight * (name in only) for name, (_, weight) in known.items()] if only else weights
    names = dice.choices(list(known), weights, k=dice.randint(10, 40))
    return sorted((round(dice.uniform(0, _SECONDS), 3), name, number) for number, name in enumerate(names))


def play(scope, seed, events, database):
    """Returns the facts, and the rules that they break."""
    database.restore()
    gc.disable()  # what it collects may run code, at moments that do not follow the seed
    logging.getLogger("surecall").propagate = False
    logging.getLogger("temporalio").setLevel(logging.CRITICAL)
    with clock.simulated(seed) as loop, mock.patch.object(Watchdog, "__enter__", renew_on_the_loop):
        loop.set_exception_handler(lambda *_: None)
        facts = list(loop.run_until_complete(SCOPES[scope].play(seed, events, database)))
        tables = {name: database.rows(query) for name, query in _TABLES.items()}
        for _ in range(20):
            if tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.sleep(0))
    gc.collect()
    gc.enable()
    return facts, list(oracle.violations(facts, tables))
