"""Thousands of runs wait on a worker that has only a few slots."""

import contextlib
import itertools

import psutil
import temporalio.client
from sqlalchemy import func, select
from temporalio.service import RPCError

from benchmarks.lab import many, until
from benchmarks.outages.agents import DAY
from benchmarks.report import Row
from surecall import Client
from surecall.store import tables
from surecall.store.database import Store
from surecall.testing import approve
from tests.crashes.processes import WorkerProcess

SLOTS = 8
_OPTIONS = ("max_concurrent_activities", "max_concurrent_local_activities", "max_concurrent_workflow_tasks")
_MIX = ["transfer", "ask_user", "sleep", *["refund"] * 7]
_BATCH = 100


def _count_pending(connection):
    return connection.execute(select(func.count()).select_from(tables.pending)).scalar_one()


async def waiting(server, postgres, count=10_000):
    temporal, url = await temporalio.client.Client.connect(server.address), postgres.new_database()
    client, numbers, megabytes = Client(temporal, "patient"), itertools.count(), {}

    async def start_one():
        number = next(numbers)
        name = _MIX[number % len(_MIX)]
        arguments = {
            "transfer": {"reference": str(number)},
            "ask_user": {"question": "Which order?"},
            "sleep": {"seconds": DAY},
            "refund": {"order_id": str(number)},
        }

        async def start():
            with contextlib.suppress(RPCError):  # a dev server that is short of CPU refuses some
                return await client.call_tool(name, arguments[name], id=f"waiting-{number}")

        await until(start, pause=1, seconds=600)

    place = {"address": server.address, "database_url": url, "log": server.folder / "patient.log"}
    with WorkerProcess("benchmarks.outages.agents:patient", **place, **dict.fromkeys(_OPTIONS, SLOTS)) as worker:
        process = psutil.Process((await worker.serving()).pid)
        async with Store(url) as store:
            for started in range(_BATCH, count + 1, _BATCH):

                async def all_are_listed(started=started):
                    return await store.read(_count_pending) == started - started // len(_MIX)  # a sleep is not listed

                await many(start_one, _BATCH, at_once=4)
                await until(all_are_listed, pause=0.2, seconds=600)
                if started % (count // 10) == 0:
                    megabytes[started] = process.memory_info().rss / 1e6
                    print(f"{started:7,} runs wait, in {megabytes[started]:.0f} MB", flush=True)
        is_served = (await (await client.call_tool("look")).wait()).calls[0].outcome == "ok"
        transfer, question, sleeper, refund = (client.run(f"waiting-{number}") for number in range(4))
        await client.complete("0", "done")
        await question.say("ORD7")
        await approve(refund)
        ends = [(await run.wait()).calls[0].outcome for run in (transfer, question, refund)]
        goes_on = ends == ["ok"] * 3 and bool((await sleeper.status()).waiting_for)
    early, last = megabytes[count // 5], megabytes[count]
    return [
        Row(
            f"{count:,} runs wait on a worker with {SLOTS} slots of each kind",
            "A new run is served, and the oldest go on",
            "Both" if is_served and goes_on else "Not both",
            is_served and goes_on,
        ),
        Row(
            f"The worker's memory with {count:,} waiting",
            f"Within 10% of that with {count // 5:,}",
            f"{last / early:.2f} × ({early:.0f} to {last:.0f} MB)",
            last <= 1.1 * early,
        ),
    ]
