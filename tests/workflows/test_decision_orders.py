"""Random decisions, with the worker going and coming, against an independent reading of the rules."""

import asyncio
import random
from collections import Counter

import pytest

from surecall import Agent, Approval, tool
from tests.support import answer_to, outcomes, unique, waiting

PEOPLE = {"starter": "finance", "ann": "finance", "ANN": "finance", "wu": "finance", "eve": "finance", "bob": "sales"}
RUNS, ROUNDS = 16, 3


class Rules:
    """What each decision's author must be told. None stands for a refusal."""

    def __init__(self):
        self.amount, self.votes, self.version, self.is_rejected = 1, set(), 0, False

    @property
    def is_approved(self):
        return len(self.votes) >= 2 and not self.is_rejected

    def take(self, by, verdict, amount, digest_version, version_at_arrival):
        objects = verdict == "reject" or amount is not None
        version = version_at_arrival if objects else self.version  # an objection is not void for being overtaken
        needs_no_digest = version == 0 or (verdict == "reject" and self.is_approved)
        is_current = needs_no_digest if digest_version is None else digest_version == version
        if PEOPLE[by] != "finance" or by == "starter" or verdict == "happened" or not is_current:
            return None
        if self.is_rejected or (self.is_approved and not objects):
            return None
        if verdict == "reject":
            self.is_rejected = True
            return "rejected"
        if amount not in (None, self.amount):
            self.amount, self.votes, self.version = amount, set(), self.version + 1
        elif by.lower() in self.votes and not self.is_approved:
            return None
        self.votes.add(by.lower())
        return "approved" if self.is_approved else "more_votes"


class Play:
    def __init__(self, seed, run, temporal):
        self.seed, self.run, self.temporal, self.dice, self.rules = seed, run, temporal, random.Random(seed), Rules()
        self.digests, self.expected, self.checked, self.is_over = {}, [], 0, False

    async def decide(self, count):
        dice, at_arrival = self.dice, self.rules.version
        for _ in range(0 if self.is_over else count):
            by, (verdict,) = dice.choice(list(PEOPLE)), dice.choices(["approve", "reject", "happened"], [14, 1, 1])
            amount = dice.choice([None, None, None, None, 1, 2]) if verdict == "approve" else None
            version = dice.choice([None, at_arrival, at_arrival, dice.choice(list(self.digests))])
            sent = {"by": by, "roles": [PEOPLE[by]], "digest": self.digests.get(version, ""), "wait": 0}
            arguments, id = amount and {"seed": self.seed, "amount": amount}, str(len(self.expected))
            assert (await self.run.decide(self.call_id, verdict, arguments=arguments, id=id, **sent)).state == "queued"
            self.expected.append(self.rules.take(by, verdict, amount, version, at_arrival))

    async def check(self):
        rules = self.rules
        for number in range(self.checked, len(self.expected)):
            reply, follows = await answer_to(self.temporal, self.run, str(number)), self.expected[number]
            assert (reply.state, reply.follows) == ("counted" if follows else "refused", follows), (self.seed, number)
        self.checked = len(self.expected)
        if rules.is_approved or rules.is_rejected:
            self.is_over = True
            assert outcomes(await self.run.wait()) == ["rejected" if rules.is_rejected else "ok"], self.seed
        else:
            item = await waiting(self.run)
            assert (item.arguments["amount"], {name.lower() for name in item.votes}) == (rules.amount, rules.votes)
            self.call_id, self.digests[rules.version] = item.call_id, item.digest


@pytest.mark.slow
async def test_no_order_of_decisions_releases_a_call_wrongly(worker, temporal):
    paid = []

    @tool(effect="dangerous", approval=Approval(approvers=["finance"], quorum=2))
    def pay(seed: int, amount: int) -> None:
        """Pay."""
        paid.append((seed, amount))

    async def all_open(step, *arguments):
        await asyncio.gather(*(step(play, *arguments) for play in plays if not play.is_over))

    agent = Agent(name=unique(), tools=[pay])
    async with worker(agent) as client:
        runs = [await client.call_tool("pay", {"seed": seed, "amount": 1}, user="starter") for seed in range(RUNS)]
        plays = [Play(seed, run, temporal) for seed, run in enumerate(runs)]
        await all_open(Play.check)
    for _ in range(ROUNDS):
        await all_open(Play.decide, 5)
        async with worker(agent):
            await all_open(Play.check)
            await all_open(Play.decide, 1)
            await all_open(Play.check)
    assert sorted(paid) == [(play.seed, play.rules.amount) for play in plays if play.rules.is_approved]
    told = Counter(follows for play in plays for follows in play.expected)
    assert told["approved"] > len(paid) > 3 and told["rejected"] > 1  # so some approvals were overruled
