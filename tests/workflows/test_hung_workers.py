"""A worker that hangs goes on sending heartbeats, so only an activity's timeout frees its run."""

import asyncio
from datetime import timedelta

from surecall.activities.window import Windows
from surecall.workflows import agent_run
from tests.memory import on_a_real_server
from tests.operations.shop import Shop
from tests.support import history, scheduled, scripted


@on_a_real_server
async def test_a_step_of_the_model_is_given_up_within_minutes(serve, temporal):
    tools = [Shop(name=f"refund_{number}").refund for number in range(4)]
    run = await (await serve(scripted(tools, "Hello.", max_tools=3))).start("Hello")
    await run.wait()
    timeouts = [each.start_to_close_timeout.ToTimedelta() for each in scheduled((await history(temporal, run)).events)]
    assert len(timeouts) == 2  # the router's and the model's
    assert max(timeouts) <= timedelta(minutes=15)


async def test_a_step_that_hangs_is_taken_over(serve, monkeypatch):
    async def hang_once(*given):
        if hangs:
            await hangs.pop().wait()
        return await take(*given)

    take, hangs = Windows.take, [asyncio.Event()]
    monkeypatch.setattr(Windows, "take", hang_once)
    monkeypatch.setattr(agent_run, "_SLACK_SECONDS", 1)
    run = await (await serve(scripted([], "Hello.", model_timeout=1))).start("Hello")
    assert ((await run.wait()).answer, hangs) == ("Hello.", [])
