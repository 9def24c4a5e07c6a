"""Pruning, operators and webhooks change a write and its reservations together, whatever became of its run."""

from datetime import timedelta

import pytest

from surecall import Agent, Deferred, Key, Limit, SurecallError, tool
from surecall.admin.keys_and_limits import free_key, limits_used
from surecall.admin.pruning import Pruner
from surecall.admin.sweeping import Sweep
from surecall.core.reservations import key_resource
from surecall.store import ledger, pending
from surecall.store.tenants import TenantStore
from surecall.testing import call
from tests.operations.shop import Shop, ended, refund, start
from tests.support import eventually, on_both_databases, outcomes, scripted, unique, waiting

LIMIT = Limit("refunds", most=100, sum="amount")
KEY = key_resource("", "refund", {"order_id": "ORD7"})


@pytest.fixture
def prune(temporal, store):
    async def findings():
        return [each.finding async for each in Pruner(temporal, TenantStore(store, None)).older_than(timedelta(0))]

    return findings


async def used(store):
    return sum(each.used for each in await store.read(limits_used))


async def left_in_the_inbox(store):
    async def look():
        return [each for each in await store.read(pending.oldest, 10) if each.has_ended]

    (item,) = await eventually(look)
    return item


@on_both_databases
@pytest.mark.parametrize("ending", ["cancel", "terminate", "cancel the parent"])
async def test_a_write_in_doubt_is_not_pruned_until_it_is_settled(serve, store, temporal, prune, ending):
    shop = Shop(limits=[LIMIT])
    clerk = scripted([shop.refund], call("refund", order_id="ORD7", amount=100, note="doubt"))
    client = await serve(scripted([shop.refund, clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="Go")))
    run = await (client.start("Go", user="li") if "parent" in ending else start(client, amount=100, note="doubt"))
    await waiting(run)
    if ending == "terminate":
        await temporal.get_workflow_handle(run.id).terminate()
    else:
        await run.cancel()
        await run.wait()
    item = await left_in_the_inbox(store)
    assert (await prune(), await used(store)) == (["in_doubt"], 100)
    assert (await run.decide(item.call_id, "not_happened", by="li")).state == "counted"
    assert (await prune(), await used(store)) == (["pruned"], 0)
    assert (await refund(client, "ORD8", amount=100)).outcome == "ok"


@on_both_databases
@pytest.mark.parametrize(
    ("happened", "first", "second"), [(True, "ok", "over_limit"), (False, "failed", "ok")], ids=["happened", "did not"]
)
async def test_freeing_the_key_of_an_open_run_settles_its_write(serve, store, happened, first, second):
    shop = Shop(key=Key("order_id"), limits=[LIMIT])
    client = await serve(shop.agent())
    run = await start(client, amount=100, note="doubt")
    item = await waiting(run)
    await store.write(free_key, KEY, "ops", "Looked it up.", happened=happened)
    assert (await refund(client, amount=100)).outcome == second
    await run.decide(item.call_id, "not_happened", by="li")  # from a page that is out of date
    assert ((await ended(run)).outcome, len(shop.entered), await used(store)) == (first, 1 + (not happened), 100)
    assert await store.read(pending.oldest, 10) == []


async def test_the_key_of_a_running_write_cannot_be_freed(serve, store):
    shop = Shop(key=Key("order_id"))
    client = await serve(shop.agent())
    run = await start(client, note="slow")
    await eventually(lambda: shop.entered)
    with pytest.raises(SurecallError, match="running now"):
        await store.write(free_key, KEY, "ops", "Impatient.", happened=False)
    shop.gate.set()
    assert [(await ended(run)).outcome, (await refund(client)).outcome] == ["ok", "duplicate"]


@tool(effect="write")
def transfer(payee: str) -> str | Deferred:
    """Start a transfer, at a bank that uses its references again."""
    return Deferred("tr_1", timeout=3600)


@tool(effect="read")
def statement(payee: str) -> str | Deferred:
    """Order a statement from the same bank."""
    return Deferred("tr_1", timeout=3600)


@on_both_databases
@pytest.mark.parametrize("webhook_comes", ["before the pruning", "before the new write", "after the new write"])
async def test_a_completion_settles_only_the_write_that_it_belongs_to(serve, store, prune, webhook_comes):
    async def webhook(moment):
        if moment == webhook_comes:
            assert (await client.complete("tr_1", "Ann's receipt", wait=60)).state == "delivered"

    client = await serve(Agent(name=unique(), tools=[transfer]))
    old = await client.call_tool("transfer", {"payee": "Ann"}, user="ann")
    old_id = (await waiting(old)).call_id
    await old.cancel()
    await old.wait()
    await webhook("before the pruning")
    is_pruned = await prune() == ["pruned"]
    assert is_pruned == (webhook_comes == "before the pruning")
    await webhook("before the new write")
    new = await client.call_tool("transfer", {"payee": "Bob"}, user="bob")
    item = await waiting(new, "unknown_outcome")
    await webhook("after the new write")
    await client.complete("tr_1", "Ann's receipt", wait=60)
    states = [(await store.read(ledger.of_call, id)).state.type for id in (old_id, item.call_id)]
    assert (states, await waiting(new)) == (["Happened", "InDoubt"], item)


async def test_the_deferred_write_of_a_terminated_run_stays_in_the_inbox(serve, store, temporal):
    async def is_left():
        await Sweep(temporal, TenantStore(store, None)).step()
        return [each.reference for each in await store.read(pending.oldest, 10) if each.has_ended] == ["tr_1"]

    client = await serve(Agent(name=unique(), tools=[transfer]))
    await waiting(run := await client.call_tool("transfer", {"payee": "Ann"}))
    await temporal.get_workflow_handle(run.id).terminate()
    await eventually(is_left)
    await client.complete("tr_1", "sent", wait=60)
    assert await store.read(pending.oldest, 10) == []


async def test_the_completion_of_a_read_settles_no_later_write(serve):
    client = await serve(Agent(name=unique(), tools=[transfer, statement]))
    await waiting(read := await client.call_tool("statement", {"payee": "Ann"}))
    await client.complete("tr_1", "Ann's statement")
    assert outcomes(await read.wait()) == ["ok"]
    write = await client.call_tool("transfer", {"payee": "Bob"})
    assert getattr(await write.next_pending(), "kind", "") == "unknown_outcome"
