"""A killed worker, thousands of finished runs, and thousands of waiting ones."""

import asyncio
import functools
import time
from collections import defaultdict
from statistics import median

from benchmarks.lab import SURECALL, SURECALL_LOGGING_SQL, Handle, Worker, cpu_seconds, many, open_lab, until
from benchmarks.peers.field import ONE_WRITE, SHORT_RUN, Field, Findings, in_turns
from benchmarks.report import Row
from surecall import Run

AT_ONCE = 10
SAMPLE = 50


async def crash(field: Field) -> Findings:
    """effects of one write whose worker is killed"""
    workers = await field.workers()
    counts = await asyncio.gather(*map(_effects_after_kill, workers))
    effects = {worker.name: count for worker, count in zip(workers, counts, strict=True)}

    found, what = Findings(), "Effects after `kill -9`"
    found.show(what, effects, "d")
    found.rows.append(Row(what, "1", str(effects[SURECALL.name]), effects[SURECALL.name] == 1))
    return found


async def _effects_after_kill(worker: Worker) -> int:
    marks = worker.lab.folder / f"{worker.queue}.payments"
    marks.touch()
    handle = await worker.start(f"pay into {marks}")
    await until(lambda: asyncio.to_thread(marks.read_text))
    worker.process.kill()
    await worker.boot()
    if worker.contender.is_surecall:  # it asks a person, who finds the payment
        run = worker.client.run(handle.id)
        await until(functools.partial(_waits_or_is_done, run), pause=0.5)
        for call in (await run.status()).pending:
            await run.decide(call.call_id, "happened", by="operator", digest=call.digest)
    worker.check(await worker.answer(handle), "1 calls")
    return len(marks.read_text().splitlines())


async def _waits_or_is_done(run: Run) -> bool:
    return (await run.status()).state in ("awaiting_decision", "done")


async def memory(field: Field) -> Findings:
    """a new worker's memory after many finished runs"""
    worker, runs = await field.lab.worker(SURECALL), field.sizes.many_runs
    job = functools.partial(worker.timed, *ONE_WRITE)
    await many(job, runs // 10, AT_ONCE)
    early = worker.megabytes()
    await many(job, runs - runs // 10, AT_ONCE)
    late = worker.megabytes()
    what, target = f"Worker memory after {runs:,} runs", f"Within 10% of that after {runs // 10}"
    return Findings([Row(what, target, f"{late / early:.2f} × ({early:.0f} to {late:.0f} MB)", late / early <= 1.1)])


async def waiting(field: Field) -> Findings:
    """many runs that wait for approval, beside a twin server and worker that have none"""
    sizes = field.sizes
    async with open_lab() as one, open_lab() as other:
        crowded, empty = await asyncio.gather(*(field.warm_worker(lab, SURECALL_LOGGING_SQL) for lab in (one, other)))
        sample = (await _park(crowded, sizes.many_runs))[:: max(1, sizes.many_runs // SAMPLE)]
        await asyncio.sleep(sizes.quiet_seconds / 5)  # for the last of them to be announced

        async def activity() -> tuple[int, int, float, float]:
            events = sum([(await handle.describe()).history_length for handle in sample])
            return events, crowded.statements().total(), cpu_seconds(crowded.process), time.perf_counter()

        before = await activity()
        await asyncio.sleep(sizes.quiet_seconds)
        events, statements, cpu, seconds = (new - old for new, old in zip(await activity(), before, strict=True))

        times = defaultdict[Worker, list[float]](list)
        for worker in in_turns([crowded, empty], sizes.short_runs):
            times[worker].append(await worker.timed(*SHORT_RUN))
        ratio = median(times[crowded]) / median(times[empty])
        await _approve(crowded, sample[0])

    what = f"{sizes.many_runs:,} runs waiting for approval"
    idle = (
        f"in {seconds:.0f} s: {statements} SQL statements, {events} events in {len(sample)} sampled runs, "
        f"{cpu / seconds:.1%} of a core"
    )
    return Findings(
        [
            Row(what, "No polling", idle, events == statements == 0),
            Row(what, "A new run is at most 10% slower", f"{ratio:.2f} ×", ratio <= 1.1),
        ]
    )


async def _park(worker: Worker, runs: int) -> list[Handle]:
    handles: list[Handle] = []

    async def park() -> None:
        handles.append(handle := await worker.start("refund ORD1"))
        async for event in handle.fetch_history_events(wait_new_event=True):
            if event.HasField("activity_task_completed_event_attributes"):  # the model has replied
                break
        run = worker.client.run(handle.id)
        await until(lambda: _waits(run))

    await many(park, runs, AT_ONCE)
    return handles


async def _waits(run: Run) -> bool:
    return bool((await run.status()).pending)


async def _approve(worker: Worker, handle: Handle) -> None:
    """The oldest has left the worker's cache, and must still finish."""
    run = worker.client.run(handle.id)
    (call,) = (await run.status()).pending
    await run.decide(call.call_id, "approve", by="operator")
    worker.check(await worker.answer(handle), f"1 calls, {len('ORD1 is refunded')} characters")
