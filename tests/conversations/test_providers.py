"""A conversation in which calls wait is one that each provider takes, and whose start each can cache."""

import itertools
import json
import re

import pytest

from surecall import Agent
from surecall.testing import approve
from tests.conversations.shop import refunds
from tests.standins.provider_rules import unmarked
from tests.standins.providers import MODELS, Call, Provider, Says
from tests.support import all_waiting, idle, unique


def withdraw(body, thinking):
    return Says(
        calls=[Call("withdraw_call", {"call_id": re.findall(r"\bc_\w{16}", json.dumps(body))[0]})], thinking=thinking
    )


@pytest.mark.parametrize("temporal", ["memory"], indirect=True)
@pytest.mark.parametrize("dialect", MODELS)
async def test_each_provider_takes_the_transcript(serve, monkeypatch, dialect):
    thinking = "Hm." if dialect in ("anthropic", "deepseek", "kimi") else None
    both = Says(calls=[Call("refund", {"order": order, "amount": 5}) for order in ("ORD7", "ORD8")], thinking=thinking)
    turns = (both, "At nine.", lambda body: withdraw(body, thinking), "All right.", "On its way.", "Arrived.", "Bye.")
    with Provider(*turns, dialect=dialect) as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        refund, paid = refunds(later=True)
        client = await serve(Agent(name=unique(), tools=[refund], model=provider.model))
        await all_waiting(run := await client.start("Refund both", user="ann", keep_open=True), 2)
        steps = (run.say("When do you open?"), run.say("Not the first"), approve(run), client.complete("re_1", "R1"))
        for turn, step in enumerate(steps, 1):
            await step
            await idle(run, turn)
        await run.say("Thanks")
        assert ((await idle(run, 5)).answer, paid, provider.refusals) == ("Bye.", [("ORD8", 5)], [])
    for before, after in itertools.pairwise(map(unmarked, provider.requests)):
        assert all(after.get(name) == before.get(name) for name in ("tools", "system", "instructions"))
        earlier, later = (body.get("messages") or body["input"] for body in (before, after))
        assert later[: len(earlier)] == earlier
