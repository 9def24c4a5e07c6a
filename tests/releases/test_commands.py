"""`describe`, `diff`, `trial`, `audit --against` and `doctor`, on one shop and its variations."""

import json

import pytest

from surecall.testing import approve
from tests.cli.conftest import place, provider  # noqa: F401
from tests.memory import on_a_real_server
from tests.support import unique, waiting

pytestmark = [pytest.mark.slow, on_a_real_server]

BANK = '''
import os
from pathlib import Path
from typing import Annotated
from surecall import Agent, Allow, Approval, Key, Limit, tool

def balance():
    return int(Path("balance").read_text())

def who(amount):
    """Finance, for <b>more</b> than the `balance`."""
    return Approval(["finance"]) if amount > balance() else None

def covered(amount):
    return amount < 10 * balance()

@tool(effect="write", approval=who, validate=covered, key=Key("order_id"), limits=[Limit("paid", 1000, "amount")])
def refund(order_id: Annotated[str, Allow(lambda ctx: Path("orders").read_text().split())], amount: int) -> str:
    """Pay back."""
    return "paid"

agent = Agent(name=os.environ["SHOP_NAME"], tools=[refund])
'''


@pytest.fixture
def bank(place):  # noqa: F811
    def vary(*changes):
        text, name = BANK, unique().replace("-", "_")
        for before, after in zip(changes[::2], changes[1::2], strict=True):
            assert before in text
            text = text.replace(before, after)
        (place.folder / f"{name}.py").write_text(text)
        return f"{name}:agent"

    async def serve(*changes):
        worker = place.start("worker", vary(*changes))
        await worker.shows("serving")
        return worker

    async def refund(order_id, amount):
        return await place.client.call_tool("refund", {"order_id": order_id, "amount": amount})

    (place.folder / "balance").write_text("100")
    (place.folder / "orders").write_text("A B C D E")
    place.vary, place.serve, place.refund = vary, serve, refund
    return place


async def test_describe_and_diff_need_no_server_and_make_no_store(bank):
    offline = {"TEMPORAL_ADDRESS": None}
    page = (await bank.run("describe", bank.vary(), "--markdown", **offline)).out
    assert r"for \<b\>more\</b\> than the \`balance\`." in page and "## refund" in page
    described = (await bank.run("describe", bank.vary(), "--json", **offline)).out
    (bank.folder / "old.json").write_bytes(b"\xef\xbb\xbf" + described.replace("\n", "\r\n").encode())
    assert "Nothing has changed" in (await bank.run("diff", "old.json", bank.vary(), **offline)).out
    optional = await bank.run("diff", "old.json", bank.vary("amount: int)", "amount: int, note: str = '')"), "--json")
    assert (optional.json["looser"], len(optional.json["different"]), optional.json["waiting"]) == ([], 1, None)
    helper = await bank.run("diff", "old.json", bank.vary("return int(", "return 2 * int("), "--json", code=3)
    assert [each["subject"] for each in helper.json["looser"]] == ["validate", "approval"]
    renamed = await bank.run("diff", "old.json", bank.vary("refund", "credit"), code=3)
    assert "Its worker would not start" in renamed.out and not bank.database.exists()
    for text, words in [(described.replace('"1000"', '"9000"'), "was edited"), ("[]", "no description"), ("", "empty")]:
        (bank.folder / "bad.json").write_text(text)
        await bank.start("diff", "bad.json", bank.vary()).refused(words)


async def test_diff_and_doctor_say_what_becomes_of_waiting_calls(bank):
    old = await bank.serve()
    (bank.folder / "old.json").write_text((await bank.run("describe", bank.vary(), "--json")).out)
    item = await waiting(run := await bank.refund("A", 200))
    required = ("amount: int)", "amount: int, why: str)")
    for changes, fate, code in [
        (("def refund", "def pay_back", "[refund]", "[pay_back]", "key=", "was=['refund'], key="), "goes_on", 0),
        (('["finance"]', '["finance"], 2'), "asked_again", 3),
        (('"paid", 1000', '"paid", 150'), "lost", 3),
        (required, "lost", 3),
    ]:
        found = (await bank.run("diff", "old.json", bank.vary(*changes), "--json", code=code)).json["waiting"]
        assert [(each["call_id"], each["prediction"]) for each in found] == [(item.call_id, fate)]
    new = await bank.serve(*required)
    await approve(run)
    *_, workers, stuck = (await bank.run("doctor", "--json", code=1)).json
    assert workers["detail"].count("(release ") == 2 and workers["detail"].count("the current one") == 1
    assert item.call_id in stuck["detail"] and "why is now required" in stuck["detail"]
    for worker in (new, old):
        worker.close()
    *_, workers, stuck = (await bank.run("doctor", "--json", code=1)).json
    assert not workers["ok"] and "start one" in stuck["detail"]


@pytest.mark.parametrize("is_trial", [False, True], ids=["real calls", "a trial"])
async def test_a_review_goes_by_the_recorded_facts_and_lists_the_looser_first(bank, is_trial):
    await bank.serve(*(["tools=", "dry_run=True, tools="] if is_trial else []))
    for order_id, amount in [("A", 50), ("B", 600), ("A", 60), ("C", 400), ("X", 1), ("D", 5)]:
        run = await bank.refund(order_id, amount)
        if order_id == "B" and not is_trial:
            await approve(run)
        await run.wait()
    (bank.folder / "balance").write_text("1")
    (bank.folder / "orders").write_text("A B C X")

    async def changes(*changed, of=()):
        found = (await bank.run("audit", *of, "--against", bank.vary(*changed), "--json")).json
        return [(each["arguments"]["order_id"], each["refused_as"] or each["verdict"]) for each in found]

    assert await changes() == []
    (bank.folder / "orders").write_text("A B C D X")
    assert await changes("return Approval(", "return None and Approval(", '"paid", 1000', '"paid", 652') == [
        ("B", "unasked"),
        ("D", "over_limit"),
    ]
    assert await changes('"paid", 1000', '"paid", 1050') == [("C", "other_approval"), ("D", "over_limit")]
    assert await changes('"paid", 1000', '"paid", 654', of=[run.id]) == [("D", "over_limit")]
    assert await changes(', key=Key("order_id")', "", "approval=who, ", "") == [("B", "unasked"), ("A", "unasked")]
    assert await changes("10 * balance", "20 * balance") == [(order, "not_checked") for order in "ABD"]
    report = (await bank.run("trial", bank.name, "--json")).json
    assert bool(report) == is_trial
    for row in report:
        assert row["run"] == {"calls": 2, "totals": {"amount": "55", "the limit paid": "55"}, "reasons": {}}
        assert (row["wait"]["reasons"], row["wait"]["totals"]["amount"]) == ({"finance": 1}, "600")
        assert row["refused"]["reasons"] == {"duplicate": 1, "over_limit": 1, "permission": 1}, json.dumps(row)
