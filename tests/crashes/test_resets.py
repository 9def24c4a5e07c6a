"""A reset forgets part of a run's history, and applies its old signals again. The ledger forgets nothing."""

import asyncio
import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from surecall import OutcomeUnknown, tool
from surecall.testing import call
from tests.support import eventually, history, on_both_databases, outcomes, scripted, told, waiting

PAY = call("pay", amount=5)


def paying(paid, then=lambda: asyncio.sleep(0), effect="write", **options):
    @tool(effect=effect, **options)
    async def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        await then()
        return f"receipt {len(paid)}"

    return [pay]


async def reset(temporal, run, after_activities):
    """To the first workflow task after that many activities had ended."""
    ended = 0
    for event in (await history(temporal, run)).events:
        ended += event.HasField("activity_task_completed_event_attributes")
        if ended == after_activities and event.HasField("workflow_task_completed_event_attributes"):
            break
    await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=event.event_id,
            request_id=str(uuid.uuid4()),
        )
    )


@on_both_databases
@pytest.mark.parametrize(
    ("point", "afterwards"), [(0, [PAY]), (1, []), (2, [PAY])], ids=["the start", "before the write", "after it"]
)
async def test_a_reset_does_not_repeat_a_write(serve, temporal, point, afterwards):
    paid = []
    agent = scripted(paying(paid), PAY, "Done.", *afterwards, "Done again.")
    run = await (await serve(agent)).start("Pay")
    await run.wait()
    await reset(temporal, run, point)
    result = await run.wait()
    assert (result.answer, set(outcomes(result)), paid) == ("Done again.", {"ok"}, [5])
    assert all(text.startswith("receipt 1") for text in told(agent.model))


async def test_a_reset_counts_a_repeatable_write_from_where_it_was(serve, temporal):
    paid = []
    agent = scripted(paying(paid, repeatable=True), PAY, PAY, "Done.", PAY, PAY, PAY, "Done again.")
    run = await (await serve(agent)).start("Pay")
    await run.wait()
    await reset(temporal, run, 0)
    assert (outcomes(await run.wait()), paid) == (["ok"] * 3, [5] * 3)


async def test_a_reset_during_a_write_pauses_rather_than_run_it_beside_itself(serve, temporal):
    paid, go_on = [], asyncio.Event()
    run = await (await serve(scripted(paying(paid, go_on.wait), PAY, PAY, "Done."))).start("Pay")
    await eventually(lambda: paid)
    await reset(temporal, run, 0)
    item = await waiting(run, "unknown_outcome")
    go_on.set()
    await run.decide(item.call_id, "happened", by="ann")
    assert (outcomes(await run.wait()), paid) == (["ok"], [5])


async def signal(temporal, run, item, verdict):
    await temporal.get_workflow_handle(run.id).signal(
        "decide", {"call_id": item.call_id, "verdict": verdict, "by": "ann"}
    )


async def test_an_old_approval_does_not_release_what_is_proposed_after_a_reset(serve, temporal):
    paid = []
    agent = scripted(paying(paid, effect="dangerous"), PAY, "Done.", call("pay", amount=5000), "Refused.")
    run = await (await serve(agent)).start("Pay")
    await signal(temporal, run, await waiting(run), "approve")
    await run.wait()
    await reset(temporal, run, 0)
    await signal(temporal, run, await waiting(run), "reject")
    events = (await history(temporal, run)).events
    assert sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events) == 2
    assert (outcomes(await run.wait()), paid) == (["rejected"], [5])


@pytest.mark.parametrize("point", [1, 2], ids=["before the write", "at the question"])
async def test_an_old_not_happened_does_not_allow_a_third_run_after_a_reset(serve, temporal, point):
    async def lose_the_answer():
        raise OutcomeUnknown("the line went dead")

    paid = []
    run = await (await serve(scripted(paying(paid, lose_the_answer), PAY, "Done."))).start("Pay")
    await signal(temporal, run, await waiting(run), "not_happened")
    await eventually(lambda: len(paid) == 2)
    await waiting(run)
    await reset(temporal, run, point)
    item = await waiting(run, "unknown_outcome")
    await run.decide(item.call_id, "happened", by="ann", digest=item.digest)
    assert (outcomes(await run.wait()), paid) == (["ok"], [5, 5])
