"""Short runs, one at a time and many at once, and one long run."""

import asyncio
import functools
import time
from collections import defaultdict
from statistics import median

from temporalio.client import WorkflowFailureError

from benchmarks.contenders.shared import PAGE_BYTES
from benchmarks.lab import SURECALL, Worker, history, many
from benchmarks.peers.field import FLOOR, SHORT_RUN, Field, Findings, in_turns
from benchmarks.report import Row
from benchmarks.scripted_model import answer
from tests.postgres import Postgres

LONG_RUN_SECONDS = 60


async def short(field: Field) -> Findings:
    """the short run's median time, and worker CPU"""
    return await _short(field, await field.workers())


async def _short(field: Field, workers: list[Worker], where: str = "") -> Findings:
    runs = field.sizes.short_runs
    times = defaultdict[str, list[float]](list)
    before = {worker.name: worker.cpu_seconds() for worker in workers}
    for worker in in_turns(workers, runs):
        times[worker.name].append(1000 * await worker.timed(*SHORT_RUN))
    cpu = {worker.name: 1000 * (worker.cpu_seconds() - before[worker.name]) / runs for worker in workers}
    medians = {name: median(each) for name, each in times.items()}
    over_floor = medians[SURECALL.name] / medians[FLOOR.name]

    found = Findings()
    found.show(f"Short run{where}, median of {runs}, ms", medians, ".0f")
    found.show(f"Worker CPU a run{where}, ms", cpu, ".1f")
    found.compare(f"Short run{where}, median", "At most 0.95 × the best peer", medians, lambda ratio: ratio <= 0.95)
    found.rows.append(Row(f"Short run{where}, median", "None", f"{over_floor:.2f} × the floor", None))
    found.compare(f"Worker CPU a run{where}", "At most 0.9 × the best peer", cpu, lambda ratio: ratio <= 0.9)
    return found


async def load(field: Field) -> Findings:
    """runs a second, with many at once"""
    return await _load(field, await field.workers())


async def _load(field: Field, workers: list[Worker], where: str = "") -> Findings:
    sizes, rounds = field.sizes, defaultdict[str, list[float]](list)
    for worker in workers:  # or whoever goes first pays for the server's first burst
        await many(functools.partial(worker.timed, *SHORT_RUN), sizes.at_once, sizes.at_once)
    for worker in in_turns(workers, sizes.load_rounds):
        seconds = await many(functools.partial(worker.timed, *SHORT_RUN), sizes.load_runs, sizes.at_once)
        rounds[worker.name].append(sizes.load_runs / seconds)
    rates = {name: median(each) for name, each in rounds.items()}

    found, what = Findings(), f"Runs a second{where}, {sizes.at_once} at once"
    found.show(what, rates, ".1f")
    found.figures[f"Its slowest and fastest round{where}"] = {
        name: f"{min(each):.1f} to {max(each):.1f}" for name, each in rounds.items()
    }
    found.compare(what, "At least 1.03 × the best peer", rates, lambda ratio: ratio >= 1.03, more_is_better=True)
    return found


async def postgres(field: Field) -> Findings:
    """short runs again, with two workers for each contender, and Surecall's store in PostgreSQL"""
    with Postgres() as server:
        settings = {"SURECALL_DATABASE_URL": server.new_database()}
        workers = [Worker(field.lab, each, settings) for each in field.contenders]
        for worker in workers:
            await asyncio.gather(worker.boot(), worker.boot())
            await many(functools.partial(worker.timed, *SHORT_RUN), 4 * field.sizes.warm_up, at_once=4)
        one, several = [await each(field, workers, " on PostgreSQL") for each in (_short, _load)]
        for process in (process for worker in workers for process in worker.processes):
            process.kill()
    return Findings(one.rows + several.rows, one.figures | several.figures)


async def long(field: Field) -> Findings:
    """time and history of a long run; one that does not finish is left out of the comparison"""
    calls = field.sizes.calls
    seconds: dict[str, float] = {}
    megabytes: dict[str, float] = {}
    unfinished: dict[str, str] = {}
    for worker in await field.workers():
        began = time.perf_counter()
        handle = await worker.start(f"read {calls}")
        try:
            worker.check(await worker.answer(handle, LONG_RUN_SECONDS), answer(calls, calls * PAGE_BYTES))
        except TimeoutError:
            await handle.terminate()
            unfinished[worker.name] = f"stopped at {LONG_RUN_SECONDS} s"
        except WorkflowFailureError as error:
            unfinished[worker.name] = f"failed at {time.perf_counter() - began:.0f} s: {error.cause}"
        else:
            seconds[worker.name] = time.perf_counter() - began
            megabytes[worker.name] = (await history(field.lab.temporal, handle)).bytes / 1e6

    found, what = Findings(), f"{calls} calls of 2 KB"
    found.show(f"{what}: time, s", seconds, ".1f")
    found.figures[f"{what}: time, s"] |= unfinished
    found.show(f"{what}: history, MB", megabytes, ".2f")
    found.compare(f"{what}: time", "1.5 × faster than the best peer (0.67 ×)", seconds, lambda ratio: ratio <= 1 / 1.5)
    found.compare(f"{what}: history", "1/40 of the best peer's", megabytes, lambda ratio: ratio <= 1 / 40)
    return found
