"""The people who work through the inbox. Some are not entitled, some race, and some change their minds."""

import asyncio
import contextlib

from surecall import SurecallError
from surecall.store import ledger, pending

FINANCE = ("li", "wang", "chen")


class People:
    def __init__(self, world):
        self._world, self._seen = world, {}

    async def work(self):
        while True:
            await asyncio.sleep(1)
            for call_id, body in self._world.inbox().items():
                question = (call_id, body["digest"])
                if self._seen.get(question, 0) <= self._world.now():
                    self._seen[question] = self._world.now() + 15
                    self._world.spawn(self._consider(pending.Waiting(**body)))

    async def _consider(self, item):
        dice = self._world.dice("people", item.call_id, item.digest, self._world.now())
        await asyncio.sleep(dice.random())
        if item.kind == "unknown_outcome":
            await self._settle(item, dice)
        if item.kind != "approval":
            return
        plans = [self._decide(item, "approve", by, dice.random() / 4) for by in self._entitled(item, dice)]
        luck, someone = dice.random(), self._entitled(item, dice)[0]
        if luck < 0.06:
            plans.append(self._decide(item, "reject", someone, dice.random() / 2))
        elif luck < 0.22 and "amount" in item.arguments:
            edit = {**item.arguments, "amount": dice.choice([5, 55, 95])}
            plans.append(self._decide(item, "approve", someone, dice.random() ** 2 / 3, arguments=edit))
        elif luck < 0.45:
            stranger = dice.choice(
                [("bob", [], item.tenant), (item.user, ["finance"], item.tenant), ("li", ["finance"], "other")]
            )
            await self._decide(item, "approve", stranger, 0)
            await asyncio.sleep(1)
        await asyncio.gather(*plans)

    def _entitled(self, item, dice):
        voters = [(name, ["finance"], item.tenant) for name in dice.sample(FINANCE, 2)][: item.quorum]
        return voters if item.approvers else [(item.confirmer or item.user, [], item.tenant)]

    async def _settle(self, item, dice):
        """They look the write up at the bank by its idempotency key, and wait while a request is under way."""
        bank = self._world.bank
        write = await self._world.store.read(_write_of, item.call_id)
        if write and not bank.is_in_flight(write.idempotency_key) and dice.random() < 0.8:
            verdict = "happened" if bank.has_effect(write.idempotency_key) else "not_happened"
            if write.state.type == "InDoubt" and item.digest == self._world.inbox().get(item.call_id, {}).get("digest"):
                await asyncio.gather(
                    *(
                        self._decide(item, verdict, by, 0, key=write.idempotency_key)
                        for by in self._entitled(item, dice)
                    )
                )

    async def _decide(self, item, verdict, person, delay, arguments=None, key=None):
        world, (by, roles, tenant) = self._world, person
        await asyncio.sleep(delay)
        id, earlier = f"d{len(world.facts)}", bool(item.earlier or item.cause or item.batch)
        seen = {"call": item.call_id, "tool": item.tool, "arguments": arguments or item.arguments, "earlier": earlier}
        seen |= {"items": item.arguments.get("items"), "workflow": item.workflow_id}
        world.note("decision", id=id, key=key, verdict=verdict, by=by, roles=roles, tenant=tenant, **seen)

        async def send():
            with contextlib.suppress(SurecallError):
                given = {"arguments": arguments, "digest": item.digest, "tenant": tenant, "id": id}
                reply = await world.decide(item, verdict, by=by, roles=roles, **given)
                world.note("reply", id=id, state=reply.state, cause=reply.cause and reply.cause.code)

        await asyncio.gather(*(send() for _ in range(2 if world.network.random() < 0.3 else 1)))


def _write_of(connection, call_id):
    query = "SELECT id FROM surecall_writes WHERE state IN ('in_doubt', 'running', 'deferred', 'accepted')"
    writes = (ledger.get(connection, id) for id in connection.exec_driver_sql(query).scalars().all())
    return next((each for each in writes if (each.caller.call_id if each.caller else each.call.id) == call_id), None)
