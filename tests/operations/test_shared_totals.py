"""Limits whose scopes stand in a list, and writes that meet at a limit."""

import asyncio

import pytest
from pydantic import BaseModel

from surecall import Agent, Approval, Limit, tool
from surecall.admin.keys_and_limits import limits_used
from surecall.testing import approve
from tests.operations.shop import Shop, ended, refund, start
from tests.support import eventually, on_both_databases, unique, waiting


class Line(BaseModel):
    payee: str
    amount: int
    currency: str = "EUR"


async def paying(serve, limit, effect="write", **options):
    @tool(effect=effect, limits=[limit], **options)
    def pay(lines: list[Line]) -> None:
        """Pay several people."""

    client = await serve(Agent(name=unique(), tools=[pay]))
    return lambda text: client.call_tool("pay", lines_of(text), user="li")


def lines_of(text):
    return {"lines": [dict(zip(Line.model_fields, line.split(), strict=False)) for line in text.split(",") if line]}


BY_PAYEE = Limit("payees", most=100, sum="lines.amount", per="lines.payee")
CASES = {
    "each payee has one total": (
        BY_PAYEE,
        {"Ann 100": "ok", "Ann 99, Bob 1": "over_limit", "Ann 50, Ann 50": "over_limit", "Bob 100": "ok", "": "ok"},
    ),
    "a payee's lines add up, in any spelling": (
        BY_PAYEE,
        {"Ann 60, ANN 41": "over_limit", "Bob 1, Ann 60, ann 40": "ok", "Bob 99": "ok", "Cy 1, Bob 1": "over_limit"},
    ),
    "no line takes back another": (BY_PAYEE, {"Ann 150, Ann -50": "invalid_arguments"}),
    "two fields of a line go together": (
        Limit("payees", most=100, sum="lines.amount", per=["lines.payee", "lines.currency"]),
        {"Ann 100 EUR, Bob 100 USD": "ok", "Ann 100 USD, Bob 100 EUR": "ok", "Bob 1 USD": "over_limit"},
    ),
    "a count": (
        Limit("payees", most=1, per="lines.payee"),
        {"Ann 1, Bob 1": "ok", "Cy 1, Bob 1": "over_limit", "Cy 1": "ok"},
    ),
}


@on_both_databases
@pytest.mark.parametrize(("limit", "expected"), CASES.values(), ids=CASES)
async def test_a_limit_per_item_of_a_list_has_one_total_for_each_value(serve, limit, expected):
    pay = await paying(serve, limit)
    assert {lines: (await ended(await pay(lines))).outcome for lines in expected} == expected


async def test_an_edited_list_counts_for_the_payees_that_it_ends_up_with(serve, store):
    run = await (await paying(serve, BY_PAYEE, "dangerous", approval=Approval(["finance"])))("Ann 70")
    item = await waiting(run)
    too_much = await run.decide(item.call_id, "approve", by="wu", roles=["finance"], arguments=lines_of("Bo 60, Bo 60"))
    assert too_much.state == "refused"
    await approve(run, arguments=lines_of("Bo 60, Cy 5, Bo 30"))
    await run.wait()
    assert {each.per["lines.payee"]: each.used for each in await store.read(limits_used)} == {"Bo": 90, "Cy": 5}


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("within", [None, 3600])
async def test_writes_that_meet_at_a_limit_are_refused_only_if_their_sum_is_over_it(serve_twice, within):
    shop = Shop(limits=[Limit("refunds", most=100, sum="amount", per="ctx.user", within=within)])
    client = await serve_twice(shop.agent())

    async def race(user, count):
        calls = await asyncio.gather(*(refund(client, f"ORD{n}", user=user, amount=25) for n in range(count)))
        return sorted(each.outcome for each in calls)

    assert await asyncio.gather(race("ann", 4), race("bob", 6)) == [["ok"] * 4, ["ok"] * 4 + ["over_limit"] * 2]


@on_both_databases
async def test_a_write_is_not_refused_for_the_share_of_one_that_is_about_to_fail(serve, monkeypatch):
    async def is_held_up():
        return (await second.status()).waiting_for

    monkeypatch.setattr("surecall.core.reservations._JUST_STARTED_SECONDS", 60)
    shop = Shop(limits=[Limit("refunds", most=100, sum="amount")])
    client = await serve(shop.agent())
    first = await start(client, amount=100, note="slow, and fails")
    await eventually(lambda: shop.entered)
    second = await start(client, "ORD8", amount=100)
    await eventually(is_held_up)
    shop.gate.set()
    assert [(await ended(run)).outcome for run in (first, second)] == ["failed", "ok"]
