"""A simulated member of finance, who answers all that waits, and never guesses."""

import asyncio
import contextlib
import time
from collections import Counter

from temporalio.service import RPCError

from benchmarks.chaos.agent import TIMEOUT
from surecall import SurecallError
from surecall.store import pending

_STILL_SENDING_SECONDS = TIMEOUT + 2


class Approver:
    def __init__(self, client, store, cluster, payments, to_reject):
        self.approved = {}  # reference: since when
        self.verdicts = Counter()
        self._client, self._store, self._cluster, self._payments = client, store, cluster, payments
        self._to_reject = to_reject

    async def work(self):
        answers = {}
        async with asyncio.TaskGroup() as group:
            while True:
                for item in await self._store.read(pending.oldest, 1000):
                    if item.digest not in answers or answers[item.digest].done():
                        answers[item.digest] = group.create_task(self._answer(item))
                await asyncio.sleep(0.25)

    async def _answer(self, item):
        reference, run = item.arguments["reference"], self._client.run(item.workflow_id)
        with contextlib.suppress(SurecallError, RPCError):  # it is still listed, and so is answered again
            if item.kind == "unknown_outcome":
                verdict = "happened" if await self._was_paid(reference) else "not_happened"
            elif reference in self._to_reject:
                await run.decide(item.call_id, "approve", by="passer-by", digest=item.digest)
                verdict = "reject"
            else:
                self.approved.setdefault(reference, time.monotonic())
                verdict = "approve"
            reply = await run.decide(item.call_id, verdict, by="approver", roles=["finance"], digest=item.digest)
            self.verdicts[verdict] += reply.accepted

    async def _was_paid(self, reference):
        """The books' silence counts only once every worker that could still send is dead, or has had time to."""
        awaited = {worker: worker.clock() + _STILL_SENDING_SECONDS for worker in self._cluster.workers}
        while not self._payments.has_paid(reference):
            may_send = any(worker.running and worker.clock() < until for worker, until in awaited.items())
            if not may_send and not self._payments.under_way[reference]:
                return self._payments.has_paid(reference)
            await asyncio.sleep(0.1)
        return True
