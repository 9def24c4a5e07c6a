"""However a run or its child ends, the result has each write that happened or may have."""

import asyncio
import errno

import pytest

from surecall import Agent, OutcomeUnknown, RunFailed, Worker, tool
from surecall.models import ModelError
from surecall.store import pending
from surecall.store.database import Store
from surecall.testing import call
from surecall.workflows import scheduler
from tests.memory import on_a_real_server
from tests.support import eventually, on_both_databases, outcomes, scripted, told, unique, waiting

PAY = call("pay", amount=5)


@tool(effect="write")
def pay(amount: int) -> str:
    """Pay."""
    return "paid"


@tool(effect="write")
def send() -> None:
    """Send, and lose the reply."""
    raise OutcomeUnknown("the line went dead")


@tool(effect="dangerous")
def close_account() -> None:
    """Close the account."""


def parent_of(*turns):
    clerk = scripted([pay, send, close_account], *turns)
    return scripted([clerk.as_tool("Pays.", name="clerk")], call("clerk", request="Pay"), "ok")


def listed(records):
    return [(each.tool, each.arguments, each.outcome) for each in records]


PAID = [("pay", {"amount": 5}, "ok")]


@on_both_databases
async def test_a_childs_payment_is_reported_when_its_parent_is_cancelled(serve):
    run = await (await serve(parent_of(PAY, call("close_account")))).start("Pay")
    await waiting(run)
    await run.cancel()
    result = await run.wait()
    assert (result.status, listed(result.writes), "pay" in result.answer) == ("cancelled", PAID, True)


async def test_the_parents_model_is_told_what_a_child_paid_before_its_model_failed(serve):
    agent = parent_of(PAY, ModelError("bad key", "final"))
    result = await (await (await serve(agent)).start("Pay")).wait()
    assert (outcomes(result), listed(result.writes)) == (["failed"], PAID)
    assert "did happen, so do not repeat them: pay" in told(agent.model)[0]


async def test_a_child_that_is_terminated_leaves_its_payment_and_its_doubt_in_the_result(serve, temporal, store):
    agent = parent_of(PAY, call("send"))
    run = await (await serve(agent)).start("Pay")
    await temporal.get_workflow_handle((await waiting(run)).workflow_id).terminate()
    result = await run.wait()
    assert (listed(result.writes), listed(result.failed_writes)) == (PAID, [("send", {}, "outcome_unknown")])
    assert "may have happened, so do not try them again: send" in told(agent.model)[0]
    assert [(each.kind, each.tool) for each in await store.read(pending.oldest, 9)] == [("unknown_outcome", "send")]


async def test_a_grandchilds_payment_reaches_the_top(serve):
    agent = scripted([parent_of(PAY, "paid").as_tool("Manages.", name="manager")], call("manager", request="Pay"), "ok")
    assert listed((await (await (await serve(agent)).start("Pay")).wait()).writes) == PAID


@pytest.mark.slow
async def test_a_run_that_pays_and_then_meets_the_wrong_database_fails_with_its_writes(worker, temporal, tmp_path):
    agent = scripted([pay, close_account], PAY, call("close_account"))
    async with worker(agent) as client:
        run = await client.start("Pay")
        item = await waiting(run)
    async with Worker(temporal, agent, database_url=f"sqlite:///{tmp_path}/wrong.db"):
        await run.decide(item.call_id, "approve", by="li", wait=0)
        with pytest.raises(RunFailed, match=r"wrong\.db") as failure:
            await run.wait()
    assert listed(failure.value.report.writes) == PAID


@on_a_real_server
async def test_a_run_that_pays_and_then_finds_the_disk_full_fails_with_its_writes(serve, monkeypatch):
    async def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk(_):
        monkeypatch.setattr(Store, "write", no_space)
        return "Paid."

    monkeypatch.setattr(scheduler.PATIENT, "maximum_attempts", 1)
    with pytest.raises(RunFailed, match="No space") as failure:
        await (await (await serve(scripted([pay], PAY, fill_the_disk))).start("Pay")).wait()
    monkeypatch.undo()  # so that the worker can sign off
    assert listed(failure.value.report.writes) == PAID


@tool(effect="dangerous", name="close_account", validate=lambda: False)
def never_close() -> None:
    """Close the account."""


@pytest.mark.parametrize(
    ("tools", "outcome"),
    [([], "unknown_tool"), ([never_close], "invalid_arguments")],
    ids=["lacks the tool", "declares it otherwise"],
)
async def test_a_write_that_another_deployment_refuses_is_a_failed_write(worker, tools, outcome):
    """One is refused after its approval, and one when it is proposed."""
    agent = scripted([pay, close_account], call("close_account"), call("close_account"), "ok")
    async with worker(agent) as client:
        run = await client.start("Close it")
        item = await waiting(run)
    async with worker(Agent(name=agent.name, model=agent.model, tools=[pay, *tools])):
        await run.decide(item.call_id, "approve", by="li")
        assert listed((await run.wait()).failed_writes) == [("close_account", {}, outcome)] * 2


async def test_a_read_that_another_deployment_declares_a_write_is_a_failed_write(worker):
    entered = asyncio.Event()

    @tool(effect="read", name="pay")
    async def quote(amount: int) -> None:
        """Pay."""
        entered.set()
        await asyncio.Future()

    async with worker(Agent(name=(name := unique()), tools=[quote])) as client:
        run = await client.call_tool("pay", {"amount": 5})
        await eventually(entered.is_set)
    async with worker(Agent(name=name, tools=[pay])):
        assert listed((await run.wait()).failed_writes) == [("pay", {"amount": 5}, "permission")]


@pytest.mark.parametrize(("length", "with_arguments"), [(5, 25), (990, 20)])
async def test_a_long_list_keeps_arguments_while_they_are_small_and_for_a_write_in_doubt(serve, length, with_arguments):
    @tool(effect="write")
    def wire(amount: int) -> None:
        """Send money, and lose the reply."""
        raise OutcomeUnknown("the line went dead")

    refused = [call("wire", amount=f"no{place}".ljust(length - 4, "x")) for place in range(25)]
    run = await (await serve(scripted([wire], refused, call("wire", amount=5), "ok"))).start("Pay")
    await waiting(run, "unknown_outcome")
    await run.cancel()
    *others, last = listed((await run.wait()).failed_writes)
    assert last == ("wire", {"amount": 5}, "outcome_unknown")
    assert sum(bool(arguments) for _, arguments, _ in others) == with_arguments
