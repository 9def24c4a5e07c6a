"""Many runs at once want the same orders or the same limit, while workers are killed. Then runs are reset."""

import asyncio
import contextlib
import os
import random
import uuid
from collections import Counter
from dataclasses import dataclass
from unittest import mock

from benchmarks.chaos.agent import NAME
from benchmarks.chaos.approvers import answer_all
from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.payments import Payments
from benchmarks.chaos.runs import see_through
from benchmarks.operations.agent import MOST
from surecall import Client, SurecallError
from surecall.store.database import Store
from surecall.testing.serving import in_a_new_namespace
from tests.support import reset

ORDERS = [f"ORD{number}" for number in range(10)]


@dataclass
class Outcome:
    amounts: dict  # of each payout that was asked for, by its reference
    books: Counter  # how often each reference was paid
    results: list  # None for a run that was lost
    suffered: Counter

    @property
    def refunds(self):
        return Counter({order: self.books[order] for order in ORDERS})

    @property
    def paid_out(self):
        return sum(amount * self.books[reference] for reference, amount in self.amounts.items())

    @property
    def refused_though_they_fit(self):
        return [
            each for each, amount in self.amounts.items() if not self.books[each] and self.paid_out + amount <= MOST
        ]

    @property
    def reported(self):
        return Counter(write.arguments["reference"] for result in self.results if result for write in result.writes)


async def crowd(server, postgres, tools, runs, kills, seed=1):
    """Each run calls each of `tools`. The runs that paid are then reset to their start, and a tenth of the others."""
    dice, ids = random.Random(seed), [f"crowd-{uuid.uuid4().hex}" for _ in range(runs)]
    amounts = {f"PAY{number}": dice.randint(1, 6 * MOST // runs) for number in range(runs) if "pay_out" in tools}

    def script(number):
        refund = ["refund", ORDERS[number % len(ORDERS)], {"note": f"request {number}"}]
        pay_out = ["pay_out", f"PAY{number}", {"amount": amounts.get(f"PAY{number}")}]
        return [each for each in (refund, pay_out) if each[0] in tools]

    async def all_results():
        return await asyncio.gather(*(see_through(client, id, script(number)) for number, id in enumerate(ids)))

    async def settle(item):
        verdict = "happened" if await cluster.was_paid(item.arguments["reference"]) else "not_happened"
        with contextlib.suppress(SurecallError):  # it is still listed, and so is answered again
            reply = await client.run(item.workflow_id, tenant=item.tenant).decide(
                item.call_id, verdict, by="approver", digest=item.digest
            )
            cluster.suffered["doubts settled"] += reply.state != "refused"

    async def kill_workers():
        for number in range(kills):
            await (cluster.kill() if number % 2 else cluster.kill_after_payment())

    temporal = await in_a_new_namespace(server.address)  # or its new store would be behind
    client = Client(temporal, NAME)
    with (
        Payments(seed, behaviours={"pay": 1}) as payments,
        mock.patch.dict(os.environ, TEMPORAL_NAMESPACE=temporal.namespace),
    ):
        cluster = Cluster(server, postgres, payments, ["benchmarks.operations.agent:shop"], dice)
        async with cluster, Store(cluster.database_url) as store, asyncio.TaskGroup() as group:
            approving = group.create_task(answer_all(store, settle))
            _, results = await asyncio.gather(kill_workers(), all_results())
            for number, (id, result) in enumerate(zip(ids, results, strict=True)):
                if result and (result.writes or number % 10 == 0):
                    await reset(temporal, client.run(id), after_activities=0)
                    cluster.suffered["runs reset"] += 1
            results = await all_results()
            approving.cancel()
        books = Counter({reference: len(times) for reference, times in payments.books.items()})
    return Outcome(amounts, books, results, cluster.suffered)
