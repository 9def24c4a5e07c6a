import asyncio
import functools

import pytest
from temporalio.client import WorkflowFailureError

from surecall import RunFailed, SurecallError, Undo
from surecall.models import ModelError
from surecall.store import audit, runs
from surecall.testing import ScriptedModel, approve, call
from tests.operations.shop import Shop, start
from tests.support import on_both_databases, outcomes, told, unique, waiting

BAD_KEY = ModelError("The key is wrong.", "permanent")


async def failed(run):
    with pytest.raises(RunFailed) as failure:
        await run.wait()
    return failure.value


@on_both_databases
@pytest.mark.slow
async def test_a_failed_run_goes_on_with_its_transcript_and_ledger(serve, store):
    shop, first = Shop("dangerous"), call("refund", order_id="A")
    model = ScriptedModel(first, BAD_KEY, BAD_KEY, [first, call("refund", order_id="B")], "Done.")
    client = await serve(shop.agent(model=model))
    run = await client.start("Refund A and B", user="li", tenant="acme")
    await approve(run)
    run_id = (await failed(run)).report.run_id
    with pytest.raises(SurecallError, match="no run"):
        await (await client.resume(run_id, tenant="other")).wait()
    resume = functools.partial(client.resume, run.id, tenant="acme")
    assert "The key is wrong" in str(await failed(await resume()))
    resumed, twin = await asyncio.gather(resume(by="sam"), resume(by="sam"))
    assert resumed.id == twin.id
    assert (await waiting(resumed)).tenant == "acme"
    assert "still open" in str(await failed(await client.undo(run.id, tenant="acme")))
    await approve(resumed)
    result = await resumed.wait()
    assert (result.run_id, result.answer, result.usage.steps) == (run_id, "Done.", 3)
    assert outcomes(result) == ["ok"] * 3
    assert result.calls[1].repeat_of == result.calls[0].call_id
    assert [order for order, _ in shop.paid] == ["A", "B"]
    assert told(model, 3) == ["receipt-1"]
    assert (await store.read(runs.find, resumed.id)).status == "completed"
    assert (await store.read(audit.verify, run_id, result.seal)).problem is None
    assert (await (await resume()).wait()).answer == "Done."


async def test_two_plain_resumes_make_one_and_it_gets_a_new_allowance(serve, temporal):
    shop = Shop()
    steps = [call("refund", order_id=order) for order in "ABC"]
    agent = shop.agent(model=ScriptedModel(*steps, "Done."), max_steps=2)
    run = await (await serve(agent)).start("Refund")
    assert (await run.wait()).status == "limit_reached"
    resumes = (
        temporal.execute_workflow("ResumeRun", {"run": run.id}, id=unique(), task_queue=agent.name) for _ in "ab"
    )
    results = await asyncio.gather(*resumes, return_exceptions=True)
    assert sorted(type(each).__name__ for each in results) == [WorkflowFailureError.__name__, "dict"]
    agent.model.assert_finished()
    assert len(shop.paid) == 3


@pytest.mark.slow
async def test_only_a_run_that_failed_or_reached_a_limit_and_was_not_undone_is_resumed(serve):
    shop, pays = Shop(undo=Undo(lambda: "undone")), call("refund", order_id="A")
    client = await serve(shop.agent(model=ScriptedModel("Done.", pays, BAD_KEY, pays, BAD_KEY)))

    async def refusal(run):
        return str(await failed(await client.resume(run.id)))

    done, direct = await client.start("Hi"), await start(client)
    await asyncio.gather(done.wait(), direct.wait())
    assert "is completed" in await refusal(done)
    assert "one direct call" in await refusal(direct)
    await failed(undid := await client.start("Refund", undo_on_failure=True))
    assert "undid its writes" in await refusal(undid)
    await failed(undone := await client.start("Refund"))
    await (await client.undo(undone.id)).wait()
    assert "was undone" in await refusal(undone)
