"""Each test runs both ways: in memory, and on the shared server."""

import asyncio
from datetime import timedelta

import pytest

from surecall import Agent, Approval, Deferred, Key, tool
from surecall.testing import ScriptedModel, approve, call


@tool(effect="dangerous", key=Key("order", within=timedelta(days=30)), approval=Approval(approvers=["finance"]))
def refund(order: str) -> str | Deferred:
    """Refund an order."""
    return Deferred(f"re_{order}") if order == "slow" else "paid"


def shop(*turns):
    return Agent(name="shop", tools=[refund], model=ScriptedModel(*turns))


class TestInMemory:
    async def test_an_approval_and_a_webhook(self, serve_agent):
        async with serve_agent(shop(call("refund", order="slow"), "Done.")) as client:
            run = await client.start("Refund it.", id="the same in every test")
            await approve(run)
            assert (await run.next_pending()).kind == "external"
            await client.complete("re_slow", "settled")
            assert [each.outcome for each in (await run.wait()).calls] == ["ok"]
            assert [each.state for each in await client.writes()] == ["happened"]

    async def test_the_clock_moves_for_approvals_and_keys(self, serve_agent):
        async def outcome(run):
            return (await run.wait()).calls[0].outcome

        async with serve_agent(shop()) as client:
            await approve(paid := await client.call_tool("refund", {"order": "A"}, id="the same in every test"))
            assert [await outcome(paid), await outcome(await client.call_tool("refund", {"order": "A"}))] == [
                "ok",
                "duplicate",
            ]
            await client.skip_time(timedelta(days=31))
            await (again := await client.call_tool("refund", {"order": "A"})).next_pending()
            await client.skip_time(timedelta(days=8))
            assert await outcome(again) == "expired"

    def test_a_test_needs_no_async_plugin_and_meets_nothing_of_an_earlier_one(self, serve_agent):
        async def leave_a_call_waiting():
            async with serve_agent(shop()) as client:
                assert await client.writes() == []
                return await (await client.call_tool("refund", {"order": "A"}, id="left open")).next_pending()

        assert asyncio.run(leave_a_call_waiting()).call_id != asyncio.run(leave_a_call_waiting()).call_id


@pytest.mark.usefixtures("shared_temporal")
class TestOnTheSharedServer(TestInMemory):
    pass
