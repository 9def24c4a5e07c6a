"""One run of thousands of calls, and results of many megabytes: python -m benchmarks.long_runs [SECTION]...

The sections are calls, results and yielded.
"""

import asyncio
import re
import sys
import time
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from benchmarks.contenders.shared import PAGE_BYTES
from benchmarks.contenders.with_big_results import order_rows
from benchmarks.lab import SURECALL, Contender, History, Lab, Worker, WrongAnswer, cpu_seconds, history, open_lab
from benchmarks.report import Row, machine, verdicts
from surecall import RunResult
from surecall._utils.text import size as json_size

CALLS = 2000
EARLY, LATE = slice(300, 500), slice(CALLS - 200, CALLS)  # the context is full from about call 230
LONG_RUN_SECONDS = 900
EXPORTER = Contender("Surecall", "with_big_results", is_surecall=True)
EXPORTS = {"export_text": (5_000_000, "bytes of text"), "export_rows": (100_000, "rows")}
TRIES = 3


class Sample(NamedTuple):
    at: float
    megabytes: float
    cpu_seconds: float


async def watched(worker: Worker, job: Awaitable[str], pause: float) -> tuple[str, list[Sample]]:
    """A job's result, and samples of the worker meanwhile."""
    task, samples = asyncio.ensure_future(job), []
    while not task.done():
        samples.append(Sample(time.time(), worker.megabytes(), cpu_seconds(worker.process)))
        await asyncio.wait([task], timeout=pause)
    return task.result(), samples


def characters_seen(answer: str) -> int:
    return int(re.findall(r"\d+", answer)[1])


def growth(what: str, most: float, before: float, after: float, unit: str) -> Row:
    measured = f"{after / before:.2f} × ({before:,.0f} to {after:,.0f} {unit})"
    return Row(what, f"At most {most} ×", measured, after <= most * before)


async def calls(lab: Lab) -> list[Row]:
    worker = await lab.worker(SURECALL)
    handle = await worker.start(f"read {CALLS}")
    answer, samples = await watched(worker, worker.answer(handle, LONG_RUN_SECONDS), pause=0.05)
    worker.check(answer, f"{CALLS} calls")
    recorded = await history(lab.temporal, handle)
    starts = [each async for each in _call_times(recorded)]
    if len(starts) != CALLS or characters_seen(answer) >= EARLY.start * PAGE_BYTES:
        raise RuntimeError(f"{len(starts)} calls were scheduled, and the context held: {answer}")

    early, late = (_stretch(starts[part], samples) for part in (EARLY, LATE))
    each = recorded.bytes / CALLS / 1000
    whole = f"{len(recorded.executions)} executions, {starts[-1] - starts[0]:.0f} s"
    what = f"{CALLS:,} calls of 2 KB"
    return [
        Row(f"{what}: history a call", "At most 10 KB", f"{each:.1f} KB ({whole})", each <= 10),
        growth(f"{what}: a late step's time", 1.5, early.step_ms, late.step_ms, "ms"),
        growth(f"{what}: a late step's worker CPU", 1.5, early.cpu_ms, late.cpu_ms, "ms"),
        growth(f"{what}: worker memory", 1.1, early.megabytes, late.megabytes, "MB"),
    ]


class Stretch(NamedTuple):
    step_ms: float
    cpu_ms: float
    megabytes: float


def _stretch(starts: list[float], samples: list[Sample]) -> Stretch:
    steps = [after - before for before, after in pairwise(starts)]
    during = [sample for sample in samples if starts[0] <= sample.at <= starts[-1]]
    cpu = during[-1].cpu_seconds - during[0].cpu_seconds
    return Stretch(1000 * median(steps), 1000 * cpu / len(steps), median(sample.megabytes for sample in during))


async def _call_times(recorded: History) -> AsyncIterator[float]:
    for execution in recorded.executions:
        async for event in execution.fetch_history_events():
            if event.activity_task_scheduled_event_attributes.activity_type.name == "read_page":
                yield event.event_time.ToMicroseconds() / 1e6


@dataclass(frozen=True)
class Export:
    most_runs: int  # of the tool, for one call
    characters: int
    seconds: float
    peak: float  # of the worker's memory, in MB
    added: float  # to the warm worker's
    by_the_tool: float  # the part of that which the tool's own rows take


async def export(lab: Lab, tool: str, size: int) -> Export:
    """In a new worker, since one that has held a big result keeps some of the memory."""
    worker = await lab.worker(EXPORTER)
    await worker.timed(f"{tool} 1000 {lab.folder / 'warm-up'}", "1 calls")
    resting, seconds, peaks, runs = worker.megabytes(), [], [], []
    for number in range(TRIES):
        marks, began = lab.folder / f"{worker.queue}.{number}", time.perf_counter()
        handle = await worker.start(f"{tool} {size} {marks}")
        answer, samples = await watched(worker, worker.answer(handle), pause=0.005)
        seconds.append(time.perf_counter() - began)
        (call,) = (await worker.client.run(handle.id).wait()).calls
        worker.check(call.outcome, "ok")
        peaks.append(max(sample.megabytes for sample in samples))
        runs.append(len(marks.read_text().splitlines()))
    worker.process.kill()
    built = lab.folder / f"{worker.queue}.0.memory"
    by_the_tool = int(built.read_text()) / 1e6 - resting if built.exists() else 0
    return Export(max(runs), characters_seen(answer), median(seconds), max(peaks), max(peaks) - resting, by_the_tool)


async def results(lab: Lab) -> list[Row]:
    rows = []
    for tool, (size, unit) in EXPORTS.items():
        small, big = await export(lab, tool, size), await export(lab, tool, 10 * size)
        for count, each in ((size, small), (10 * size, big)):
            measured = f"{each.most_runs} run, {each.characters:,} characters"
            met = each.most_runs == 1 and each.characters < 20_000
            rows.append(Row(f"{count:,} {unit}", "1 run of the tool, under 20,000 characters", measured, met))
        what = f"Ten times the {unit}"
        added = f", of which the result adds {small.added:,.0f} to {big.added:,.0f}"
        rows.append(growth(f"{what}: time", 10, 1000 * small.seconds, 1000 * big.seconds, "ms"))
        rows.append(growth(f"{what}: peak memory", 10, small.peak, big.peak, f"MB{added}"))
        if big.by_the_tool:
            as_json = json_size(order_rows(10 * size)) / 1e6
            for what, megabytes in (("in all", big.added), ("beyond the tool's own list", big.added - big.by_the_tool)):
                measured, met = f"{megabytes / as_json:.1f} × ({megabytes:,.0f} MB)", megabytes <= 3 * as_json
                target = f"At most 3 × its {as_json:.0f} MB of JSON"
                rows.append(Row(f"{10 * size:,} {unit}: memory added {what}", target, measured, met))
    return rows


async def in_a_new_worker(lab: Lab, script: str, size: int) -> tuple[RunResult, float, float, float]:
    """A run's result, its CPU seconds, the MB that it added, and by what factor it slowed the runs beside it."""
    worker, marks = await lab.worker(EXPORTER), lab.folder / "marks"
    await worker.timed(f"add_up 1000 {marks}", "2 calls")
    small = f"export_text 10 {marks}"
    at_rest = max([await worker.timed(small, "1 calls") for _ in range(10)])
    resting, beside = worker.megabytes(), [0.0]
    handle = await worker.start(f"{script} {size} {marks}")
    big = asyncio.ensure_future(watched(worker, worker.answer(handle, LONG_RUN_SECONDS), pause=0.02))
    while not big.done():
        beside.append(await worker.timed(small, "1 calls"))
        await asyncio.wait([big], timeout=1)
    samples = big.result()[1]
    result = await worker.client.run(handle.id).wait()
    worker.process.kill()
    cpu = samples[-1].cpu_seconds - samples[0].cpu_seconds
    return result, cpu, max(each.megabytes for each in samples) - resting, max(beside) / at_rest


async def yielded(lab: Lab) -> list[Row]:
    """Rows that are yielded and then added up by the model, beside the same rows as a list."""
    found, added = [], {}
    for script, size in [("export_rows", 1_000_000), ("add_up", 100_000), ("add_up", 1_000_000), ("add_up", 2_000_000)]:
        result, _, added[script, size], _ = await in_a_new_worker(lab, script, size)
        cents = sum(number % 997 for number in range(size))
        if script == "add_up" and result.answer != f"2 calls, {cents} cents":
            raise WrongAnswer(result.answer)
    listed, few, million, many = added.values()
    found.append(growth("1,000,000 rows: memory added, returned and then yielded", 0.2, listed, million, "MB"))
    found.append(growth("Memory added by 100,000 and by 2,000,000 yielded rows", 2, few, many, "MB"))
    for script, how in (("export_rows", "returned"), ("yield_rows", "yielded")):
        result, seconds, megabytes, slowest = await in_a_new_worker(lab, script, 4_000_000)
        measured = f"{seconds:.1f} s of CPU, {megabytes:,.0f} MB added, slowest run beside it {slowest:.1f} ×"
        is_refused = result.calls[0].outcome == "invalid_result"
        found.append(
            Row(
                f"4,000,000 rows, {how}",
                "Refused; at most 10 × the slowest run at rest",
                measured,
                is_refused and slowest <= 10,
            )
        )
    return found


async def main(names: list[str]) -> None:
    sections = {each.__name__: each for each in (calls, results, yielded)}
    if not sections.keys() >= set(names):
        sys.exit(__doc__)
    print(f"On {machine()}:")
    async with open_lab() as lab:
        for name in names or sections:
            print(f"\n{verdicts(await sections[name](lab))}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
