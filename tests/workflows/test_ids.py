"""A decision or a message that is sent again under the same id."""

import asyncio

import pytest

from surecall import Approval
from surecall.testing import call
from surecall.tools import ask_user
from tests.operations.shop import Shop, start
from tests.support import eventually, history, idle, outcomes, scripted, told, waiting

FINANCE = {"roles": ["finance"]}


async def signals(temporal, run):
    return sum(
        each.HasField("workflow_execution_signaled_event_attributes") for each in (await history(temporal, run)).events
    )


@pytest.mark.parametrize(
    ("way", "verdict", "follows"),
    [("direct", "approve", "approved"), ("direct", "reject", "rejected"), ("child", "approve", "approved")],
)
async def test_a_decision_sent_twice_while_no_worker_runs_gets_the_first_reply_both_times(
    temporal, worker, way, verdict, follows
):
    async def both_are_queued():
        return await signals(temporal, run) == before + 2

    shop = Shop("dangerous", approval=Approval(["finance"]))
    clerk = scripted([shop.refund], call("refund", order_id="ORD7"), "Done.")
    agent = scripted([shop.refund, clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="Refund"), "Done.")
    async with worker(agent) as client:
        run = await (start(client) if way == "direct" else client.start("Refund"))
        item = await waiting(run)
    before = await signals(temporal, run)
    replies = asyncio.gather(*(run.decide(item.call_id, verdict, by="wu", id="d1", wait=60, **FINANCE) for _ in "12"))
    await eventually(both_are_queued)
    async with worker(agent):
        assert [(reply.state, reply.follows) for reply in await replies] == [("counted", follows)] * 2
        await run.wait()
    assert len(shop.paid) == (verdict == "approve")


async def test_a_decision_sent_again_after_its_run_has_ended_gets_the_first_reply(serve):
    run = await start(await serve(Shop("dangerous").agent()))
    item = await waiting(run)
    first = await run.decide(item.call_id, "approve", by="li", id="d1")
    await run.wait()
    assert (first.state, await run.decide(item.call_id, "approve", by="li", id="d1")) == ("counted", first)
    assert (await run.decide(item.call_id, "approve", by="li", id="d2")).state == "refused"


async def test_a_verdict_on_a_write_whose_run_has_ended_counts_once_for_its_id(serve):
    run = await start(await serve(Shop().agent(unknown_outcome_timeout=0.1)), note="doubt")
    (write,) = (await run.wait()).failed_writes
    replies = [await run.decide(write.call_id, "happened", by="li", id=id) for id in ("d1", "d1", "d2")]
    assert [reply.state for reply in replies] == ["counted", "counted", "refused"]


async def test_a_refused_decision_uses_no_id(serve):
    run = await start(await serve(Shop("dangerous", approval=Approval(["finance"])).agent()))
    item = await waiting(run)
    assert (await run.decide(item.call_id, "approve", by="wu", id="d1")).state == "refused"
    assert (await run.decide(item.call_id, "approve", by="wu", id="d1", **FINANCE)).state == "counted"
    assert outcomes(await run.wait()) == ["ok"]


async def test_a_refused_message_uses_no_id_and_a_taken_one_does(serve, temporal):
    agent = scripted([ask_user], call("ask_user", question="Which order?"), "Noted.", "Goodbye.")
    run = await (await serve(agent)).start("Refund", keep_open=True)
    item = await waiting(run)
    await run.say("ORD1", call_id="c_mistyped", id="m1")
    await temporal.get_workflow_handle(run.id).signal("say", {"message": " ", "id": "m1"})
    await run.say("ORD7", call_id=item.call_id, id="m1")
    await idle(run, 1)
    assert told(agent.model)[0].startswith("ORD7")
    for id in ("m1", "m2"):
        await run.say(f"Thanks, from {id}", id=id)
    await run.close()
    await run.wait()
    agent.model.assert_finished()
    assert agent.model.requests[-1].messages[-1].text == "Thanks, from m2"
