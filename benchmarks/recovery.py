"""How long after `kill -9` a run moves again. The new worker is started only then, and every timeout is an hour."""

import asyncio
import dataclasses
import os
import sys
import tempfile
import time
from pathlib import Path

import temporalio.client

from benchmarks.report import Row, machine, verdicts
from surecall import Client, tool
from surecall.local.temporal import DevServer
from surecall.store import pending
from surecall.store.database import Store
from tests.crashes.processes import WorkerProcess
from tests.crashes.shop import Books, shop

TARGET_SECONDS = 12
ROUNDS = 3
# What is under way when the worker dies: a tool, and its arguments besides `order`.
CASES = {
    "A read runs again and ends": ("look", {}),
    "An idempotent write runs again and ends": ("idempotent", {"stall": "after"}),
    "A write's check settles it": ("checked", {"stall": "after"}),
    "A plain write asks a person": ("plain", {"stall": "after"}),
    "A run killed inside a workflow task ends": ("vetted", {}),
}


def agent(name, folder):
    books, basic = Books(folder), shop(name, folder)

    def stall_once(order):
        if order not in books.lines("stalled"):
            books.add("stalled", order)
            time.sleep(3600)

    @tool(effect="read", timeout=3600)
    def look(order: str) -> None:
        """Look."""
        stall_once(order)

    @tool(effect="read", timeout=3600, validate=stall_once)  # a direct call's first check is part of a workflow task
    def vetted(order: str) -> None:
        """Look, once checked."""

    return dataclasses.replace(basic, tools=[*basic.tools, look, vetted])


async def moves(run, tool_name, store):
    """When the run ended well, or for a plain write, when it asked."""
    if tool_name == "plain":
        while not any(item.workflow_id == run.id for item in await store.read(pending.oldest, 100)):
            await asyncio.sleep(0.05)
    elif (await run.wait()).calls[0].outcome != "ok":
        sys.exit(f"{tool_name} failed after the crash")
    return time.monotonic()


async def measure(folder):
    """The seconds that each case took, round by round."""
    url, books, rounds = f"sqlite:///{folder}/surecall.db", Books(folder), []
    async with DevServer(folder, ui=False) as server, Store(url) as store:
        client = Client(await temporalio.client.Client.connect(server.address), "shop")
        place = {"address": server.address, "database_url": url, "log": folder / "worker.log"}
        worker = await WorkerProcess("benchmarks.recovery:agent", "shop", folder, **place).serving()
        try:
            for number in range(1, ROUNDS + 1):
                runs = {
                    name: await client.call_tool(name, {"order": f"{name}-{number}", **more})
                    for name, more in CASES.values()
                }
                while len(books.lines("stalled")) < number * len(CASES):
                    await asyncio.sleep(0.02)
                killed = time.monotonic()
                worker.stop()
                worker = WorkerProcess("benchmarks.recovery:agent", "shop", folder, **place)
                moved = await asyncio.gather(*(moves(run, name, store) for name, run in runs.items()))
                rounds.append([moment - killed for moment in moved])
        finally:
            worker.stop()
    return rounds


def main():
    with tempfile.TemporaryDirectory(prefix="surecall-recovery-") as folder:
        rounds = asyncio.run(asyncio.wait_for(measure(Path(folder)), 300))
    rows = [
        Row(case, f"{TARGET_SECONDS} s", f"{min(times):.1f} to {max(times):.1f} s", max(times) <= TARGET_SECONDS)
        for case, times in zip(CASES, zip(*rounds, strict=True), strict=True)
    ]
    print(f"{verdicts(rows)}\n\n{ROUNDS} kills. {machine()}, load average {os.getloadavg()[0]:.1f}")
    sys.exit(not all(row.met for row in rows))


if __name__ == "__main__":
    main()
