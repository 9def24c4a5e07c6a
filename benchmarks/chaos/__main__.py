"""The chaos run: first as Surecall is, then with its ledger bypassed, to show that duplicates would be seen.

The seed fixes the payments, the service's failures and the order of the faults. What a fault hits depends on timing.
"""

import argparse
import asyncio
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import temporalio.client
from temporalio.runtime import Runtime, TelemetryConfig

from benchmarks.chaos.agent import KINDS, NAME
from benchmarks.chaos.approver import Approver
from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.findings import examine
from benchmarks.chaos.payments import Payments
from benchmarks.chaos.runs import see_through
from surecall import Client
from surecall.local.temporal import DevServer
from surecall.store.database import Store
from tests.postgres import Postgres

EVERY_FAULT = [
    *(Cluster.kill, Cluster.kill_after_payment, Cluster.freeze, Cluster.freeze_after_payment),
    *(Cluster.restart_temporal, Cluster.restart_database),
]
PAYMENTS_A_RUN = 5
MOST_OPEN_RUNS = 20


def script(id, dice):
    """The model's replies. Now and then it repeats a payment, in the same reply or the next."""
    calls = [(kind, f"{id}-{place}-{kind}") for place, kind in enumerate(dice.choices(KINDS, k=PAYMENTS_A_RUN))]
    return dice.choices([[calls], [[*calls, calls[0]]], [calls[:3], calls[2:]]], [2, 1, 1])[0]


async def trial(server, postgres, factory, faults, runs_a_fault, seed):
    """Starts some runs, does one harm, and so on to the last fault."""
    dice, began = random.Random(seed), time.monotonic()
    ids = [f"{factory}-{number}" for number in range(len(faults) * runs_a_fault)]
    scripts = {id: script(id, dice) for id in ids}
    references = sorted({reference for replies in scripts.values() for calls in replies for _, reference in calls})
    to_reject = {reference for reference in references if dice.random() < 0.2}
    quiet = Runtime(telemetry=TelemetryConfig(logging=None))
    client = Client(await temporalio.client.Client.connect(server.address, runtime=quiet), NAME)
    with Payments(seed) as payments:
        cluster = Cluster(server, postgres, payments, f"benchmarks.chaos.agent:{factory}", dice)
        async with cluster, Store(cluster.database_url) as store:
            approver, runs = Approver(client, store, cluster, payments, to_reject), {}
            async with asyncio.TaskGroup() as group:
                approving = group.create_task(approver.work())
                for fault in dice.sample(faults, len(faults)):
                    while sum(not run.done() for run in runs.values()) > MOST_OPEN_RUNS - runs_a_fault:
                        await asyncio.sleep(0.1)
                    for id in ids[len(runs) : len(runs) + runs_a_fault]:
                        runs[id] = group.create_task(see_through(client, id, scripts[id]))
                    await fault(cluster)
                    print(f"  {time.monotonic() - began:4.0f} s {len(payments.books):5} paid  {fault.__name__}")
                results = {id: await run for id, run in runs.items()}
                await last_words(cluster, payments)
                approving.cancel()
            found = await store.read(examine, results, dict(payments.books), approver.approved)
    counts = {"runs": len(runs), "writes proposed": len(references), "payments in the books": found.payments}
    for name, count in {**counts, **cluster.suffered, **approver.verdicts}.items():
        print(f"{count:7}  {name}")
    for name, wrong in found.wrongs.items():
        print(f"{len(wrong):7}  {name}" + (f", such as {wrong[0]}" if wrong else ""))
    print(f"{time.monotonic() - began:7.0f}  seconds\n")
    return found


async def last_words(cluster, payments):
    """A worker that is still frozen gets its chance to pay again."""
    while any(worker.frozen_at for worker in cluster.workers) or payments.under_way.total():
        await asyncio.sleep(0.1)
    await asyncio.sleep(1)


async def main(postgres, folder, short, seed):
    """The targets that were missed."""
    rounds, runs_a_fault, least = (1, 3, 60) if short else (5, 8, 1000)
    async with DevServer(folder, ui=False) as server:
        print(f"With the ledger (seed {seed})")
        guarded = await trial(server, postgres, "paying", EVERY_FAULT * rounds, runs_a_fault, seed)
        print("With the ledger bypassed")
        faults = [Cluster.kill_after_payment] * 2 if short else EVERY_FAULT
        bypassed = await trial(server, postgres, "paying_without_ledger", faults, runs_a_fault, seed)
    misses = {f"{name}: {len(wrong)}": wrong for name, wrong in guarded.wrongs.items()}
    misses[f"fewer than {least} payments were made"] = guarded.payments < least
    misses["no duplicate was seen with the ledger bypassed"] = not bypassed.duplicates
    return [miss for miss, is_so in misses.items() if is_so]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--short", action="store_true", help="each fault once, for CI")
    parser.add_argument("--seed", type=int, default=1)
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="surecall-chaos-"))
    sys.stdout.reconfigure(line_buffering=True)
    with Postgres() as postgres:
        missed = asyncio.run(main(postgres, folder, options.short, options.seed))
    if missed:
        sys.exit(f"FAILED: {'; '.join(missed)}. The logs and Temporal's data are in {folder}")
    shutil.rmtree(folder)
    print("PASSED")
