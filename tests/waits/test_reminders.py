import pytest

from surecall import Approval, DeclarationError, RunFailed
from surecall.models import ModelError
from surecall.testing import ScriptedModel, call
from surecall.testing import serve as serve_with_a_clock
from tests.operations.shop import Shop, ended, start
from tests.support import eventually, waiting


@pytest.mark.slow
async def test_people_are_reminded_and_then_others_may_decide_too():
    told = []

    def approval(order_id):
        approvers = ["finance"] if order_id != "own" else []
        return Approval(approvers, remind=3600, escalate_after=9000, escalate_to=["director"])

    async with serve_with_a_clock(Shop("dangerous", approval=approval).agent(notify=[told.append])) as client:
        run = await start(client)
        item = await waiting(run)
        assert not (await run.decide(item.call_id, "approve", by="dee", roles=["director"])).accepted
        for hours, count in ((1.5, 2), (1.1, 3)):
            await eventually(lambda count=count: len(told) == count - 1)
            await client.skip_time(hours * 3600)
            await eventually(lambda count=count: len(told) == count)
        assert [each.notice for each in told] == ["new", "reminder", "escalation"]
        assert told[-1].approvers == ["finance", "director"]
        assert not (await run.decide(item.call_id, "approve", by="li", roles=["director"])).accepted  # the starter
        edit = {"order_id": "ORD8"}
        assert (await run.decide(item.call_id, "approve", by="dee", roles=["director"], arguments=edit)).accepted
        assert (await ended(run)).outcome == "ok"

        own = await start(client, "own")
        item = await waiting(own)
        await client.skip_time(9001)
        assert not (await own.decide(item.call_id, "approve", by="wang")).accepted
        assert (await own.decide(item.call_id, "approve", by="li")).accepted
        assert (await ended(own)).outcome == "ok"


@pytest.mark.parametrize(
    "options",
    [
        {"escalate_after": 5},
        {"escalate_to": ["director"]},
        {"escalate_after": 5, "escalate_to": "director"},
        {"escalate_after": 5, "escalate_to": ["director"], "expires": 5},
        {"remind": 0},
    ],
)
def test_an_escalation_that_cannot_work_is_refused(options):
    with pytest.raises(DeclarationError):
        Approval(["finance"], **options)


async def test_end_hooks_hear_of_a_failure_and_its_writes_and_cannot_spoil_a_result(serve):
    heard = []
    model = ScriptedModel(call("refund", order_id="ORD7"), ModelError("The key is wrong.", "permanent"))
    client = await serve(Shop().agent(model=model, on_end=[lambda ended: 1 / 0, heard.append]))
    run = await client.start("Refund", user="li", tenant="acme")
    with pytest.raises(RunFailed):
        await run.wait()
    (failed,) = heard
    assert (failed.status, failed.workflow_id, failed.tenant) == ("failed", run.id, "acme")
    assert "The key is wrong" in failed.answer
    assert [each.tool for each in failed.writes] == ["refund"]
    assert (await ended(await start(client, "ORD8"))).outcome == "ok"
    assert heard[-1].status == "completed"
