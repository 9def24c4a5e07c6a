"""Short runs, one at a time and many at once, and one long run."""

import functools
import time
from collections import defaultdict
from statistics import median

from temporalio.client import WorkflowFailureError

from benchmarks.contenders.shared import PAGE_BYTES
from benchmarks.lab import SURECALL, cpu_seconds, history, many
from benchmarks.peers.field import FLOOR, SHORT_RUN, Field, Findings, in_turns
from benchmarks.report import Row
from benchmarks.scripted_model import answer

LONG_RUN_SECONDS = 60


async def short(field: Field) -> Findings:
    """the short run's median time, and worker CPU"""
    workers, runs = await field.workers(), field.sizes.short_runs
    times = defaultdict[str, list[float]](list)
    before = {worker.name: cpu_seconds(worker.process) for worker in workers}
    for worker in in_turns(workers, runs):
        times[worker.name].append(1000 * await worker.timed(*SHORT_RUN))
    cpu = {worker.name: 1000 * (cpu_seconds(worker.process) - before[worker.name]) / runs for worker in workers}
    medians = {name: median(each) for name, each in times.items()}
    over_floor = medians[SURECALL.name] / medians[FLOOR.name]

    found = Findings()
    found.show(f"Short run, median of {runs}, ms", medians, ".0f")
    found.show("Worker CPU a run, ms", cpu, ".1f")
    found.compare("Short run, median", "At most 0.95 × the best peer", medians, lambda ratio: ratio <= 0.95)
    found.rows.append(Row("Short run, median", "At most 1.10 × the floor", f"{over_floor:.2f} ×", over_floor <= 1.1))
    found.compare("Worker CPU a run", "No more than the best peer", cpu, lambda ratio: ratio <= 1)
    return found


async def load(field: Field) -> Findings:
    """runs a second, with many at once"""
    sizes, workers, rounds = field.sizes, await field.workers(), defaultdict[str, list[float]](list)
    for worker in workers:  # or whoever goes first pays for the server's first burst
        await many(functools.partial(worker.timed, *SHORT_RUN), sizes.at_once, sizes.at_once)
    for worker in in_turns(workers, sizes.load_rounds):
        seconds = await many(functools.partial(worker.timed, *SHORT_RUN), sizes.load_runs, sizes.at_once)
        rounds[worker.name].append(sizes.load_runs / seconds)
    rates = {name: median(each) for name, each in rounds.items()}

    found, what = Findings(), f"Runs a second, {sizes.at_once} at once"
    found.show(what, rates, ".1f")
    found.figures["Its slowest and fastest round"] = {
        name: f"{min(each):.1f} to {max(each):.1f}" for name, each in rounds.items()
    }
    found.compare(what, "At least 1.05 × the best peer", rates, lambda ratio: ratio >= 1.05, more_is_better=True)
    return found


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
