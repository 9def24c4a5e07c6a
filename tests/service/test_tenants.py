"""A run belongs to one tenant, whichever way it is started, handed down, decided or undone."""

import pytest

from surecall import Agent, RateLimit, RunFailed, SurecallError, ToolContext, Undo, tool
from surecall.store import pending
from surecall.store.tenants import TenantStore
from surecall.testing import approve, call
from tests.support import history, on_both_databases, outcomes, scheduled, scripted, unique, waiting

EAST = {"tenant": "acme", "context": {"shop": "east"}}


@pytest.fixture
def seen():
    return []


@pytest.fixture
def refund(seen):
    def see(place):
        def note(ctx: ToolContext):
            seen.append((place, ctx.tenant, dict(ctx.context)))

        return note

    @tool(effect="dangerous", validate=see("validate"), undo=Undo(see("undo"), needs_approval=False))
    def refund(ctx: ToolContext) -> None:
        """Refund."""
        see("refund")(ctx)

    return refund


@on_both_databases
async def test_a_child_and_an_undo_inherit_the_tenant_and_context_and_no_model_sees_them(serve, store, refund, seen):
    clerk = scripted([refund], call("refund"), "ok")
    agent = scripted([clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="Refund"), "ok")
    client = await serve(agent)
    run = await client.start("Refund", **EAST)
    assert (await waiting(run)).tenant == "acme"
    for tenant, count in (("acme", 1), ("Acme", 0), ("", 0)):
        assert len(await TenantStore(store, tenant).read(pending.oldest, 9)) == count
    await approve(run)
    await run.wait()
    assert outcomes(await (await client.undo(run.id, tenant="acme")).wait()) == ["ok"]
    assert seen == [(place, *EAST.values()) for place in ("validate", "validate", "refund", "undo")]
    assert not any(word in repr([agent.model.requests, clerk.model.requests]) for word in ("acme", "east"))


async def test_a_plain_temporal_client_names_the_tenant_of_a_run_and_of_a_decision(serve, temporal, refund, seen):
    client = await serve(agent := Agent(name=unique(), tools=[refund]))
    handle = await temporal.start_workflow("ToolRun", {"tool": "refund", **EAST}, id=unique(), task_queue=agent.name)
    decision = {
        "call_id": (await waiting(client.run(handle.id, tenant="acme"))).call_id,
        "verdict": "approve",
        "by": "li",
    }
    for tenant in ("globex", "ACME", "acme ", ""):
        reply = await handle.execute_update("submit_decision", decision | {"tenant": tenant})
        assert (reply["state"], "another tenant" in reply["reason"]) == ("refused", True)
    await handle.signal("decide", decision | {"tenant": "acme"})
    assert (len((await handle.result())["writes"]), seen[-1]) == (1, ("refund", *EAST.values()))


async def test_another_tenant_learns_nothing_from_the_refusal_of_its_decision(serve, refund):
    run = await (await serve(Agent(name=unique(), tools=[refund]))).call_tool("refund", **EAST)
    item = await waiting(run)
    reply = await run.decide(item.call_id, "happened", by="li", digest="stale", tenant="globex")
    assert reply.reason == "the call belongs to another tenant"


async def test_one_workflow_id_never_hands_a_tenant_the_run_of_another(serve, refund, seen):
    client, id = await serve(Agent(name=unique(), tools=[refund])), unique()
    run = await client.call_tool("refund", id=id, tenant="acme")
    item = await waiting(run)
    for tenant in ("globex", "Acme", ""):
        theirs = client.run(id, tenant=tenant)
        with pytest.raises(SurecallError, match=r"conflict: the id .* by another user or tenant"):
            await client.call_tool("refund", id=id, tenant=tenant)
        for attempt in (theirs.status, theirs.wait, theirs.cancel, theirs.close, theirs.next_pending):
            with pytest.raises(SurecallError, match="does not exist"):
                await attempt()
        assert (await theirs.decide(item.call_id, "approve", by="li")).state == "refused"
    await approve(await client.call_tool("refund", id=id, tenant="acme"))
    await client.run(id, tenant="acme").wait()
    with pytest.raises(RunFailed, match="there is no run"):
        await (await client.undo(id, tenant="globex")).wait()
    assert [place for place, *_ in seen if place != "validate"] == ["refund"]


@pytest.mark.parametrize(("per", "outcome"), [("tenant", "ok"), (None, "rate_limited")])
async def test_a_rate_limit_can_be_per_tenant(serve, per, outcome):
    @tool(effect="read", api="bank")
    def look() -> None:
        """Look."""

    client = await serve(Agent(name=unique(), tools=[look], rate_limits={"bank": RateLimit("1/day", per=per)}))
    results = [await (await client.call_tool("look", tenant=tenant)).wait() for tenant in ("acme", "acme", "globex")]
    assert [result.calls[0].outcome for result in results] == ["ok", "rate_limited", outcome]


async def test_all_the_work_of_a_tenant_has_one_fairness_key(serve, temporal):
    clerk = scripted([], "ok", "ok")
    client = await serve(scripted([clerk.as_tool("Helps.", name="clerk")], *[call("clerk", request="Go"), "ok"] * 2))
    keys = []
    for tenant in ("acme", "globex"):
        await (run := await client.start("Go", tenant=tenant)).wait()
        events = (await history(temporal, run)).events
        children = [each.start_child_workflow_execution_initiated_event_attributes for each in events]
        work = [events[0].workflow_execution_started_event_attributes, *scheduled(events)]
        keys += {each.priority.fairness_key for each in (*work, *(child for child in children if child.workflow_id))}
    assert len(keys) == len(set(keys)) == 2 and all(keys)


async def test_a_context_past_its_limit_is_refused(serve, temporal):
    client, context = await serve(agent := scripted([])), {"notes": "长" * 6000}
    with pytest.raises(SurecallError, match=r"context: .* 16 KB"):
        await client.start("Hi", context=context)
    await temporal.start_workflow(
        "AgentRun", {"message": "Hi", "context": context}, id=agent.name, task_queue=agent.name
    )
    with pytest.raises(RunFailed, match=r"context: .* 16 KB"):
        await client.run(agent.name).wait()
