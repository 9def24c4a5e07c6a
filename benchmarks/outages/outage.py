"""Runs that pay three times meet an outage of PostgreSQL, and then one of their model."""

import asyncio
import os
import random
import time
from collections import Counter
from unittest import mock

import temporalio.client

from benchmarks.chaos.agent import NAME
from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.payments import Payments
from benchmarks.chaos.runs import see_through
from benchmarks.report import Row
from surecall import Client
from tests.standins.providers import Call, Provider, Says, failure
from tests.support import eventually

PAYMENTS_A_RUN = 3


class FailingModel:
    """Is down for every run that has paid twice, until `returns`. So no run can end before both outages have."""

    def __init__(self):
        self.refused, self.answered, self.returned_at = [], [], None  # each with its time and its run

    def __call__(self, body):
        run = next(each["content"] for each in body["messages"] if each["role"] == "user").strip('"')
        paid = sum(each["role"] == "tool" for each in body["messages"])
        if paid == 2 and self.returned_at is None:
            self.refused.append((time.monotonic(), run))
            return failure((429, 503, 529)[len(self.refused) % 3], "Overloaded. Try again later.")
        self.answered.append((time.monotonic(), run))
        return Says(calls=[Call("pay", {"reference": f"{run}-{paid}"})]) if paid < PAYMENTS_A_RUN else "All paid."


async def outage(server, postgres, runs=200, seconds=180):
    client, model = Client(await temporalio.client.Client.connect(server.address), NAME), FailingModel()

    async def do_harm():
        await eventually(lambda: len(payments.books) >= runs // 2 and payments.under_way.total(), 600)
        await asyncio.to_thread(postgres.stop)
        print(f"PostgreSQL is down, after {len(payments.books)} payments", flush=True)
        await asyncio.sleep(seconds)
        await asyncio.to_thread(postgres.start)
        await eventually(lambda: len({run for _, run in model.refused}) == runs, 600)
        print("PostgreSQL is back, and every run has met the model's outage", flush=True)
        await asyncio.sleep(seconds)
        model.returned_at = time.monotonic()

    with (
        Payments(seed=1, behaviours={"pay": 1}) as payments,
        Provider(model, repeat=True) as provider,
        mock.patch.dict(os.environ, provider.environment, SURECALL_MODEL=provider.model),
    ):
        async with Cluster(server, postgres, payments, ["benchmarks.outages.agents:paying"], random.Random(1)):
            ids = [f"outage-{number}" for number in range(runs)]
            _, *results = await asyncio.gather(do_harm(), *(see_through(client, id, id, 1800) for id in ids))
            recovery = time.monotonic() - model.returned_at
    failed = sum(not result or len(result.writes) != PAYMENTS_A_RUN for result in results)
    made, wanted = sum(map(len, payments.books.values())), runs * PAYMENTS_A_RUN
    first_tries = {run: at for at, run in reversed(model.answered) if at >= model.returned_at}
    peak = max(Counter(int(at) for at in first_tries.values()).values())
    late = sum(at > model.returned_at - seconds / 3 for at, _ in model.refused) / (seconds / 3)
    print(f"Late in its outage the model got {late:.1f} requests a second. All runs ended {recovery:.0f} s after it.")
    return [
        Row(
            f"{runs} runs meet {seconds} s without PostgreSQL and {seconds} s without the model: runs that fail",
            "0",
            str(failed),
            not failed,
        ),
        Row(
            "Payments made; repeated",
            f"{wanted}; 0",
            f"{made}; {made - len(payments.books)}",
            made == len(payments.books) == wanted,
        ),
        Row(
            "The most runs that come back to the model in one second",
            f"At most {runs // 10}",
            str(peak),
            peak <= runs // 10,
        ),
    ]
