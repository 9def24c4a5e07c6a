"""What becomes of a decision, and what its author is told."""

import asyncio
import contextlib
import sqlite3
from datetime import UTC, datetime

import pytest

from surecall import Agent, Approval, OutcomeUnknown, tool
from surecall.testing import ScriptedModel, call
from tests.memory import on_a_real_server
from tests.support import (
    all_waiting,
    answer_to,
    eventually,
    history,
    outcomes,
    scheduled,
    scripted,
    told,
    unique,
    waiting,
)

FINANCE = {"roles": ["finance"]}
TWO_OF_FINANCE = Approval(approvers=["finance"], quorum=2)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def paying(paid):
    def declare(then=lambda: asyncio.sleep(0), **options):
        @tool(**{"effect": "dangerous", **options})
        async def pay(amount: int) -> str:
            """Pay."""
            paid.append(amount)
            await then()
            return "paid"

        return pay

    return declare


def by_amount(amount):
    return None if amount < 10 else Approval() if amount < 100 else Approval(["finance" if amount < 1000 else "board"])


def parent_of(tools, *turns):
    clerk = Agent(name=unique(), model=ScriptedModel(*turns, "ok"), tools=tools)
    return scripted([clerk.as_tool("Pays.", name="clerk")], call("clerk", request="Pay"), "ok")


async def until(moment):
    await eventually(lambda: datetime.now(UTC) > moment)


SECOND_THOUGHTS = pytest.mark.parametrize(
    ("verdict", "arguments", "follows", "payments"),
    [("reject", None, "rejected", []), ("approve", {"amount": 2}, "approved", [2])],
    ids=["a rejection", "an edit"],
)


@SECOND_THOUGHTS
@pytest.mark.parametrize("in_a_child", [False, True], ids=["own call", "a child's"])
async def test_second_thoughts_beat_an_approval_that_was_queued(
    temporal, worker, paying, paid, in_a_child, verdict, arguments, follows, payments
):
    turn = call("pay", amount=5)
    agent = parent_of([paying()], turn) if in_a_child else scripted([paying()], turn, "ok")
    async with worker(agent) as client:
        run = await client.start("Pay", user="li")
        item = await waiting(run)
    sent = {"by": "li", "digest": item.digest, "wait": 0}
    first = await run.decide(item.call_id, "approve", **sent)
    second = await run.decide(item.call_id, verdict, arguments=arguments, id="second", **sent)
    assert [(reply.state, reply.accepted) for reply in (first, second)] == [("queued", False)] * 2
    async with worker(agent):
        await run.wait()
        assert ((await answer_to(temporal, run, "second")).follows, paid) == (follows, payments)


@on_a_real_server
@SECOND_THOUGHTS
@pytest.mark.parametrize("is_queued", [False, True], ids=["counted at once", "queued"])
async def test_second_thoughts_beat_an_approval_whose_write_has_not_started(
    temporal, worker, paying, paid, is_queued, verdict, arguments, follows, payments
):
    async def think_again(wait):
        return await run.decide(item.call_id, verdict, by="li", arguments=arguments, id="second", wait=wait)

    async def has_a_call():
        return scheduled((await history(temporal, run)).events)

    agent = Agent(name=unique(), tools=[paying()])
    async with worker(agent, no_remote_activities=True) as client:
        run = await client.call_tool("pay", {"amount": 5}, user="li")
        item = await waiting(run)
        await temporal.get_workflow_handle(run.id).signal(
            "decide", {"call_id": item.call_id, "verdict": "approve", "by": "li"}
        )
        await eventually(has_a_call)
        if not is_queued:
            assert (await think_again(60)).follows == follows
    if is_queued:
        assert (await think_again(1.2)).state == "queued"
    async with worker(agent):
        await run.wait()
        assert ((await answer_to(temporal, run, "second")).follows, paid) == (follows, payments)


async def test_a_rejection_after_the_write_has_started_is_told_so(serve, paying, paid):
    go_on = asyncio.Event()
    run = await (await serve(scripted([paying(go_on.wait)]))).call_tool("pay", {"amount": 5})
    item = await waiting(run)
    await run.decide(item.call_id, "approve", by="li")
    await eventually(lambda: paid)
    reply = await run.decide(item.call_id, "reject", by="li")
    go_on.set()
    assert (reply.state, "already started" in reply.reason) == ("refused", True)
    assert outcomes(await run.wait()) == ["ok"]


async def test_an_unentitled_rejection_does_not_stop_a_queued_approval(worker, paying, paid):
    agent = scripted([paying(approval=Approval(["finance"]))])
    async with worker(agent) as client:
        run = await client.call_tool("pay", {"amount": 5})
        item = await waiting(run)
    await run.decide(item.call_id, "approve", by="ann", wait=0, **FINANCE)
    await run.decide(item.call_id, "reject", by="bob", wait=0)
    async with worker(agent):
        assert (outcomes(await run.wait()), paid) == (["ok"], [5])


async def test_a_refused_edit_takes_back_the_approval_that_it_was_to_replace(temporal, worker, paying, paid):
    agent = scripted([paying()])
    async with worker(agent) as client:
        run = await client.call_tool("pay", {"amount": 5})
        item = await waiting(run)
    await run.decide(item.call_id, "approve", by="li", wait=0)
    await run.decide(item.call_id, "approve", by="li", arguments={"amount": "less"}, id="edit", wait=0)
    async with worker(agent):
        reply = await answer_to(temporal, run, "edit")
        assert (reply.state, "waits again" in reply.reason) == ("refused", True)
        assert ((await waiting(run)).votes, paid) == ([], [])
        await run.decide(item.call_id, "approve", by="li")
        assert (outcomes(await run.wait()), paid) == (["ok"], [5])


@pytest.mark.slow
async def test_sixty_decisions_at_once_are_all_answered(serve, paying, paid):
    client = await serve(scripted([paying(approval=Approval(["finance"], quorum=5))]))
    run = await client.call_tool("pay", {"amount": 5})
    item = await waiting(run)
    replies = await asyncio.gather(
        *(run.decide(item.call_id, "approve", by=f"p{number}", wait=90, **FINANCE) for number in range(60))
    )
    assert sorted(reply.state for reply in replies) == ["counted"] * 5 + ["refused"] * 55
    assert (outcomes(await run.wait()), paid) == (["ok"], [5])


async def test_a_decision_that_is_sent_again_under_its_id_counts_once(serve, paying):
    run = await (await serve(scripted([paying(approval=TWO_OF_FINANCE)]))).call_tool("pay", {"amount": 5})
    item = await waiting(run)
    for _ in range(2):
        assert (await run.decide(item.call_id, "approve", by="ann", id="once", **FINANCE)).follows == "more_votes"
    assert (await waiting(run)).votes == ["ann"]


async def test_the_reply_says_that_an_edit_moved_the_call_to_other_approvers(serve, paying, paid):
    run = await (await serve(scripted([paying(approval=by_amount)]))).call_tool("pay", {"amount": 500})
    reply = await run.decide((await waiting(run)).call_id, "approve", by="ann", arguments={"amount": 5000}, **FINANCE)
    item = await waiting(run)
    assert (reply.follows, item.approvers, item.votes, paid) == ("other_approvers", ["board"], [], [])


async def test_the_reply_says_that_an_edit_made_the_call_a_repeat(serve, paying, paid):
    agent = scripted([paying(effect="write", approval=by_amount)], call("pay", amount=5), call("pay", amount=50), "ok")
    run = await (await serve(agent)).start("Pay", user="li")
    reply = await run.decide((await waiting(run)).call_id, "approve", by="li", arguments={"amount": 5})
    first, second = (await run.wait()).calls
    assert (reply.follows, second.outcome, second.repeat_of, paid) == ("repeat", "ok", first.call_id, [5])


async def test_a_call_that_finance_lowers_into_the_users_tier_waits_for_the_user(serve, paying, paid):
    client = await serve(scripted([paying(effect="write", approval=by_amount)]))
    run = await client.call_tool("pay", {"amount": 500}, user="li")
    reply = await run.decide((await waiting(run)).call_id, "approve", by="ann", arguments={"amount": 50}, **FINANCE)
    item = await waiting(run)
    assert (reply.follows, item.confirmer, item.votes) == ("other_approvers", "li", [])
    assert "only li" in (await run.decide(item.call_id, "approve", by="wu", digest=item.digest, **FINANCE)).reason
    assert paid == []
    await run.decide(item.call_id, "approve", by="li", digest=item.digest)
    assert (outcomes(await run.wait()), paid) == (["ok"], [50])


@pytest.mark.slow
async def test_a_parent_lists_all_of_a_childs_calls_and_passes_on_its_answers(serve, paying, paid):
    run = await (await serve(parent_of([paying()], [call("pay", amount=n) for n in range(5)]))).start("Pay")
    items = await all_waiting(run, 5)
    refused = await run.decide(items[0].call_id, "approve", by="li", arguments={"amount": "less"})
    assert (refused.state, refused.cause.values["outcome"]) == ("refused", "invalid_arguments")
    replies = await asyncio.gather(*(run.decide(item.call_id, "approve", by="li") for item in items))
    assert [reply.follows for reply in replies] == ["approved"] * 5
    assert (len((await run.wait()).writes), sorted(paid)) == (5, [0, 1, 2, 3, 4])


async def test_votes_that_arrive_in_time_count_though_the_store_is_down(temporal, serve, database_url, paying, paid):
    client = await serve(scripted([paying(approval=Approval(["finance"], quorum=2, expires=4))]))
    run = await client.call_tool("pay", {"amount": 5})
    item = await waiting(run)
    with contextlib.closing(sqlite3.connect(database_url.removeprefix("sqlite:///"), timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        for person in ("ann", "wu"):
            await run.decide(item.call_id, "approve", by=person, wait=0, **FINANCE)
        await until(item.expires_at)
    assert (outcomes(await run.wait()), paid) == (["ok"], [5])


@pytest.mark.parametrize("in_a_child", [False, True], ids=["own call", "a child's"])
@pytest.mark.slow
async def test_a_queued_decision_is_judged_by_when_it_arrived(worker, paying, paid, in_a_child):
    tools, turn = [paying(approval=Approval(expires=10))], [call("pay", amount=1), call("pay", amount=2)]
    agent = parent_of(tools, turn) if in_a_child else scripted(tools, turn, "ok")
    async with worker(agent) as client:
        run = await client.start("Pay")
        in_time, late = await all_waiting(run, 2)
    await run.decide(in_time.call_id, "approve", by="li", wait=0)
    await until(late.expires_at)
    await run.decide(late.call_id, "approve", by="li", wait=0)
    async with worker(agent):
        result = await run.wait()
    assert (paid, [each.outcome for each in result.failed_writes]) == ([1], ["expired"])


@pytest.mark.parametrize(("last_word", "payments"), [("happened", [5]), ("not_happened", [5, 5])])
async def test_people_who_disagree_about_a_write_are_shown_and_need_the_quorum(
    serve, paying, paid, last_word, payments
):
    async def lose_the_first_answer():
        if len(paid) == 1:
            raise OutcomeUnknown("the line went dead")

    agent = scripted([paying(lose_the_first_answer, approval=TWO_OF_FINANCE)], call("pay", amount=5), "ok")
    run = await (await serve(agent)).start("Pay")
    for person in ("ann", "wu"):
        await run.decide((await waiting(run)).call_id, "approve", by=person, **FINANCE)
    item = await waiting(run, "unknown_outcome")

    async def say(person, verdict):
        return (await run.decide(item.call_id, verdict, by=person, digest=item.digest, **FINANCE)).follows

    assert (await say("ann", "not_happened"), await say("wu", "happened")) == ("more_votes", "conflict")
    assert (await waiting(run)).conflict == {"happened": ["wu"], "not_happened": ["ann"]}
    await say("eve", last_word)
    assert (outcomes(await run.wait()), paid) == (["ok"], payments)
    assert ("ann disagreed" in told(agent.model)[0]) == (last_word == "happened")
