"""Two worker processes share a limit of 10/s. The tool itself notes each time that it is entered."""

import asyncio
import bisect
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import temporalio.client

from benchmarks.operations.agent import Replaying
from benchmarks.report import Row, machine, verdicts
from surecall import Agent, Client, tool
from surecall.local.temporal import DevServer
from tests.crashes.processes import WorkerProcess
from tests.crashes.shop import Books
from tests.postgres import Postgres

LIMIT, LEAST_AVERAGE = 10, 8
RUNS, CALLS_A_RUN = 10, 30
CALLS = RUNS * CALLS_A_RUN


def agent(effect, folder):
    @tool(effect=effect, api="service")
    def use(reference: str) -> None:
        """Use the service."""
        entered = time.time()
        Books(folder).add("entries", f"{entered},{os.getpid()}")

    return Agent(name=effect, model=Replaying(), tools=[use], rate_limits={"service": f"{LIMIT}/s"})


async def measure(folder, effect, database_url):
    """All the runs start at once, and each proposes all its calls in one reply."""
    async with DevServer(folder, ui=False) as server:
        client = Client(await temporalio.client.Client.connect(server.address), effect)
        place = {"address": server.address, "database_url": database_url}
        with (
            WorkerProcess("benchmarks.rate_limit:agent", effect, folder, log=folder / "1.log", **place) as first,
            WorkerProcess("benchmarks.rate_limit:agent", effect, folder, log=folder / "2.log", **place) as second,
        ):
            await asyncio.gather(first.serving(), second.serving())
            calls = [("use", str(number), {}) for number in range(CALLS)]  # equal writes would count as repeats
            runs = await asyncio.gather(*(client.start(json.dumps(calls[first::RUNS])) for first in range(RUNS)))
            await asyncio.gather(*(run.wait() for run in runs))
    entries = [line.split(",") for line in Books(folder).lines("entries")]
    if len(entries) != CALLS or len({pid for _, pid in entries}) != 2:
        sys.exit(f"the tool was not entered {CALLS} times, by both workers")
    return sorted(float(moment) for moment, _ in entries)


def judge(what, times):
    most = max(bisect.bisect_right(times, moment + 1) - place for place, moment in enumerate(times))
    average = (len(times) - LIMIT) / (times[-1] - times[0])  # the first second's worth needs no waiting
    return [
        Row(f"{what}: most in any second", f"at most {LIMIT}", str(most), most <= LIMIT),
        Row(f"{what}: average a second", f"at least {LEAST_AVERAGE}", f"{average:.1f}", average >= LEAST_AVERAGE),
    ]


def main():
    rows = []
    with tempfile.TemporaryDirectory(prefix="surecall-rate-") as scratch, Postgres() as postgres:
        for what, effect, url in [
            ("Reads on SQLite", "read", f"sqlite:///{scratch}/surecall.db"),
            ("Writes on PostgreSQL", "write", postgres.new_database()),
        ]:
            rows += judge(what, asyncio.run(asyncio.wait_for(measure(Path(scratch, effect), effect, url), 300)))
    print(f"{verdicts(rows)}\n\n{CALLS} calls each. {machine()}, load average {os.getloadavg()[0]:.1f}")
    sys.exit(not all(row.met for row in rows))


if __name__ == "__main__":
    main()
