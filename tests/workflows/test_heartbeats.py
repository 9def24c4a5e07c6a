import asyncio

from surecall import Agent, tool
from surecall.store import audit, runs
from surecall.testing import ScriptedModel, call
from tests.support import eventually, unique


async def test_a_reply_and_a_read_that_end_after_a_cancel_leave_the_sealed_run_alone(serve, store):
    """A cancellation reaches an activity only with a heartbeat, and those are seconds apart."""
    go_on, begun = asyncio.Event(), []

    async def dawdle():
        begun.append(asyncio.current_task())
        await go_on.wait()

    class Slow(ScriptedModel):
        async def complete(self, request):
            if request.messages[0].text == "read":
                return await ScriptedModel(call("look")).complete(request)
            await dawdle()
            return await ScriptedModel("too late").complete(request)

    @tool(effect="read")
    async def look() -> None:
        """Look."""
        await dawdle()

    client = await serve(Agent(name=unique(), model=Slow(), tools=[look]))
    started = [await client.start(request) for request in ("read", "think")]
    await eventually(lambda: len(begun) == 2)
    for run in started:
        await run.cancel()
    results = [await run.wait() for run in started]
    go_on.set()
    await eventually(lambda: all(task.done() for task in begun))
    await asyncio.sleep(0.3)  # in which the read's result would be stored
    for result in results:
        assert (await store.read(runs.get, result.run_id)).status == "cancelled"
        assert len(await store.read(audit.records, result.run_id)) == result.seal.records
