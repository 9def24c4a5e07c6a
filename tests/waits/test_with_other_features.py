"""Waits, outages and resumes, where they meet decisions, resets, undo and each other."""

import asyncio

import pytest

from surecall import Agent, Deferred, Key, RunFailed, Undo, tool
from surecall.models import ModelError
from surecall.testing import approve, call
from surecall.tools import ask_user
from tests.memory import on_a_real_server
from tests.operations.shop import Shop
from tests.support import all_waiting, eventually, history, idle, outcomes, reset, scripted, unique, waiting
from tests.waits.test_outages import waits_for

BAD_KEY = ModelError("The key is wrong.", "permanent")


@pytest.fixture
def sent():
    return []


@pytest.fixture
def transfer(sent):
    @tool(effect="write", key=Key("to"), undo=Undo(lambda result: Deferred(f"back-{result}"), needs_approval=False))
    def transfer(to: str) -> str | Deferred:
        """Transfer."""
        sent.append(to)
        return Deferred(to)

    return transfer


@on_a_real_server
@pytest.mark.slow
async def test_a_completion_that_was_sent_in_time_counts_though_no_worker_ran(worker, temporal):
    async def has_timed_out():
        return any(each.HasField("timer_fired_event_attributes") for each in (await history(temporal, runs[-1])).events)

    @tool(effect="read")
    def report(id: str) -> str | Deferred:
        """Report."""
        return Deferred(id, timeout=6)

    async with worker(agent := Agent(name=unique(), tools=[report])) as client:
        runs = [await client.call_tool("report", {"id": id}) for id in "abc"]
        await asyncio.gather(*map(waiting, runs))
    for id in "abc":
        assert (await client.complete(id, "ready", wait=0)).state == "queued"
    await eventually(has_timed_out)
    async with worker(agent):
        assert [(await run.wait()).output for run in runs] == ["ready"] * 3


@on_a_real_server
@pytest.mark.slow
async def test_a_deferred_write_is_not_repeated_by_a_reset_and_its_undo_can_be_deferred(
    serve, temporal, transfer, sent
):
    client = await serve(scripted([transfer], *[call("transfer", to="ann")] * 2, "Done."))
    await waiting(run := await client.start("Transfer"))
    await reset(temporal, run, 0)
    assert (await waiting(run)).reference == "ann"
    await client.complete("ann", "t1", wait=60)
    assert (len((await run.wait()).writes), sent) == (1, ["ann"])
    undo = await client.undo(run.id)
    assert (await undo.next_pending()).reference == "back-t1"
    await client.complete("back-t1", wait=60)
    assert outcomes(await undo.wait()) == ["ok"]


@pytest.mark.slow
async def test_a_large_completion_reaches_code_whole(serve, transfer):
    client = await serve(Agent(name=unique(), tools=[transfer]))
    run = await client.call_tool("transfer", {"to": "ann"})
    await client.complete("ann", "长" * 300_000, wait=60)
    assert (await run.wait()).output == "长" * 300_000


@pytest.mark.slow
async def test_approve_passes_over_the_waits_that_are_no_approvals(serve, transfer):
    turn = [call("transfer", to="ann"), call("ask_user", question="Why?"), call("refund", order_id="ORD7")]
    run = await (await serve(scripted([transfer, ask_user, Shop("dangerous").refund], turn))).start("Go")
    await all_waiting(run, 3)
    assert (await approve(run)).tool == "refund"


@pytest.mark.slow
async def test_a_conversation_is_resumed_twice_with_its_messages_its_childs_writes_and_its_tenant(serve):
    shop = Shop(undo=Undo(lambda order_id: shop.paid.clear(), needs_approval=False))
    clerk = scripted([shop.refund], *[call("refund", order_id="ORD7"), "Refunded."] * 2).as_tool("Pays.", name="clerk")
    ask = call("clerk", request="Refund")
    agent = scripted([clerk, ask_user], ask, BAD_KEY, ask, BAD_KEY, call("ask_user", question="More?"), "One.", "Two.")
    client = await serve(agent)
    run = first = await client.start("Refund", keep_open=True, tenant="acme")
    await run.say("Thanks")
    for _ in range(2):
        with pytest.raises(RunFailed, match="key is wrong"):
            await run.wait()
        run = await client.resume(first.id, tenant="acme")
    assert (await run.next_pending()).tenant == "acme"
    await run.say("No")
    assert (await idle(client.run(run.id, tenant="acme"), 2)).answer == "Two."
    await run.close()
    assert (len((await run.wait()).writes), len(shop.paid)) == (1, 1)
    assert (outcomes(await (await client.undo(first.id, tenant="acme")).wait()), shop.paid) == (["ok"], [])


async def test_a_child_that_outwaits_its_model_says_so_and_can_be_cancelled(serve):
    clerk = scripted([], ModelError("HTTP 529", "transient", retry_after=700)).as_tool("Helps.", name="clerk")
    run = await (await serve(scripted([clerk], call("clerk", request="Go")))).start("Go")
    await waits_for(run, "the model")
    await run.cancel()
    assert (await run.wait()).status == "cancelled"
