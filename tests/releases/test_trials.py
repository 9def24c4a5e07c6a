"""Dry runs, and agents that make a trial of every run."""

import asyncio
import dataclasses
from decimal import Decimal

import pytest
from sqlalchemy import func, select

from surecall import Agent, Approval, ByAmount, DeclarationError, Key, Limit, Undo, tool
from surecall.admin import keys_and_limits
from surecall.admin.past_calls import past_calls
from surecall.admin.pruning import delete_run
from surecall.admin.trial_report import trial_report
from surecall.models import ToolMessage
from surecall.store import runs, tables
from surecall.testing import ScriptedModel, approve, call
from surecall.tools.lint.rules import find_problems
from tests.operations.shop import Shop, ended, refund, start
from tests.support import eventually, on_both_databases, outcomes, scripted, unique, waiting

RULES = {
    "key": Key("order_id"),
    "limits": [Limit("refunds", most=40, sum="amount")],
    "approval": ByAmount("amount", {30: Approval(["finance"])}),
}


@on_both_databases
async def test_the_writes_of_a_dry_run_count_against_each_other_and_against_nothing_else(serve, store):
    shop = Shop(**RULES)
    calls = [call("refund", order_id=id, amount=n) for id, n in (("A", 30), ("A", 1), ("B", 25), ("C", 5), ("Z", 1))]
    agent = scripted([shop.refund], *[calls, calls[0], "Done."] * 2)
    client = await serve(agent)
    assert (await refund(client, "Z", amount=2)).outcome == "ok"
    for _ in range(2):
        result = await (await client.start("Refund", dry_run=True)).wait()
        assert outcomes(result) == ["dry_run", "duplicate", "over_limit", "dry_run", "duplicate", "dry_run"]
        assert [each.would for each in result.calls] == ["wait", None, None, "run", None, "wait"]
        assert result.calls[-1].repeat_of == result.calls[0].call_id and not result.writes
        assert [each.outcome for each in result.failed_writes] == ["duplicate", "over_limit", "duplicate"]
    told = next(each for each in agent.model.requests[1].messages if isinstance(each, ToolMessage))
    assert not told.is_error and told.text.startswith("This is a dry run") and "finance" in told.text
    assert [each.used for each in await store.read(keys_and_limits.limits_used)] == [2]
    assert (await refund(client, "A", amount=29)).outcome == "ok" and shop.entered == ["Z", "A"]

    def rows(connection):
        return [connection.scalar(select(func.count()).select_from(it)) for it in (tables.writes, tables.limit_totals)]

    before = await store.read(rows)
    assert await store.write(delete_run, result.run_id)
    assert await store.read(rows) == [before[0] - 2, before[1] - 1]


async def test_repeatable_writes_each_count(serve):
    shop = Shop(repeatable=True, limits=[Limit("refunds", most=2)])
    client = await serve(scripted([shop.refund], [call("refund", order_id="A")] * 3, "Done."))
    assert outcomes(await (await client.start("Go", dry_run=True)).wait()) == ["dry_run", "dry_run", "over_limit"]


@on_both_databases
async def test_a_trial_counts_across_runs_and_tenants_apart_and_leaves_nothing_for_the_real_release(worker):
    shop = Shop(**RULES)
    real = shop.agent()
    async with worker(trial := dataclasses.replace(real, dry_run=True)) as client:
        tried = await asyncio.gather(*(refund(client, f"O{number}", amount=15) for number in range(5)))
        assert sorted(each.outcome for each in tried) == ["dry_run"] * 2 + ["over_limit"] * 3
        assert [(await refund(client, "A", amount=n, tenant="t")).outcome for n in (1, 2)] == ["dry_run", "duplicate"]
        reply = await (await client.session(unique(), tenant="s")).call("refund", {"order_id": "A"})
        assert (reply.outcome, reply.would, "TOOL_ERROR" in reply.text) == ("dry_run", "run", False)
    async with worker(real):
        assert (await refund(client, "A", tenant="t")).outcome == "ok"
    async with worker(trial):  # a later trial begins anew
        assert (await refund(client, "O1", amount=29)).outcome == "dry_run"
    assert shop.entered == ["A"]


async def test_a_trial_covers_child_agents_and_undos_and_holds_back_what_was_approved_before_it(worker):
    undone = []
    shop = Shop("dangerous", undo=Undo(lambda: undone.append(True), needs_approval=False))
    child = Agent(name=unique(), tools=[shop.refund], model=ScriptedModel(call("refund", order_id="C"), "Done."))
    real = scripted([shop.refund, child.as_tool("Refunds.", name="clerk")], call("clerk", request="Go"), "Done.")
    async with worker(real) as client:
        await approve(paid := await start(client, "A"))
        await paid.wait()
        await waiting(held := await start(client, "B"))
    async with worker(dataclasses.replace(real, dry_run=True)):
        result = await (await client.start("Go")).wait()
        assert (outcomes(result), result.failed_writes, result.writes) == (["ok"], [], [])
        assert outcomes(await (await client.undo(paid.id)).wait()) == ["dry_run"]
        await approve(held)

        async def is_held():
            return (await held.status()).waiting_for

        await eventually(is_held)
    assert (shop.entered, undone) == (["A"], [])
    async with worker(real):
        assert (await ended(held)).outcome == "ok"


def test_a_trial_is_not_declared_by_a_text():
    with pytest.raises(DeclarationError, match="give True or False"):
        Agent(name="shop", dry_run="false")


def in_dollars(amount, currency):
    return amount * {"JPY": Decimal("0.007"), "KWD": Decimal("3.25")}.get(currency, -1)


def paying(**options):
    @tool(effect="write", repeatable=True, **options)
    def pay(amount: Decimal | None, currency: str = "JPY") -> None:
        """Pay. Use when asked to."""

    return pay


async def test_a_limit_adds_up_what_its_hook_returns(serve):
    client = await serve(Agent(name=unique(), tools=[paying(limits=[Limit("paid", most=500, sum=in_dollars)])]))
    for amount, currency, wanted in [
        (3000, "JPY", "ok"),
        (499, "KWD", "over_limit"),
        (147, "KWD", "ok"),
        (1, "X", "failed"),
    ]:
        assert (await ended(await client.call_tool("pay", {"amount": amount, "currency": currency}))).outcome == wanted
    assert "498.75" in (await ended(await client.call_tool("pay", {"amount": 200}))).error


@pytest.mark.parametrize("amount", ["amount", lambda amount: amount])
async def test_an_approval_by_amount_takes_the_highest_tier_that_is_reached_or_cannot_be_ruled_out(serve, amount):
    tiers = ByAmount(amount, {1000: Approval(["director"]), 100: Approval(["lead"])})
    client = await serve(Agent(name=unique(), tools=[paying(approval=tiers)]))
    assert (await ended(await client.call_tool("pay", {"amount": "99.99"}))).outcome == "ok"
    for given, role in [(100, "lead"), (999, "lead"), (1000, "director"), (None, "director"), (-5, "director")]:
        assert (await waiting(await client.call_tool("pay", {"amount": given}))).approvers == [role]


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({"limits": [Limit("paid", 5, "amount")]}, True),
        ({"approval": ByAmount("amount", {5: Approval()})}, True),
        ({"limits": [Limit("paid", 5, "amount", per="currency")]}, False),
        ({"limits": [Limit("paid", 5, in_dollars)]}, False),
        ({"limits": [Limit("paid", 5)]}, False),
    ],
)
def test_lint_warns_of_an_amount_beside_a_currency(options, warns):
    assert ("mixed-currencies" in [each.rule for each in find_problems([paying(**options)])]) == warns


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: paying(approval=ByAmount("price", {5: Approval()})), "names `price`"),
        (lambda: paying(approval=ByAmount("currency", {5: Approval()})), "not a number"),
        (lambda: paying(approval=ByAmount("amount", {-5: Approval()})), "from 0 up"),
        (lambda: paying(approval=ByAmount("amount", {5: ["finance"]})), "from 0 up"),
        (lambda: paying(limits=[Limit("paid", 5, lambda price: price)]), "asks for `price`"),
        (lambda: paying(was="refund"), "was"),
        (lambda: paying(was=["pay"]), "remove its own"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(declare, words):
    with pytest.raises(DeclarationError, match=words):
        declare()


async def test_a_batch_in_a_trial_counts_and_leaves_nothing_to_list_or_undo(worker, store, database_url, monkeypatch):
    monkeypatch.setenv("SURECALL_DATABASE_URL", database_url)
    undone = []
    shop = Shop(**RULES, undo=Undo(lambda: undone.append(True)))
    real = shop.agent()
    async with worker(dataclasses.replace(real, dry_run=True)) as client:
        assert (await refund(client, "A", amount=5)).would == "run"
        items = [{"order_id": id, "amount": amount} for id, amount in (("A", 1), ("B", 30), ("C", 6), ("D", 2))]
        result = await (batch := await client.call_many("refund", items)).wait()
        assert outcomes(result) == ["duplicate", "dry_run", "over_limit", "dry_run"]
        assert [each.outcome for each in result.failed_writes] == ["duplicate", "over_limit"]
        assert [(await refund(client, id, amount=n)).outcome for id, n in (("B", 1), ("E", 4))] == [
            "duplicate",
            "over_limit",
        ]
    async with worker(real):
        await (await client.undo(batch.id)).wait()
    calls = await store.read(lambda connection: past_calls(connection, runs.get(connection, result.run_id)))
    (row,) = trial_report(calls).values()
    assert ([tally.calls for tally in row.values()], row["wait"].totals["amount"]) == ([0, 2, 2], 32)
    assert (shop.entered, undone, await client.writes()) == ([], [], [])
