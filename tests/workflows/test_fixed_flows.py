import dataclasses
from typing import Annotated

from pydantic import Field
from temporalio.worker import Worker

from examples import daily_report
from surecall import Agent, Grounded, tool
from surecall.demo import demo_agent
from surecall.store import pending
from tests.support import eventually, outcomes, scripted, unique, waiting


async def test_a_service_runs_one_tool_with_the_same_guards_and_no_model(serve):
    paid = []

    @tool(effect="dangerous", roles=["clerk"])
    def pay(to: Annotated[str, Grounded()], amount: Annotated[int, Field(gt=0)]) -> dict:
        """Pay."""
        paid.append(amount)
        return {"receipt": 1}

    client = await serve(Agent(name=unique(), tools=[pay]))
    for name, amount, roles, outcome in [
        ("pay", 5, [], "permission"),
        ("pay", -5, ["clerk"], "invalid_arguments"),
        ("play", 5, ["clerk"], "unknown_tool"),
    ]:
        run = await client.call_tool(name, {"to": "acme", "amount": amount}, roles=roles)
        assert outcomes(await run.wait()) == [outcome]
    run = await client.call_tool("pay", {"to": "acme", "amount": 5}, roles=["clerk"])
    await run.decide((await waiting(run)).call_id, "approve", by="li")
    assert ((await run.wait()).output, paid) == ({"receipt": 1}, [5])


async def test_the_daily_report_runs_on_a_schedule(serve, temporal, store):
    async with (
        demo_agent() as demo,
        Worker(temporal, task_queue=daily_report.QUEUE, workflows=[daily_report.DailyReport]),
    ):
        agent = dataclasses.replace(demo.agent, name=unique(), model=scripted([]).model)
        client = await serve(agent)
        schedule = await temporal.create_schedule(
            agent.name, daily_report.every_morning(agent.name), trigger_immediately=True
        )
        (item,) = await eventually(lambda: store.read(pending.oldest, 9))
        await client.run(item.workflow_id).decide(item.call_id, "approve", by="li")
        (started,) = (await eventually(schedule.describe)).info.recent_actions
        message = await temporal.get_workflow_handle(started.action.workflow_id).result()
        await schedule.delete()
        assert (message, len(demo.received), agent.model.requests) == (item.arguments["message"], 1, [])
