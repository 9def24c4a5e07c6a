"""A reset forgets part of a run's history, and applies its old signals again. The ledger forgets nothing."""

import asyncio

import pytest
from temporalio.api.enums.v1 import ResetReapplyExcludeType

from surecall import Approval, OutcomeUnknown, RunFailed, Undo, tool
from surecall.admin.pruning import delete_run
from surecall.protocol.signals import CHECKPOINT_QUERY
from surecall.store import audit, pauses, pending, runs
from surecall.store.pauses import Pause
from surecall.testing import approve, call, reject
from tests.support import (
    eventually,
    history,
    on_both_databases,
    outcomes,
    reset,
    reset_to,
    scripted,
    told,
    tool_error,
    waiting,
)

PAY = call("pay", amount=5)


def paying(paid, then=lambda: asyncio.sleep(0), effect="write", **options):
    @tool(effect=effect, **options)
    async def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        await then()
        return f"receipt {len(paid)}"

    return [pay]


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


async def test_a_reset_during_a_write_waits_for_it_and_asks_nobody(serve, temporal):
    async def waits_on_a_timer():
        return any(each.HasField("timer_started_event_attributes") for each in (await history(temporal, run)).events)

    paid, go_on = [], asyncio.Event()
    run = await (await serve(scripted(paying(paid, go_on.wait), PAY, PAY, "Done."))).start("Pay")
    await eventually(lambda: paid)
    await reset(temporal, run, 0)
    await eventually(waits_on_a_timer)
    assert (await run.status()).pending == []
    go_on.set()
    assert (outcomes(await run.wait()), paid) == (["ok"], [5])


async def signal(temporal, run, item, verdict):
    await temporal.get_workflow_handle(run.id).signal(
        "decide", {"call_id": item.call_id, "verdict": verdict, "by": "ann"}
    )


async def reset_to_its_last_task(temporal, run):
    events = (await history(temporal, run)).events
    *_, last = (each for each in events if each.HasField("workflow_task_completed_event_attributes"))
    await reset_to(temporal, run, last.event_id)


def with_a_child(paid):
    def answer_once_told(name, **arguments):
        return lambda request: "Done." if request.messages[1:] else call(name, **arguments)

    child = scripted(paying(paid, effect="dangerous"), *[answer_once_told("pay", amount=5)] * 4)
    return scripted([child.as_tool("Pays.", name="clerk")], *[answer_once_told("clerk", request="Pay")] * 4)


@pytest.mark.parametrize("has_paid", [False, True], ids=["while the child waits", "after its end"])
async def test_a_run_that_has_started_a_child_agent_goes_on_after_a_reset(serve, temporal, has_paid):
    run = await (await serve(with_a_child(paid := []))).start("Pay")
    item = await waiting(run)
    if has_paid:
        await signal(temporal, run, item, "approve")
        await run.wait()
    await reset_to_its_last_task(temporal, run)
    if not has_paid:
        await signal(temporal, run, await waiting(run), "approve")
    result = await asyncio.wait_for(run.wait(), 30)
    assert (result.answer, len(result.writes), paid) == ("Done.", 1, [5])


async def test_a_child_agent_that_is_started_again_after_a_reset_has_another_id(serve, temporal):
    run = await (await serve(with_a_child(paid := []))).start("Pay")
    before = await waiting(run)
    await reset(
        temporal, run, 1, reset_reapply_exclude_types=[ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL]
    )
    await signal(temporal, run, after := await waiting(run), "approve")
    assert (outcomes(await run.wait()), paid) == (["ok"], [5]) and after.workflow_id != before.workflow_id


async def test_an_old_approval_does_not_release_what_is_proposed_after_a_reset(serve, temporal):
    paid = []
    agent = scripted(paying(paid, effect="dangerous"), PAY, "Done.", call("pay", amount=5000), "Refused.")
    run = await (await serve(agent)).start("Pay")
    await signal(temporal, run, await waiting(run), "approve")
    await run.wait()
    await reset(temporal, run, 0)
    await signal(temporal, run, await waiting(run), "reject")
    assert (outcomes(await run.wait()), paid) == (["rejected"], [5])
    events = (await history(temporal, run)).events
    assert sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events) == 2


@on_both_databases
async def test_a_reset_gives_an_approval_no_more_time(serve, temporal, store):
    tools = paying(paid := [], effect="dangerous", approval=Approval(["finance"], expires=3600))
    run = await (await serve(scripted(tools, PAY, "Done."))).start("Pay")
    call_id = (await waiting(run)).call_id
    first = await eventually(lambda: store.read(pending.get, call_id))

    async def clocks():
        calls = (await temporal.get_workflow_handle(run.id).query(CHECKPOINT_QUERY))["open_calls"]
        return [each["progress"]["state"].get(name) for each in calls for name in ("began_at", "expires_at")]

    first_clocks = await clocks()
    await reset(temporal, run, 1)

    async def asked_again():
        asked = [each.data for each in await store.read(audit.records, first.run_id) if each.kind == "asked"]
        return asked[1:] and asked

    async def has_its_first_clocks():
        return await clocks() == first_clocks

    before, after = await eventually(asked_again)
    assert (after, (await store.read(pending.get, call_id)).expires_at) == (before, first.expires_at)
    assert all(first_clocks) and await eventually(has_its_first_clocks)
    await approve(run)
    assert (outcomes(await run.wait()), paid) == (["ok"], [5])


async def test_a_call_that_has_expired_is_not_paid_after_a_reset(serve, temporal):
    tools = paying(paid := [], effect="dangerous", approval=Approval(["finance"], expires=2))
    run = await (await serve(scripted(tools, PAY, "Too late.", "Still too late."))).start("Pay")
    (expired,) = (await run.wait()).calls
    await reset(temporal, run, 1)
    await run.next_pending()  # there is none, or it is about to expire
    assert not (await run.decide(expired.call_id, "approve", by="li", roles=["finance"])).accepted
    assert (outcomes(await run.wait()), paid) == (["expired"], [])


async def reset_to_its_approval(temporal, run):
    signals = [ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL]
    await reset(temporal, run, 1, reset_reapply_exclude_types=signals)
    await waiting(run)


@pytest.mark.parametrize(
    ("first", "then"),
    [(7, None), (None, 7), (7, 8)],
    ids=["an edit, then none", "no edit, then one", "two edits"],
)
async def test_a_call_that_is_decided_anew_after_a_reset_makes_no_second_write(serve, temporal, first, then):
    paid = []
    agent = scripted(paying(paid, effect="dangerous"), PAY, "Done.", "Done before.")
    run = await (await serve(agent)).start("Pay")
    await approve(run, arguments=first and {"amount": first})
    await run.wait()
    await reset_to_its_approval(temporal, run)
    await approve(run, arguments=then and {"amount": then})
    result = await run.wait()
    assert (outcomes(result), paid) == (["duplicate"], [first or 5])
    assert f'reset: {{"amount":{paid[0]}}}' in tool_error(told(agent.model)[0])["message"]
    assert [each.arguments["amount"] for each in result.writes] == paid


@on_both_databases
@pytest.mark.parametrize("edit", [None, 7], ids=["as proposed", "edited"])
async def test_a_rejection_after_a_reset_is_told_that_the_write_has_begun(serve, temporal, store, edit):
    agent = scripted(paying(paid := [], effect="dangerous"), PAY, "Done.", "Done before.")
    run = await (await serve(agent)).start("Pay")
    await approve(run, arguments=edit and {"amount": edit})
    await run.wait()
    await reset_to_its_approval(temporal, run)
    reply = await run.decide((await waiting(run)).call_id, "reject", by="ann")
    result = await run.wait()
    assert (reply.state, reply.cause and reply.cause.code) == ("refused", "already_started")
    assert (outcomes(result), paid) == (["duplicate" if edit else "ok"], [edit or 5])
    assert [each.arguments["amount"] for each in result.writes] == paid
    assert not edit or 'reset: {"amount":7}' in tool_error(told(agent.model)[0])["message"]
    decisions = [each.data for each in await store.read(audit.records, result.run_id) if each.kind == "decision"]
    assert [(each["verdict"], each["accepted"], each.get("follows")) for each in decisions] == [
        ("approve", True, "approved"),
        ("reject", False, None),
    ]


@on_both_databases
async def test_an_edit_after_a_reset_does_not_make_an_undone_write_again(serve, temporal):
    tools = paying(paid := [], effect="dangerous", undo=Undo(lambda: paid.append("back")))
    client = await serve(agent := scripted(tools, PAY, "Done.", "It was undone."))
    await approve(run := await client.start("Pay"))
    await run.wait()
    await approve(undo := await client.undo(run.id))
    await undo.wait()
    await reset_to_its_approval(temporal, run)
    await approve(run, arguments={"amount": 7})
    assert (outcomes(await run.wait()), paid) == (["failed"], [5, "back"])
    assert "undone" in told(agent.model)[0]


@on_both_databases
@pytest.mark.parametrize("excluded", [[], [ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL]])
async def test_a_rejection_stands_through_a_reset(serve, temporal, store, excluded):
    agent = scripted(paying(paid := [], effect="dangerous"), PAY, "Refused.", "Refused before.")
    run = await (await serve(agent)).start("Pay")
    await reject(run)
    await run.wait()
    await reset(temporal, run, 1, reset_reapply_exclude_types=excluded)
    result = await asyncio.wait_for(run.wait(), 10)
    assert (outcomes(result), paid) == (["rejected"], [])
    assert [each.kind for each in await store.read(audit.records, result.run_id)].count("asked") == 1


async def approve_and_then_object(run, store, agent, verdict, **more):
    """A pause keeps the approved write from starting, so that the ledger has to bar its attempts."""
    item = await waiting(run)
    await store.write(pauses.pause, Pause(agent.name))
    await approve(run)
    await run.decide(item.call_id, verdict, by="ann", digest=item.digest, **more)
    await store.write(pauses.unpause, Pause(agent.name))


async def test_a_call_that_was_edited_after_its_approval_ends_after_a_reset(serve, temporal, store):
    agent = scripted(paying(paid := [], effect="dangerous"), PAY, "Done.", "Done before.")
    run = await (await serve(agent)).start("Pay")
    await approve_and_then_object(run, store, agent, "approve", arguments={"amount": 7})
    await run.wait()
    await reset_to_its_approval(temporal, run)
    await approve(run)
    assert (outcomes(await asyncio.wait_for(run.wait(), 20)), paid) == (["duplicate"], [7])


async def test_an_approval_can_be_overruled_although_the_call_had_ended_before_a_reset(serve, temporal, store):
    agent = scripted(paying(paid := [], effect="dangerous"), PAY, "Refused.")
    run = await (await serve(agent)).start("Pay")
    await waiting(run)
    await run.cancel()
    await run.wait()
    await reset_to_its_approval(temporal, run)
    await approve_and_then_object(run, store, agent, "reject")
    assert (outcomes(await run.wait()), paid) == (["rejected"], [])


async def test_a_reset_run_that_the_store_has_lost_does_not_say_that_its_write_failed(serve, temporal, store):
    paid = []
    run = await (await serve(scripted(paying(paid, effect="dangerous"), PAY, "Done."))).start("Pay")
    await approve(run)
    run_id = (await run.wait()).run_id
    await reset_to_its_approval(temporal, run)
    await store.write(delete_run, run_id)
    await run.cancel()
    assert (outcomes(await run.wait()), paid) == (["outcome_unknown"], [5])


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


@pytest.mark.slow
@pytest.mark.parametrize("point", [0, 1], ids=["the start", "before the write"])
@pytest.mark.parametrize("payer", ["itself", "a child agent"])
async def test_a_run_that_is_pruned_and_then_reset_makes_no_write(serve, temporal, store, payer, point):
    paid = []
    clerk = scripted(tools := paying(paid), PAY, "Done.", PAY, "Done again.")
    first = PAY if payer == "itself" else call("clerk", request="Pay")
    run = await (await serve(scripted([*tools, clerk.as_tool("Pays.", name="clerk")], first, "Done.", first))).start(
        "Pay"
    )
    assert await store.write(delete_run, (await run.wait()).run_id)
    await reset(temporal, run, point)
    with pytest.raises(RunFailed, match="pruned"):
        await run.wait()
    assert (paid, await store.read(runs.unfinished, 10)) == ([5], [])


async def test_a_run_that_is_undone_and_then_reset_is_told_that_its_write_was_undone(serve, temporal):
    paid = []
    agent = scripted(paying(paid, undo=Undo(lambda: paid.append("back"))), PAY, "Done.", PAY, "It was undone.")
    client = await serve(agent)
    await (run := await client.start("Pay")).wait()
    await (await client.undo(run.id)).wait()
    await reset(temporal, run, 0)
    result = await run.wait()
    assert (outcomes(result), "undone" in told(agent.model)[0], paid) == (["failed"], True, [5, "back"])
    assert [each.undone for each in result.writes if each.tool == "pay"] == [True]
