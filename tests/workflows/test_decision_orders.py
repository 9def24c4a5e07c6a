"""Random orders of decisions, sent as raw signals, against an independent reading of the rules."""

import asyncio
import random

from surecall import Approval, tool
from surecall.testing import ScriptedModel, call
from tests.support import eventually, scripted, waiting

PEOPLE = {"starter": ["finance"], "ann": ["finance"], "ANN": ["finance"], "wu": ["finance"], "bob": ["sales"]}


class Rules:
    def __init__(self):
        self.amount, self.votes, self.version, self.ended = 1, set(), 0, None

    def take(self, by, verdict, amount, digest_version):
        entitled = "finance" in PEOPLE[by] and by != "starter"
        current = digest_version == self.version or (digest_version is None and self.version == 0)
        if self.ended or not entitled or not current or verdict == "happened":
            return
        if verdict == "reject":
            self.ended = "rejected"
            return
        if amount not in (None, self.amount):
            self.amount, self.votes, self.version = amount, set(), self.version + 1
        self.votes.add(by.lower())
        self.ended = "ok" if len(self.votes) == 2 else None


class Proposer(ScriptedModel):
    async def complete(self, request):
        turn = call("pay", seed=int(request.messages[0].text), amount=1) if len(request.messages) == 1 else "ok"
        return await ScriptedModel(turn).complete(request)


async def test_no_order_of_decisions_releases_a_call_wrongly(serve, temporal):
    paid = []

    @tool(effect="dangerous", approval=Approval(approvers=["finance"], quorum=2))
    def pay(seed: int, amount: int) -> None:
        """Pay."""
        paid.append((seed, amount))

    agent = scripted([pay])
    object.__setattr__(agent, "model", Proposer())
    client = await serve(agent)

    async def play(seed):
        dice, rules = random.Random(seed), Rules()
        run = await client.start(str(seed), user="starter", keep_open=True)
        first = await waiting(run)
        digests = [first.digest]

        async def new_digest():
            digest = (await waiting(run)).digest
            return None if digest in digests else digest

        async def has_the_right_votes():
            return {name.lower() for name in (await waiting(run)).votes} == rules.votes

        for _ in range(10):
            by = dice.choice(list(PEOPLE))
            verdict = dice.choices(["approve", "reject", "happened"], [12, 1, 1])[0]
            amount = dice.choice([None, None, 1, 2, 3]) if verdict == "approve" else None
            version = dice.choice([None, rules.version, rules.version, dice.randrange(len(digests))])
            decision = {"call_id": first.call_id, "verdict": verdict, "by": by, "roles": PEOPLE[by]}
            decision["digest"] = None if version is None else digests[version]
            decision["arguments"] = amount and {"seed": seed, "amount": amount}
            await temporal.get_workflow_handle(run.id).signal("decide", decision)
            rules.take(by, verdict, amount, version)
            if rules.version == len(digests):
                digests.append(await eventually(new_digest))
        if rules.ended is None:
            await eventually(has_the_right_votes)
        await (run.close() if rules.ended else run.cancel())
        assert (await run.wait()).calls[0].outcome == (rules.ended or "failed"), seed
        return [(seed, rules.amount)] if rules.ended == "ok" else []

    expected = []
    for first in range(0, 30, 10):  # more at once can outlast a query's timeout on a busy machine
        for released in await asyncio.gather(*map(play, range(first, first + 10))):
            expected += released
    assert sorted(paid) == expected
    assert 3 < len(expected) < 27
