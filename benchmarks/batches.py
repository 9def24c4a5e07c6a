"""Batches beside direct calls, at two sizes, and with the worker killed.

`python -m benchmarks.batches [speed] [kills] [largest] [--postgres]`.
"""

import asyncio
import contextlib
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
import temporalio.client

from benchmarks.lab import cpu_seconds, history, many
from benchmarks.report import Row, machine, verdicts
from surecall import Agent, Client, Key, Limit, tool
from surecall.local.temporal import DevServer
from surecall.protocol.limits import MAX_BATCH_ITEMS
from surecall.store import pending
from surecall.store.database import Store
from tests.crashes.processes import WorkerProcess
from tests.crashes.shop import Books
from tests.postgres import Postgres

SMALL, LARGE, KILLS, CALLERS = 1000, 10_000, 5, 32


def agent(name, folder):
    @tool(effect="write", key=Key("customer"), limits=[Limit("credits", sum="amount", most=10**9)])
    async def credit(customer: str, amount: int) -> None:
        """Credit a customer."""
        Books(folder).add(name, customer)
        await asyncio.sleep(0.005)

    return Agent(name=name, tools=[credit])


def items(count, prefix="c"):
    return [{"customer": f"{prefix}{number}", "amount": 10} for number in range(count)]


@dataclass
class Bench:
    folder: Path
    server: DevServer
    temporal: temporalio.client.Client
    database_url: str
    name: str

    def __post_init__(self):
        self.client = Client(self.temporal, self.name)

    def worker(self):
        place = {"address": self.server.address, "database_url": self.database_url}
        return WorkerProcess("benchmarks.batches:agent", self.name, self.folder, log=self.folder / "log", **place)

    @property
    def paid(self):
        return Books(self.folder).lines(self.name)


async def timed(bench, count, work):
    """The seconds, the CPU seconds of the worker and the server, and the worker's most megabytes."""
    with bench.worker() as worker:
        await worker.serving()
        await (await bench.client.call_many("credit", items(5, "warm"))).wait()
        processes, most = [psutil.Process(worker.pid), psutil.Process(bench.server.pid)], 0
        began, cpu = time.perf_counter(), sum(map(cpu_seconds, processes))
        task = asyncio.create_task(work(bench, count))
        while not task.done():
            most = max(most, processes[0].memory_info().rss)
            await asyncio.wait([task], timeout=0.2)
        task.result()
        figures = time.perf_counter() - began, sum(map(cpu_seconds, processes)) - cpu, most / 1e6
    if not len(bench.paid) == len(set(bench.paid)) == count + 5:
        sys.exit("the items were not each paid once")
    print(f"{work.__name__}, {count:,}: {figures[0]:.1f} s, {figures[1]:.1f} CPU s, {figures[2]:.0f} MB", flush=True)
    return figures


async def batch(bench, count):
    await (await bench.client.call_many("credit", items(count), id=bench.name)).wait()


async def direct(bench, count):
    left = iter(items(count))

    async def call():
        await (await bench.client.call_tool("credit", next(left))).wait()

    await many(call, count, CALLERS)


async def speed(new):
    calls, small, large = [await timed(new(), *each) for each in ((SMALL, direct), (SMALL, batch), (LARGE, batch))]
    names, times = ("Time", "CPU time", "Memory"), LARGE // SMALL
    faster = [(name, theirs / ours) for name, theirs, ours in zip(names[:2], calls, small, strict=False)]
    growth = [(name, more / less) for name, more, less in zip(names, large, small, strict=True)]
    return [
        *(Row(f"{name} of direct calls, to a batch's", "at least 3 ×", f"{it:.1f} ×", it >= 3) for name, it in faster),
        *(
            Row(f"{name} for {times} × the items", f"at most {times} ×", f"{it:.1f} ×", it <= times)
            for name, it in growth
        ),
    ]


async def kills(new, count=LARGE, times=KILLS):
    bench = new()
    run = await bench.client.call_many("credit", items(count))
    for kill in range(1, times + 1):
        with bench.worker() as worker:
            await worker.serving()
            while len(bench.paid) < count * kill // (times + 1):
                await asyncio.sleep(0.05)
    with bench.worker() as worker:
        await worker.serving()
        counts = (await run.wait()).counts
    paid = Counter(bench.paid)
    ends = {each.arguments["customer"]: each.outcome async for each in run.items(database_url=bench.database_url)}
    in_doubt = {name for name, outcome in ends.items() if outcome == "outcome_unknown"}
    wrong = [
        name
        for name, outcome in ends.items()
        if paid[name] > 1 or not (name in in_doubt or (outcome, paid[name]) == ("ok", 1))
    ]
    async with Store(bench.database_url) as store:
        listed = {each.arguments["customer"] for each in await store.read(pending.oldest, count)}
    return [
        Row(
            f"{times} kills: items not paid once, nor in doubt",
            "0",
            f"{len(wrong)}, of {counts}",
            not wrong and len(ends) == count,
        ),
        Row("Items in doubt that are in no inbox", "0", str(len(in_doubt ^ listed)), in_doubt == listed),
    ]


async def largest(new):
    await timed(bench := new(), MAX_BATCH_ITEMS, batch)
    executions = (await history(bench.temporal, bench.temporal.get_workflow_handle(bench.name))).executions
    sizes = [(await each.describe()).raw_info for each in executions]
    events, megabytes = (
        max(each.history_length for each in sizes),
        max(each.history_size_bytes for each in sizes) / 2**20,
    )
    return [
        Row(f"Most events in one of {len(sizes)} histories", "under 10,240", f"{events:,}", events < 10_240),
        Row("Largest history", "under 10 MiB", f"{megabytes:.1f} MiB", megabytes < 10),
    ]


async def measure(folder, parts, postgres):
    async with DevServer(folder, ui=False) as server:
        temporal, numbers = await temporalio.client.Client.connect(server.address), itertools.count()

        def new():
            name = f"bank-{next(numbers)}"
            url = postgres.new_database() if postgres else f"sqlite:///{folder}/{name}.db"
            return Bench(folder, server, temporal, url, name)

        return [row for part in parts for row in await part(new)]


def main():
    parts = [each for each in (speed, kills, largest) if each.__name__ in sys.argv] or [speed, kills]
    database = Postgres() if "--postgres" in sys.argv else contextlib.nullcontext()
    with tempfile.TemporaryDirectory(prefix="surecall-batches-") as scratch, database as postgres:
        rows = asyncio.run(measure(Path(scratch), parts, postgres))
    print(f"{verdicts(rows)}\n\n{machine()}, load average {os.getloadavg()[0]:.1f}")
    sys.exit(not all(row.met for row in rows))


if __name__ == "__main__":
    main()
