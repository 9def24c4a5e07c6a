"""What it costs to start a command, and what one run costs."""

import asyncio
import contextlib
import re
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import httpx2

from benchmarks.lab import SURECALL, SURECALL_LOGGING_SQL, Lab, Worker, cpu_seconds, history, many
from benchmarks.peers.field import FLOOR, SHORT_RUN, SLOW_RUN, Field, Findings
from benchmarks.report import Row, table
from benchmarks.scripted_model import SLOW_REPLY_SECONDS
from surecall.local.process import LOOPBACK

BASELINE = "`temporalio.client` and pydantic"
COMMANDS = {
    BASELINE: [sys.executable, "-c", "import temporalio.client, pydantic"],
    "Importing the client": [sys.executable, "-c", "from surecall import Client"],
    "`surecall --help`": [str(Path(sys.executable).with_name("surecall")), "--help"],
}
RUNS_A_DAY = 1_000_000
RUNS_A_SECOND = RUNS_A_DAY / 86_400


async def imports(field: Field) -> Findings:
    """time to import the client, and to print the help"""
    times = defaultdict[str, list[float]](list)
    for _ in range(1 + field.sizes.imports):
        for name, command in COMMANDS.items():
            began = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=field.lab.environment("imports"))
            times[name].append(1000 * (time.perf_counter() - began))
    medians = {name: median(each[1:]) for name, each in times.items()}  # the first compiles
    base, target = medians.pop(BASELINE), f"At most 1.5 × importing {BASELINE}"
    return Findings(
        [Row(name, target, f"{ms / base:.2f} × ({ms:.0f} ms)", ms / base <= 1.5) for name, ms in medians.items()]
    )


async def actions(field: Field) -> Findings:
    """the Actions that Temporal Cloud would bill for one run, by the server's own count"""
    workers = [worker for worker in await field.workers() if worker.name in (SURECALL.name, FLOOR.name)]
    found, slow = Findings(), f"Temporal Actions, two replies of {SLOW_REPLY_SECONDS} s and two reads"
    for what, run in (("Temporal Actions, the short run", SHORT_RUN), (slow, SLOW_RUN)):
        counts = {}
        for worker in workers:
            before = await _actions_so_far(field.lab)
            await worker.timed(*run)
            counts[worker.name] = await _actions_so_far(field.lab) - before
        found.show(what, counts, ".0f")
    found.rows.append(Row(slow, "At most 8", f"{counts[SURECALL.name]:.0f}", counts[SURECALL.name] <= 8))
    return found


async def _actions_so_far(lab: Lab) -> float:
    await asyncio.sleep(2)  # the server publishes its counters once a second
    port = re.findall(r"Metrics:\s+http://[^:]+:(\d+)", (lab.folder / "temporal.log").read_text())[-1]
    page = httpx2.get(f"http://{LOOPBACK}:{port}/metrics", trust_env=False).text
    return sum(map(float, re.findall(r'^action\{.*namespace="default".*\} (\S+)$', page, re.MULTILINE)))


async def sizing(field: Field) -> Findings:
    """a run's events, database writes and CPU, and what a million a day would need"""
    lab, runs = field.lab, field.sizes.short_runs
    counting = await field.warm_worker(lab, SURECALL_LOGGING_SQL)
    before = counting.statements()
    handle = await counting.start(SHORT_RUN[0])
    counting.check(await counting.answer(handle), SHORT_RUN[1])
    statements, recorded = counting.statements() - before, await history(lab.temporal, handle)

    worker = await field.warm_worker(lab, SURECALL)

    def meters() -> tuple[float, float, float]:
        return cpu_seconds(worker.process), cpu_seconds(lab.server), _store_bytes(worker)

    start = meters()
    await many(lambda: worker.timed(*SHORT_RUN), runs, at_once=4)
    worker_cpu, server_cpu, stored = ((new - old) / runs for new, old in zip(meters(), start, strict=True))

    counts = {
        "History events": recorded.events,
        "Store transactions": statements["COMMIT"],
        "Store statements that write": sum(statements[verb] for verb in ("INSERT", "UPDATE", "DELETE")),
        "Store queries": statements["SELECT"],
    }
    sizes = {"History": recorded.bytes, "Growth of the store": stored}
    cpu = {"Worker CPU": worker_cpu, "Dev server CPU": server_cpu}
    rows: list[list[object]] = [
        *([name, count, f"{count * RUNS_A_SECOND:,.0f} a second"] for name, count in counts.items()),
        *([name, f"{size / 1e3:.1f} KB", f"{size * RUNS_A_DAY / 1e9:.1f} GB a day"] for name, size in sizes.items()),
        *([name, f"{each * 1000:.0f} ms", f"{each * RUNS_A_SECOND:.1f} cores"] for name, each in cpu.items()),
    ]
    intro = (
        "### A million runs a day\n\n"
        f"The last column is **a calculation, not a load test**: one short run's measured cost, at an even "
        f"{RUNS_A_SECOND:.1f} runs a second. Multiply by the ratio of your peak to your mean."
    )
    return Findings(notes=f"{intro}\n\n{table(['', 'One run, measured', 'A million a day, calculated'], rows)}")


def _store_bytes(worker: Worker) -> int:
    with contextlib.closing(sqlite3.connect(worker.lab.folder / worker.queue / "surecall.db")) as store:
        return int(
            store.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
        )
