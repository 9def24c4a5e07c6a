"""Waiting for a call with no polling, and the aids that do so in a test."""

import asyncio
from datetime import timedelta

import pytest

from surecall import Agent, Approval, SurecallError, testing, tool
from surecall.testing import approve, call, reject
from tests.support import all_waiting, idle, outcomes, scripted, unique


@tool(effect="dangerous", approval=Approval(["finance"], quorum=2, expires=timedelta(days=1)))
def pay(amount: int) -> int:
    """Pay."""
    return amount


async def test_next_pending_outwaits_a_missing_worker_and_an_idle_turn_and_ends_with_the_run(worker):
    agent = scripted([pay], "Hello.", call("pay", amount=5), "Refused.")
    async with worker(agent) as client:
        run = await client.start("Hi", keep_open=True)
        await idle(run, 1)
    waiter = asyncio.create_task(run.next_pending())
    await run.say("Pay")
    async with worker(agent):
        assert (await waiter).arguments == {"amount": 5}
        await reject(run)
        waiter = asyncio.create_task(run.next_pending())
        await run.close()
        assert await waiter is None
    assert await run.next_pending() is None
    with pytest.raises(SurecallError, match="does not exist"):
        await client.run(unique()).next_pending()


@pytest.mark.slow
async def test_a_test_approves_rejects_and_skips_time_in_a_line_each():
    clerk = scripted([pay], call("pay", amount=4), "Too late.")
    turns = [call("pay", amount=1), call("pay", amount=2), [call("pay", amount=3), call("clerk", request="Pay")], "ok"]
    async with testing.serve(scripted([pay, clerk.as_tool("Pays.", name="clerk")], *turns)) as client:
        run = await client.start("Pay", keep_open=True)
        await approve(run, arguments={"amount": 10})
        await approve(run)
        await reject(run, reason="No.")
        await all_waiting(run, 2)
        await client.skip_time(timedelta(hours=23))
        await all_waiting(run, 2)
        await client.skip_time(timedelta(hours=2))
        await idle(run, 1)
        await client.skip_time(timedelta(days=1))  # which ends the idle conversation
        result = await run.wait()
        with pytest.raises(AssertionError, match="no call waited"):
            await approve(run)
    assert [each.arguments for each in result.writes] == [{"amount": 10}]
    assert [each.outcome for each in result.failed_writes] == ["rejected", "expired", "expired"]


async def test_only_a_tests_worker_skips_time(serve, temporal):
    run = await (await serve(Agent(name=unique(), tools=[pay]))).call_tool("pay", {"amount": 1})
    await run.next_pending()
    await temporal.get_workflow_handle(run.id).signal("surecall.skip_time", {"duration": "P2D"})
    await approve(run)
    await approve(run)
    assert outcomes(await run.wait()) == ["ok"]
