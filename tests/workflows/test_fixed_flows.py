import dataclasses
from typing import Annotated

import pytest
from pydantic import Field
from temporalio import workflow
from temporalio.worker import Worker

from examples import daily_report
from surecall import Agent, Grounded, SurecallError, tool
from surecall.demo import demo_agent
from surecall.store import pending
from surecall.workflows import call_tool
from tests.memory import on_a_real_server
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


@on_a_real_server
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
        assert (await client.run(item.workflow_id).decide(item.call_id, "approve", by="li")).accepted
        (started,) = (await eventually(schedule.describe)).info.recent_actions
        message = await temporal.get_workflow_handle(started.action.workflow_id).result()
        await schedule.delete()
        assert (message, len(demo.received), agent.model.requests) == (item.arguments["message"], 1, [])


@tool(effect="read", max_items=2)
def export(count: int, as_text: bool = False) -> list[str] | str:
    """Export the orders."""
    rows = [f"订单 {number}" for number in range(count)]
    return "\n".join(rows) if as_text else rows


async def test_an_id_that_is_used_again_for_another_call_is_a_conflict(serve):
    client, id = await serve(Agent(name=unique(), tools=[export])), unique()
    for _ in range(2):
        assert (await (await client.call_tool("export", {"count": 1}, id=id)).wait()).output == ["订单 0"]
    with pytest.raises(SurecallError, match=r"conflict: .* differs in arguments"):
        await client.call_tool("export", {"count": 2}, id=id)
    with pytest.raises(SurecallError, match=r"conflict: .* by another user"):
        await client.call_tool("export", {"count": 1}, id=id, user="wu")
    with pytest.raises(SurecallError, match=r"conflict: .* ToolRun"):
        await client.start("Export", id=id)


@workflow.defn(sandboxed=False)
class LastRows:
    @workflow.run
    async def run(self, agent: str) -> list[str]:
        return [(await call_tool(agent, "export", {"count": count}))[-1] for count in (3, 40_000)]


@on_a_real_server
@pytest.mark.slow
async def test_code_gets_the_whole_of_a_big_result(serve, temporal):
    client = await serve(agent := Agent(name=unique(), tools=[export]))
    async with Worker(temporal, task_queue=(queue := unique()), workflows=[LastRows]):
        rows = await temporal.execute_workflow(LastRows.run, agent.name, id=queue, task_queue=queue)
    assert rows == ["订单 2", "订单 39999"]
    result = await (await client.call_tool("export", {"count": 40_000, "as_text": True})).wait()
    assert result.output == export(40_000, as_text=True)
