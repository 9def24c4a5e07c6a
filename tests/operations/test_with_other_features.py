"""Keys, limits, locks and previews, where they meet edits, cancels, ended runs and imported tools."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from langchain_core.tools import tool as langchain_tool

from surecall import Agent, Approval, Key, Limit, MCPServers, from_langchain
from surecall.testing import approve, call
from tests.memory import on_a_real_server
from tests.operations.shop import Shop, ended, refund, start
from tests.support import all_waiting, eventually, history, outcomes, reset, scripted, unique, waiting

KEY, HUNDRED = Key("order_id"), Limit("refunds", most=100, sum="amount")


async def edit(run, **changes):
    item = await waiting(run)
    return await run.decide(item.call_id, "approve", by="li", digest=item.digest, arguments=item.arguments | changes)


async def sleeps(temporal, run):
    return any(each.HasField("timer_started_event_attributes") for each in (await history(temporal, run)).events)


async def test_an_edit_meets_the_key_and_the_limit_and_takes_them_as_edited(serve):
    shop = Shop("dangerous", key=KEY, limits=[HUNDRED], preview=lambda order_id: f"order {order_id}")
    client = await serve(shop.agent())
    await approve(first := await start(client, "ORD1", amount=50))
    await first.wait()
    run = await start(client, "ORD2", amount=50)
    assert (await edit(run, order_id="#ord1")).cause.values["outcome"] == "duplicate"
    assert (await edit(run, amount=51)).cause.values["outcome"] == "over_limit"
    assert (await edit(run, order_id="ORD3", amount=20)).accepted
    if again := await run.next_pending():
        assert again.preview == "order ORD3"
        await approve(run)
    assert (await ended(run)).outcome == "ok"
    assert (await refund(client, "ORD3", amount=1)).outcome == "duplicate"
    assert (await waiting(await start(client, "ORD2", amount=30))).limits[0].used == 70


async def test_an_edit_past_a_limit_goes_to_those_who_may_pass_it(serve):
    shop = Shop("dangerous", limits=[Limit("refunds", most=100, sum="amount", beyond=Approval(["finance"]))])
    run = await start(await serve(shop.agent()), amount=50)
    assert (await edit(run, amount=500)).follows == "other_approvers"
    assert ((await waiting(run)).approvers, shop.paid) == (["finance"], [])
    assert (await edit(run)).follows == "more_votes"  # now that its author has seen the excess
    await approve(run)
    assert ((await ended(run)).outcome, shop.paid) == ("ok", [("ORD7", 500)])


async def test_of_two_approved_calls_with_one_key_in_one_reply_one_runs(serve):
    shop = Shop("dangerous", key=KEY)
    turn = [call("refund", order_id="ORD7", note=note) for note in "ab"]
    run = await (await serve(scripted([shop.refund], turn, "ok"))).start("Refund")
    await asyncio.gather(*(run.decide(item.call_id, "approve", by="li") for item in await all_waiting(run, 2)))
    assert (sorted(outcomes(await run.wait())), len(shop.paid)) == (["duplicate", "ok"], 1)


@pytest.mark.parametrize("stop", ["reject", "cancel"])
async def test_an_approved_call_that_waits_for_a_lock_can_be_stopped(serve, temporal, stop):
    shop = Shop("dangerous", lock="order_id")
    client = await serve(shop.agent())
    await approve(first := await start(client, note="slow"))
    await eventually(lambda: shop.entered)
    item = await approve(second := await start(client))
    await eventually(lambda: sleeps(temporal, second))
    if stop == "reject":
        assert (await second.decide(item.call_id, "reject", by="li")).follows == "rejected"
    else:
        await second.cancel()
    assert (await ended(second)).outcome == ("rejected" if stop == "reject" else "failed")
    shop.gate.set()
    await approve(third := await start(client))
    assert ([(await ended(run)).outcome for run in (first, third)], len(shop.paid)) == (["ok", "ok"], 2)


@pytest.mark.parametrize("end", ["cancel", "terminate"])
async def test_the_next_write_under_the_lock_of_one_left_in_doubt_needs_a_person(serve, temporal, end):
    client = await serve(Shop(lock="order_id").agent())
    await waiting(first := await start(client, note="doubt"))
    await getattr(temporal.get_workflow_handle(first.id), end)()
    assert (await approve(second := await start(client, amount=5))).cause.code == "lock_in_doubt"
    assert (await ended(second)).outcome == "ok"


@on_a_real_server
async def test_a_reset_after_an_edited_write_neither_pays_nor_counts_again(serve, temporal):
    shop = Shop("dangerous", key=KEY, limits=[HUNDRED])
    client = await serve(shop.agent())
    await edit(run := await start(client, amount=50), amount=60)
    await run.wait()
    await reset(temporal, run, 0)
    result = await run.wait()
    assert (outcomes(result), [each.arguments["amount"] for each in result.writes]) == (["duplicate"], ["60"])
    assert (await waiting(await start(client, "ORD8"))).limits[0].used == 60


async def test_imported_tools_share_a_limit_and_keep_their_keys(serve):
    @langchain_tool
    def credit(order_id: str, amount: float) -> str:
        """Credit an order."""
        return "credited"

    schema = {"type": "object", "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}}}
    script = str(Path(__file__).parents[1] / "tools/sources/unruly_server.py")
    server = {"command": sys.executable, "args": [script]}
    server["env"] = {"TOOLS": json.dumps([{"name": "refund", "inputSchema": schema}])}
    options = {"effect": "write", "key": KEY, "lock": "order_id", "limits": [Limit("all", most=0.3, sum="amount")]}
    tools = [MCPServers({"s": server}, options={"s/refund": options}), from_langchain(credit, **options)]
    client = await serve(Agent(name=unique(), tools=tools))
    for name, arguments, outcome in [
        ("s__refund", {"order_id": "A", "amount": 0.1}, "ok"),
        ("s__refund", {"order_id": "#a", "amount": 0}, "duplicate"),
        ("s__refund", {"order_id": "B"}, "invalid_arguments"),
        ("credit", {"order_id": "A", "amount": 0.2}, "ok"),
        ("credit", {"order_id": "a", "amount": 0}, "duplicate"),
        ("credit", {"order_id": "B", "amount": 0.01}, "over_limit"),
    ]:
        assert outcomes(await (await client.call_tool(name, arguments)).wait()) == [outcome], (name, arguments)
