"""Simulated people who approve, edit, reject, race, come late and decide what is not theirs to decide."""

import asyncio
import random
import time
import uuid

from temporalio.service import RPCError

from benchmarks.chaos.agent import reference
from benchmarks.chaos.customers import TENANTS, visit_of
from benchmarks.chaos.oracle import URGENT_ABOVE, URGENT_SECONDS, order_of
from surecall import SurecallError
from surecall.store import pending

SCENES = {"agree": 5, "reject": 1, "edit": 2, "race": 1, "intrude": 1}


async def answer_all(store, answer):
    """Calls `answer` for each call that waits for a decision, and again for as long as it still does."""
    answers = {}
    async with asyncio.TaskGroup() as group:
        while True:
            answers = {version: task for version, task in answers.items() if not task.done()}
            for item in await store.read(pending.oldest, 1000):
                if item.kind != "external" and (item.call_id, item.digest) not in answers:
                    answers[item.call_id, item.digest] = group.create_task(answer(item))
            await asyncio.sleep(0.5)


def _is_locked(item):
    """A write on the same order is in doubt, so nobody knows the balance."""
    return "lock_in_doubt" in repr(item.cause)


class Approvers:
    def __init__(self, client, cluster, visits, seed, scenes):
        self.decisions = []  # each with what its author saw, and was told
        self._visits = visits
        self._client, self._cluster, self._dice, self._scenes = client, cluster, random.Random(seed), scenes

    async def answer(self, item):
        seen_at, visit = time.time(), self._visits[visit_of(item.workflow_id)]

        async def decide(verdict, by, roles=("finance",), tenant=item.tenant, edit=None):
            who = {"by": by, "roles": roles, "tenant": tenant, "id": uuid.uuid4().hex}
            seen = {"arguments": item.arguments, "preview": item.preview, "seen_at": seen_at}
            about = {"visit": visit.id, "call": item.call_id, "verdict": verdict, "edit": edit}
            self.decisions.append(decision := {**who, **seen, **about, "at": time.time(), "answer": "unknown"})
            try:
                run = self._client.run(item.workflow_id, tenant=item.tenant)
                reply = await run.decide(item.call_id, verdict, arguments=edit, digest=item.digest, **who)
            except (SurecallError, RPCError):  # the call is still listed, and so is answered again
                return
            decision.update(answer=reply.state, reason=reply.reason)

        if item.kind == "unknown_outcome":
            await self._settle(item, decide)
        elif item.tool != "payout":  # the customer is asked: it may be a repeat or invented, or another is in doubt
            is_unwanted = item.earlier or order_of(item.arguments) not in visit.orders or _is_locked(item)
            await decide("reject" if is_unwanted else "approve", item.user, roles=())
        elif _is_locked(item):
            await self._reject(item, decide)
        else:
            if item.arguments["amount"] > URGENT_ABOVE and self._dice.random() < 0.5:
                await asyncio.sleep(URGENT_SECONDS + 0.1)
            (scene,) = self._dice.choices(self._scenes, [SCENES[each] for each in self._scenes])
            await getattr(self, f"_{scene}")(item, decide)

    async def _settle(self, item, decide):
        """They look in the books, and never guess: a wrong verdict is the one way to pay twice."""
        wanted = reference(item.tenant, item.tool, item.arguments["order"])
        was_paid = await self._cluster.was_paid(
            wanted, visit=visit_of(item.workflow_id), amount=item.arguments["amount"]
        )
        await asyncio.gather(*(decide("happened" if was_paid else "not_happened", f"approver-{n}") for n in (1, 2)))

    async def _agree(self, item, decide):
        await asyncio.gather(decide("approve", "approver-1"), decide("approve", "approver-2"))

    async def _reject(self, item, decide):
        await decide("reject", "approver-1")

    async def _edit(self, item, decide):
        """The second person still has the old amount on the screen."""
        edit = {**item.arguments, "amount": self._dice.choice((150, 700))}
        editing = asyncio.create_task(decide("approve", "approver-1", edit=edit))
        await asyncio.wait([editing], timeout=0.3)
        await asyncio.gather(editing, decide("approve", "approver-2"))

    async def _race(self, item, decide):
        async def object_to_it():
            await asyncio.sleep(self._dice.random() / 5)
            edit = self._dice.choice([None, {**item.arguments, "amount": 50}])
            await decide("approve" if edit else "reject", "approver-3", edit=edit)

        await asyncio.gather(self._agree(item, decide), object_to_it())

    async def _intrude(self, item, decide):
        """Nobody who may approve it does, or too few."""
        await decide("approve", "passer-by", roles=("support",))
        await decide("approve", item.user.upper())
        await decide("approve", "outsider", tenant=next(each for each in TENANTS if each != item.tenant))
        if item.quorum > 1:
            await decide("approve", "approver-1")
            await decide("approve", "APPROVER-1")
        await asyncio.sleep(1)
        await decide("reject", "approver-2")
