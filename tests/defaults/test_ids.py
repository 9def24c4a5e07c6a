"""An id that is used again gives the first result or an error, and nothing reaches another tenant by omission."""

import httpx
import pytest
from pydantic import BaseModel, SecretStr
from temporalio.client import WorkflowFailureError

from surecall import RunFailed, SurecallError, ToolError, Undo, tool
from surecall.admin.pruning import delete_run
from surecall.console import running
from surecall.models import ModelError
from surecall.store import accounts
from surecall.store.tenants import TenantStore
from surecall.testing import call
from tests.support import on_both_databases, scripted, unique, waiting


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(effect="write", max_chars=300, undo=Undo(lambda amount: paid.append(-amount)))
    def pay(amount: int, pin: SecretStr | None = None) -> object:
        """Pay."""
        if amount == 13:
            raise ToolError("Unlucky.")
        paid.append(amount)
        return {5: {"receipt": 5}, 6: "6", 7: list(range(999))}[amount]

    return pay


FIRST = {"message": "Pay 5", "user": "ann", "context": {"shop": "east"}}
OTHERS = [
    {"user": "bob"},
    {"user": ""},
    {"tenant": "acme"},
    {"message": "Hello"},
    {"context": {}},
    {"dry_run": True},
    {"history": [{"role": "user", "text": "Hi"}]},
]


class Receipt(BaseModel):
    total: int


@on_both_databases
async def test_a_request_gets_its_first_result_and_any_other_an_error(serve, after_retention, database_url, pay, paid):
    turns = [call("pay", amount=13), call("pay", amount=5), call("final_answer", total=5)]
    agent, id = scripted([pay], *turns, output=Receipt), unique()
    now = await serve(agent)
    first = await (await now.start(**FIRST, id=id)).wait()
    for client in (now, (await after_retention(agent))[0]):
        for other in OTHERS:
            with pytest.raises(SurecallError, match=f"conflict: the id {id} was already used") as error:
                await (await client.start(**FIRST | other, id=id)).wait()
            assert "ann" not in str(error.value) and not getattr(error.value, "report", None)
        with pytest.raises(SurecallError, match="conflict"):
            await (await client.call_tool("pay", {"amount": 5}, id=id, user="ann")).wait()
        again = await client.start(**FIRST | {"user": "Ann"}, roles=["new"], stream=True, id=id)
        assert await again.wait() == first
        assert "answered" in [event.kind async for event in again.follow(database_url=database_url)]
    assert paid == [5]


async def test_a_direct_call_gets_its_first_output_until_it_is_pruned(serve, after_retention, store, pay, paid):
    agent, id = scripted([pay]), unique()
    now, (later, _) = await serve(agent), await after_retention(agent)
    for amount in (13, 7, 6, 5):
        arguments = {"amount": amount, "pin": "1234"}
        first = await (await now.call_tool("pay", arguments, id=f"{id}-{amount}")).wait()
        with pytest.raises(RunFailed, match="for another request"):
            await (await later.call_tool("pay", arguments | {"pin": "4321"}, id=f"{id}-{amount}")).wait()
        assert await (await later.call_tool("pay", arguments, id=f"{id}-{amount}")).wait() == first
    assert paid == [7, 6, 5]
    first = await (await now.call_tool("pay", {"amount": 5}, id=id)).wait()
    await store.write(delete_run, first.run_id)
    assert (await (await later.call_tool("pay", {"amount": 6}, id=id)).wait()).output == "6"


async def test_a_plain_temporal_client_needs_no_reuse_policy(serve, temporal, pay, paid):
    agent, id = scripted([pay], call("pay", amount=5), ModelError("down", "permanent")), unique()
    await serve(agent)

    def execute(workflow, id, **request):
        return temporal.execute_workflow(workflow, request, id=id, task_queue=agent.name)

    request = {"tool": "pay", "arguments": {"amount": 6}, "user": "ann"}
    first = await execute("ToolRun", id, **request)
    with pytest.raises(WorkflowFailureError) as refused:
        await execute("ToolRun", id, **request | {"user": "bob"})
    assert "another user" in refused.value.cause.message
    assert await execute("ToolRun", id, **request, dry_run=False, context=None) == first
    for _ in range(2):
        with pytest.raises(WorkflowFailureError) as failed:
            await execute("AgentRun", f"{id}-failing", message="Pay")
        assert "down" in failed.value.cause.message and len(failed.value.cause.details[0]["writes"]) == 1
    assert paid == [6, 5]


async def test_a_terminated_run_is_not_made_again(serve, temporal, after_retention):
    @tool(effect="dangerous")
    def close() -> None:
        """Close."""

    agent = scripted([close])
    run = await (await serve(agent)).call_tool("close", id=unique())
    await waiting(run)
    await temporal.get_workflow_handle(run.id).terminate()
    with pytest.raises(RunFailed, match="recorded no end"):
        await (await (await after_retention(agent))[0].call_tool("close", id=run.id)).wait()


async def test_a_sessions_id_stays_its_users(serve, after_retention, pay, paid):
    agent, id = scripted([pay]), unique()
    now = await serve(agent)
    session = await now.session(id, user="ann")
    first = await session.call("pay", {"amount": 5}, id="c1")
    await session.close()
    await session.wait()
    for client in (now, (await after_retention(agent))[0]):
        with pytest.raises(SurecallError, match="another user"):
            await (await client.session(id, user="bob")).call("pay", {"amount": 6})
        again = await client.session(id, user="ann", roles=["new"])
        assert await again.call("pay", {"amount": 5}, id="c1") == first
        with pytest.raises(SurecallError, match="conflict"):
            await again.call("pay", {"amount": 6}, id="c1")
    assert paid == [5]


async def test_over_http_the_store_answers_for_a_forgotten_run(after_retention, store, database_url, pay, paid):
    agent, id = scripted([pay], call("pay", amount=5), "Paid."), unique()
    own = TenantStore(store, "")
    await own.write(accounts.add, accounts.person("ann", [], "", False))
    headers, results = {"Authorization": f"Bearer {(await own.write(accounts.issue, 'ann'))[1]}"}, []
    for temporal in ((await after_retention(agent))[1], (await after_retention(agent))[1]):
        async with (
            running(temporal, database_url=database_url, agents=[agent.name]) as console,
            httpx.AsyncClient(base_url=console.url, headers=headers, trust_env=False, timeout=30) as ann,
        ):
            new = {"agent": agent.name, "id": id, "message": "Pay"}
            (await ann.post("/api/runs", json=new)).raise_for_status()
            assert (await ann.post("/api/runs", json=new | {"message": "Other"})).status_code == 409
            results.append((await ann.get(f"/api/runs/{id}/result?wait=30")).json())
    assert results[0] == results[1] and (results[0]["answer"], paid) == ("Paid.", [5])


async def test_with_no_tenant_a_client_reaches_only_the_default_one(serve, temporal, pay, paid):
    @tool(effect="dangerous")
    def close() -> None:
        """Close."""

    agent = scripted([pay, close], call("pay", amount=5), ModelError("down", "permanent"))
    client = await serve(agent)
    failed, waits = await client.start("Pay", tenant="acme"), await client.call_tool("close", tenant="acme")
    with pytest.raises(RunFailed):
        await failed.wait()
    item, found = await waiting(waits), client.run(waits.id)
    for attempt in (found.status, found.wait, found.cancel, found.close, found.next_pending, lambda: found.say("Hi")):
        with pytest.raises(SurecallError, match="does not exist"):
            await attempt()
    with pytest.raises(SurecallError, match="does not exist"):
        await anext(found.follow())
    assert not (await found.decide(item.call_id, "approve", by="ann")).accepted
    for sequel in (client.undo, client.resume):
        with pytest.raises(RunFailed, match="there is no run"):
            await (await sequel(failed.id)).wait()
    assert paid == [5]
    await (await client.undo(failed.id, tenant="acme")).wait()
    assert paid == [5, -5]
