"""Every kind of wait, in a run and in a child agent, through all that can happen while it waits."""

import asyncio

import pytest
import temporalio.client

from surecall import Agent, Client, Deferred, OutcomeUnknown, ToolContext, Worker, tool
from surecall.local import temporal as dev
from surecall.store import pending
from surecall.testing import TestClient, call
from surecall.tools import ask_user, sleep
from tests.compatibility.till import Relay
from tests.crashes.processes import WorkerProcess
from tests.crashes.shop import Books
from tests.support import all_waiting, eventually, outcomes

WAITS = [call("approved"), call("doubtful"), call("deferred"), call("ask_user", question="Why?")]
WAITS += [call("sleep", seconds=3600)]
IDS = ("own-ends", "own-cancelled", "child-ends", "child-cancelled")


def waiter(folder):
    books = Books(folder)

    @tool(effect="dangerous")
    def approved(ctx: ToolContext) -> None:
        """Wait for approval."""
        books.add(ctx.user, "approved")

    @tool(effect="write")
    def doubtful(ctx: ToolContext) -> None:
        """Lose the reply."""
        books.add(ctx.user, "doubtful")
        raise OutcomeUnknown("the line went dead")

    @tool(effect="write")
    def deferred(ctx: ToolContext) -> str | Deferred:
        """Hear of the result later."""
        books.add(ctx.user, "deferred")
        return Deferred(ctx.user)

    tools = [approved, doubtful, deferred, ask_user, sleep]
    clerk = Agent(name="clerk", model=Relay(lambda _: WAITS), tools=tools).as_tool("Waits.")
    model = Relay(lambda id: WAITS if id.startswith("own") else call("clerk", request="Wait"))
    return Agent(name="waiter", model=model, tools=[*tools, clerk])


def waiter_that_skips_time(folder):
    Worker._is_for_tests = True  # in the worker's own process
    return waiter(folder)


async def all_wait(run):
    async def sleeps():
        return [cause for cause in (await run.status()).waiting_for if cause.startswith("sleep")]

    return {item.kind: item for item in await all_waiting(run, 4)}, await eventually(sleeps)


async def continue_as_new(handle):
    """A run continues only once it has handled every signal, so the next is sent only then."""

    async def has_continued():
        if (described := await handle.describe()).run_id != first:
            return True
        if not described.raw_description.HasField("pending_workflow_task"):
            await handle.signal("filler")
        return False

    first = (await handle.describe()).run_id
    await eventually(has_continued, 120)


@pytest.mark.timeout(300)
@pytest.mark.slow
async def test_every_wait_survives_a_kill_a_restart_continue_as_new_and_a_cancel(
    database_url, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(dev, "DYNAMIC_CONFIG", (*dev.DYNAMIC_CONFIG, "limit.historyCount.suggestContinueAsNew=100"))
    async with dev.DevServer(tmp_path, ui=False) as server:
        client = Client(await temporalio.client.Client.connect(server.address), "waiter")
        place = {"address": server.address, "database_url": database_url, "log": tmp_path / "worker.log"}
        with WorkerProcess("tests.crashes.test_waits:waiter_that_skips_time", tmp_path, **place) as worker:
            await worker.serving()
            before = {id: await all_wait(await client.start(id, id=id, user=id)) for id in IDS}
        await server.start()  # kills the one that is running
        temporal = await temporalio.client.Client.connect(server.address)
        client = TestClient(temporal, "waiter", store)
        async with Worker(temporal, waiter(tmp_path), database_url=database_url):
            handles = [temporal.get_workflow_handle(items["question"].workflow_id) for items, _ in before.values()]
            await asyncio.gather(*map(continue_as_new, handles))
            for id, (items, sleeping) in before.items():
                run = client.run(id)
                assert await all_wait(run) == (items, sleeping)
                if id.endswith("cancelled"):
                    await run.cancel()
                    result = await run.wait()
                    assert (result.status, result.writes) == ("cancelled", [])
                    assert {each.tool: each.outcome for each in result.failed_writes} == {
                        "approved": "failed",
                        "doubtful": "outcome_unknown",
                        "deferred": "outcome_unknown",
                    }
                    continue
                assert (await run.decide(items["approval"].call_id, "approve", by=id, wait=60)).accepted
                assert (await run.decide(items["unknown_outcome"].call_id, "happened", by=id, wait=60)).accepted
                assert (await client.complete(id, "done", wait=60)).state == "delivered"
                await run.say("Because")
            await client.skip_time(3600)
            for id in ("own-ends", "child-ends"):
                result = await client.run(before[id][0]["question"].workflow_id).wait()
                assert (outcomes(result), len((await client.run(id).wait()).writes)) == (["ok"] * 5, 3)
    for id in IDS:
        assert Books(tmp_path).lines(id) == ["approved"] * id.endswith("ends") + ["deferred", "doubtful"]
    left = sorted((each.user, each.tool) for each in await store.read(pending.oldest, 9) if each.has_ended)
    assert left == [(id, tool) for id in ("child-cancelled", "own-cancelled") for tool in ("deferred", "doubtful")]
