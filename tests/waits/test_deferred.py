import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr
from temporalio.client import WorkflowFailureError

from surecall import Agent, Deferred, Grounded, Key, Limit, SurecallError, tool
from surecall.store import ledger, pending
from surecall.testing import ScriptedModel, call
from tests.operations.shop import ended, refund, start
from tests.support import on_both_databases, outcomes, scripted, told, unique, waiting


class Receipt(BaseModel):
    receipt: str


def bank(before_returning=None, timeout=3600, **options):
    sent = []

    @tool(effect="write", **options)
    async def refund(order_id: str, note: str = "") -> Receipt | Deferred:
        """Refund an order."""
        sent.append(order_id)
        if before_returning:
            await before_returning()
        return Deferred(f"re_{order_id}{note}", timeout=timeout)

    return refund, sent


def agent_of(*tools):
    return Agent(name=unique(), tools=tools)


@on_both_databases
@pytest.mark.slow
async def test_a_completion_ends_the_call_once_and_only_in_its_tenant(serve):
    @tool(effect="write")
    def mail(receipt: Annotated[str, Grounded("refund.receipt")]) -> str:
        """Mail a receipt."""
        return "mailed"

    pay, sent = bank()
    agent = scripted([pay, mail], call("refund", order_id="ORD7"), call("mail", receipt="R-55"), "Done.")
    client = await serve(agent)
    run = await client.start("Refund ORD7", tenant="acme")
    item = await run.next_pending()
    assert (item.kind, item.reference) == ("external", "re_ORD7")
    assert (await run.status()).state == "waiting"
    assert "completion" in (await run.decide(item.call_id, "approve", by="li")).reason
    assert (await client.complete("re_ORD7", {"receipt": "R-1"}, wait=60)).state == "stored"
    assert (await client.complete("re_ORD7", {"receipt": "R-55"}, tenant="acme", wait=60)).state == "delivered"
    assert (await client.complete("re_ORD7", {"receipt": "R-2"}, tenant="acme", wait=60)).state == "repeated"
    result = await run.wait()
    assert outcomes(result) == ["ok", "ok"]
    assert told(agent.model)[0] == '{"receipt":"R-55"}'
    assert len(result.writes) == 2
    assert sent == ["ORD7"]


async def test_a_completion_may_come_before_the_tool_has_returned(serve):
    pay, _ = bank(lambda: client.complete("re_ORD7", {"receipt": "R-1"}, wait=60))
    client = await serve(agent_of(pay))
    assert (await (await start(client)).wait()).output == {"receipt": "R-1"}


async def test_of_two_completions_sent_with_no_worker_the_first_stands(worker):
    pay, sent = bank()
    agent = agent_of(pay)
    async with worker(agent) as client:
        run = await start(client)
        await waiting(run, "external")
    assert (await client.complete("re_ORD7", {"receipt": "R-1"}, wait=0.1)).state == "queued"
    assert (await client.complete("re_ORD7", {"receipt": "R-2"}, wait=0.1)).state == "repeated"
    async with worker(agent):
        assert (await run.wait()).output == {"receipt": "R-1"}
    assert sent == ["ORD7"]


async def test_an_error_frees_the_key_and_a_wrong_result_still_happened(serve):
    pay, _ = bank(key=Key("order_id"))
    client = await serve(agent_of(pay))
    await client.complete("re_ORD7", error="The card is closed.")
    failed = await refund(client)
    assert (failed.outcome, failed.error) == ("failed", "The card is closed.")
    reused = await start(client)
    assert "another call" in (await waiting(reused, "unknown_outcome")).detail
    await client.complete("re_ORD8", {"unexpected": True})
    assert (await refund(client, "ORD8")).outcome == "invalid_result"
    assert (await refund(client, "ORD8", note="b")).outcome == "duplicate"


@on_both_databases
async def test_a_completion_from_long_before_a_write_was_sent_does_not_settle_it(serve, store):
    pay, _ = bank()
    client = await serve(agent_of(pay))
    await client.complete("re_ORD7", error="This answers a request whose worker died.")
    store.skip_time(120)
    assert "another call" in (await waiting(await start(client), "unknown_outcome")).detail


@on_both_databases
async def test_a_write_that_times_out_is_in_doubt_until_a_late_completion(serve):
    pay, sent = bank(timeout=0.2, idempotent=True, key=Key("order_id"))
    client = await serve(agent_of(pay))
    run = await start(client)
    assert "did not come in time" in (await waiting(run, "unknown_outcome")).detail
    assert (await refund(client, note="b")).outcome == "outcome_unknown"
    await client.complete("re_ORD7", {"receipt": "R-1"})
    assert (await run.wait()).output == {"receipt": "R-1"}
    assert sent == ["ORD7"]


@pytest.mark.parametrize(
    ("completion", "state"), [({"result": {"receipt": "R"}}, "Happened"), ({"error": "No."}, "Failed")]
)
async def test_a_completion_settles_the_ledger_after_its_run_was_cancelled(serve, store, completion, state):
    pay, _ = bank(limits=[Limit("refunds", most=1)])
    client = await serve(agent_of(pay))
    run = await start(client)
    await waiting(run, "external")
    await run.cancel()
    result = await run.wait()
    assert outcomes(result) == ["outcome_unknown"]
    (write,) = await store.read(ledger.of_family, result.run_id)
    await client.complete("re_ORD7", **completion, wait=60)
    assert (await store.read(ledger.get, write.id)).state.type == state
    await client.complete("re_ORD8", {"receipt": "R"})
    assert (await refund(client, "ORD8")).outcome == ("over_limit" if state == "Happened" else "ok")


async def test_a_call_whose_time_ran_out_is_no_longer_listed_as_waiting(serve, store):
    pay, _ = bank(timeout=0.5, check=lambda: True)
    session = await (await serve(agent_of(pay))).session()
    reply = await session.call("refund", {"order_id": "ORD7"})
    assert reply.outcome == "ok"
    assert await store.read(pending.get, reply.call_id) is None


@pytest.mark.slow
async def test_reads_share_a_reference_and_time_out_plainly(serve):
    @tool(effect="read")
    def report(job: str, patience: float = 3600) -> list[int] | Deferred:
        """Build a report."""
        return Deferred(job, timeout=patience)

    client = await serve(agent_of(report))
    runs = [await client.call_tool("report", {"job": "j1"}) for _ in range(2)]
    await asyncio.gather(*(waiting(run, "external") for run in runs))
    await client.complete("j1", list(range(30_000)))
    assert [len((await run.wait()).output) for run in runs] == [30_000] * 2
    assert (await ended(await client.call_tool("report", {"job": "j2", "patience": 0.1}))).outcome == "timeout"
    assert (await ended(await client.call_tool("report", {"job": " "}))).outcome == "failed"


async def test_a_childs_call_is_completed_through_its_parent_and_its_secret_stays_masked(serve):
    @tool(effect="write")
    def pay(card: SecretStr) -> str | Deferred:
        """Pay."""
        return Deferred("pay-1")

    child = Agent(name=unique(), tools=[pay], model=ScriptedModel(call("pay", card="41x11-secret"), "Paid."))
    client = await serve(scripted([child.as_tool("Pays.", name="payer")], call("payer", request="Pay"), "Done."))
    run = await client.start("Pay")
    await waiting(run, "external")
    await client.complete("pay-1", "Charged 41x11-secret")
    assert [each.tool for each in (await run.wait()).writes] == ["pay"]
    assert "41x11" not in told(child.model)[0]


@pytest.mark.parametrize("payload", [{"reference": "a"}, {"reference": "a", "result": 1, "error": "no"}, {"result": 1}])
async def test_a_malformed_completion_is_refused(serve, temporal, payload):
    agent = agent_of()
    client = await serve(agent)
    with pytest.raises(WorkflowFailureError) as refused:
        await temporal.execute_workflow("CompleteCall", payload, id=unique(), task_queue=agent.name)
    assert refused.value.cause.type == "BadRequest"
    with pytest.raises(SurecallError, match="either a result or an error"):
        await client.complete("a", 1, error="no")
