import asyncio
import threading

import pytest

from surecall import Agent, Approval, Key, Limit
from surecall.store import pauses, runs
from surecall.store.database import Store
from surecall.store.pauses import Pause
from surecall.store.tenants import TenantStore
from surecall.testing import ScriptedModel, approve, call
from tests.operations.shop import Shop, ended, refund, start
from tests.operations.test_policy import get_order
from tests.support import eventually, on_both_databases, outcomes, scripted, unique, waiting


@pytest.mark.slow
async def test_a_dry_run_reads_and_checks_but_neither_writes_nor_asks(serve):
    guards = {"key": Key("order_id"), "limits": [Limit("refunds", most=50, sum="amount")], "preview": lambda: "a lamp"}
    shop = Shop("dangerous", approval=Approval(approvers=["finance"]), **guards)
    child = Agent(name=unique(), tools=[shop.refund], model=ScriptedModel(call("refund", order_id="ORD9"), "No."))
    calls = [call("get_order", order_id="ORD7"), *(call("refund", order_id=f"ORD{n}", amount=n) for n in (10, 60))]
    tools = [shop.refund, get_order, child.as_tool("Refunds.", name="refunder")]
    client = await serve(scripted(tools, calls, call("refunder", request="Go"), "Done."))
    result = await (await client.start("Refund", dry_run=True)).wait()
    assert outcomes(result) == ["ok", "dry_run", "over_limit", "ok"]
    assert "approval by finance" in result.calls[1].error
    assert [each.outcome for each in result.failed_writes] == ["over_limit"]
    assert not shop.entered
    real = await start(client)
    await approve(real)
    assert (await ended(real)).outcome == "ok"


@on_both_databases
async def test_a_pause_stops_the_writes_of_its_scope_until_it_is_lifted(serve, store):
    shop = Shop(key=Key("order_id"), limits=[Limit("refunds", most=1)])
    agent = shop.agent(get_order)
    client, acme = await serve(agent), TenantStore(store, "acme")
    await store.write(pauses.pause, Pause(agent.name, "another_tool"))
    await acme.write(pauses.pause, Pause(agent.name, "refund", "acme"))
    assert (await refund(client, tenant="acme")).outcome == "paused"
    assert (await refund(client)).outcome == "ok"
    await store.write(pauses.pause, Pause(agent.name))
    assert (await refund(client, tenant="other")).outcome == "paused"
    assert (await ended(await client.call_tool("get_order", {"order_id": "ORD7"}))).outcome == "ok"
    assert not await acme.write(pauses.unpause, Pause(agent.name))
    assert await store.write(pauses.unpause, Pause(agent.name))
    assert await acme.write(pauses.unpause, Pause(agent.name, "refund", "acme"))
    assert (await refund(client, tenant="acme")).outcome == "ok"


async def test_a_pause_covers_child_agents_and_asks_nobody_and_an_approved_call_outlasts_it(serve, store):
    shop = Shop("dangerous")
    child = Agent(name=unique(), tools=[shop.refund], model=ScriptedModel(call("refund", order_id="ORD9"), "No."))
    agent = scripted([shop.refund, child.as_tool("Refunds.", name="refunder")], call("refunder", request="Go"), "Done.")
    client = await serve(agent)
    delegated = await client.start("Go")
    await waiting(delegated)
    await store.write(pauses.pause, Pause(agent.name))
    await approve(delegated)
    assert (await refund(client)).outcome == "paused"
    child_id = (await store.read(runs.family, (await store.read(runs.find, delegated.id)).id))[-1].workflow_id

    async def is_held_up():
        return "pause" in str((await client.run(child_id).status()).model_dump())

    await eventually(is_held_up)
    assert not shop.entered
    await store.write(pauses.unpause, Pause(agent.name))
    assert [each.outcome for each in (await delegated.wait()).writes] == ["ok"]


async def test_a_pause_returns_only_after_the_claims_that_missed_it(postgres_url):
    looked, order = threading.Event(), []

    def claim(connection):
        assert not pauses.is_paused(connection, pauses.covering(["shop"], ["refund"], ""))
        looked.set()
        threading.Event().wait(0.5)
        order.append("claimed")

    async with Store(postgres_url) as store:
        claiming = asyncio.create_task(store.write(claim))
        await asyncio.to_thread(looked.wait, 30)
        await store.write(pauses.pause, Pause("shop"))
        order.append("paused")
        await claiming
    assert order == ["claimed", "paused"]
