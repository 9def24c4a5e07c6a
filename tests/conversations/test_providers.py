"""A conversation in which calls wait is one that each provider takes, and whose start each can cache."""

import json
import re
import threading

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
    with Provider(
        both, "At nine.", lambda body: withdraw(body, thinking), "All right.", "Refunded.", dialect=dialect
    ) as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        refund, paid = refunds()
        client = await serve(Agent(name=unique(), tools=[refund], model=provider.model))
        await all_waiting(run := await client.start("Refund both", user="ann", keep_open=True), 2)
        for turn, message in enumerate(["When do you open?", "Not the first"], 1):
            await run.say(message)
            await idle(run, turn)
        await approve(run)
        assert ((await idle(run, 3)).answer, paid, provider.refusals) == ("Refunded.", [("ORD8", 5)], [])
    sent = [unmarked(body) for body in provider.requests]
    assert all(body["tools"] == sent[0]["tools"] for body in sent)
    first, last = (
        [each for each in body.get("messages") or body["input"] if each.get("role") != "system"] for body in sent[1::3]
    )
    assert last[: len(first)] == first


async def test_the_user_gets_each_word_before_the_next_is_written(serve, monkeypatch):
    answer, heard, pieces = "One two three four five six", threading.Semaphore(0), []

    def pace():
        """Once text has begun to come, no event is sent until the last has been seen, or has had no text."""
        heard.acquire(timeout=1.5)

    with Provider(answer, dialect="compatible", pace=pace) as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        client = await serve(Agent(name=unique(), model=provider.model))
        async for update in (await client.start("Count", stream=True)).updates():
            pieces += [update.text] * (update.kind == "text")
            threading.Timer(0.12, heard.release).start()
    assert ("".join(pieces), len(pieces) >= 5) == (answer, True)
