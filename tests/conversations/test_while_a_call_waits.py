import asyncio

import pytest
from pydantic import SecretStr

from surecall import Agent, Approval, Deferred, Key, tool
from surecall.core.waits import user_name
from surecall.models import ToolMessage
from surecall.store import pending
from surecall.testing import ScriptedModel, approve, call
from surecall.tools import ask_user, sleep
from surecall.workflows import withdrawing
from tests.conversations.shop import FINANCE, REFUND, last_said, refunds, texts, withdraw
from tests.support import all_waiting, eventually, idle, on_both_databases, outcomes, scripted, told, unique, waiting


@pytest.fixture
def talk(serve):
    async def start(tools, *turns, **options):
        agent = scripted(tools, *turns, **options)
        return await (await serve(agent)).start("Refund ORD7", user="ann", keep_open=True), agent.model

    return start


async def closed(run):
    await run.close()
    return await run.wait()


@on_both_databases
async def test_another_question_is_answered_and_the_approver_sees_it(talk, store):
    refund, paid = refunds()
    run, model = await talk([refund], REFUND, "At nine.", "Until five.", "It is refunded.")
    item = await waiting(run)
    await run.say("When do you open?")
    assert (await idle(run, 1)).answer == "At nine."
    assert item.call_id in told(model)[0] and "waits for approval" in told(model)[0]
    await run.say("And until?")
    status = await idle(run, 2)
    assert item.call_id in texts(model.requests[-1])[-2] and last_said(model.requests[-1]) == "And until?"
    said = ["When do you open?", "And until?"]
    assert status.pending[0].said_since == (await store.read(pending.get, item.call_id)).said_since == said
    assert (await run.decide(item.call_id, "approve", digest=item.digest, **FINANCE)).accepted
    assert (await idle(run, 3)).answer == "It is refunded."
    assert "receipt R1" in last_said(model.requests[-1])
    result = await closed(run)
    assert (outcomes(result), paid, len(result.writes)) == (["ok"], [("ORD7", 80)], 1)
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        assert (after.tools, after.messages[: len(before.messages)]) == (before.tools, before.messages)


async def test_a_call_that_is_taken_back_leaves_the_inbox_and_never_runs(talk, store):
    refund, paid = refunds()
    run, model = await talk([refund], REFUND, withdraw, "All right.")
    item = await waiting(run)
    await run.say("Never mind")
    assert (await idle(run, 1)).answer == "All right."
    assert ("withdrawn" in told(model)[-1], await store.read(pending.oldest, 9)) == (True, [])
    late = await run.decide(item.call_id, "approve", **FINANCE)
    assert (late.state, late.cause.code) == ("refused", "was_withdrawn")
    assert (sorted(outcomes(await closed(run))), paid) == (["ok", "rejected"], [])
    model.assert_finished()


@pytest.mark.parametrize("order", ["message first", "approval first"])
@pytest.mark.parametrize("delegated", [False, True], ids=["own", "of a child agent"])
async def test_no_approved_write_starts_while_a_message_is_unread(worker, order, delegated):
    refund, paid = refunds()
    agent = scripted([refund], REFUND, withdraw, "All right.")
    if delegated:
        clerk = Agent(name=unique(), tools=[refund], model=ScriptedModel(REFUND, "No."))
        agent = scripted(
            [clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="ORD7"), withdraw, "All right.", "Ok."
        )
    async with worker(agent) as client:
        item = await waiting(run := await client.start("Refund ORD7", user="ann", keep_open=True))
    sends = [run.say("Never mind"), client.run(item.workflow_id).decide(item.call_id, "approve", wait=0, **FINANCE)]
    for send in sends if order == "message first" else reversed(sends):
        await send
    async with worker(agent):
        await idle(run, 1)
        assert ((await closed(run)).writes, paid) == ([], [])


async def test_an_approved_write_starts_once_an_unrelated_message_is_answered(talk):
    refund, paid = refunds()
    gate, seen = asyncio.Event(), []

    @tool(effect="read")
    async def hours() -> str:
        """The opening hours."""
        await gate.wait()
        seen.append(list(paid))
        return "nine"

    run, model = await talk([refund, hours], REFUND, call("hours"), "At nine.", "Refunded.")
    item = await waiting(run)
    await run.say("When do you open?")
    await eventually(lambda: len(model.requests) == 2)
    assert (await run.decide(item.call_id, "approve", **FINANCE)).accepted
    gate.set()
    assert ((await idle(run, 2)).answer, seen, len(paid)) == ("Refunded.", [[]], 1)


async def test_if_the_write_has_started_the_model_is_told_that_it_is_too_late(talk):
    entered, gate = asyncio.Event(), asyncio.Event()

    @tool(effect="dangerous")
    async def refund(order: str, amount: int) -> str:
        """Refund an order."""
        entered.set()
        await gate.wait()
        return "receipt R1"

    run, model = await talk([refund], REFUND, "At nine.", withdraw, "Too late.", "Refunded.")
    await waiting(run)
    await run.say("When do you open?")
    await idle(run, 1)
    await approve(run)
    await entered.wait()
    await run.say("Never mind")
    await idle(run, 2)
    assert "already started" in told(model)[-1]
    gate.set()
    assert ((await idle(run, 3)).answer, len((await closed(run)).writes)) == ("Refunded.", 1)


async def test_the_user_may_reject_their_own_call_even_after_an_edit(serve):
    refund, paid = refunds(approval=Approval(approvers=["finance"], quorum=2))
    run = await (await serve(scripted([refund], REFUND, "All right."))).start("Refund ORD7", user="ann")
    item = await waiting(run)
    await run.decide(item.call_id, "approve", arguments={"order": "ORD7", "amount": 8}, **FINANCE)
    assert not (await run.decide(item.call_id, "reject", by="bob")).accepted
    assert not (await run.decide(item.call_id, "reject", by="ann", tenant="acme")).accepted
    assert (await run.decide(item.call_id, "reject", by="Ann")).accepted
    assert (outcomes(await run.wait()), paid) == (["rejected"], [])


async def test_a_rejection_is_told_and_the_answer_cannot_hide_it(talk):
    run, _ = await talk([refunds()[0]], REFUND, "At nine.", "I have refunded you.")
    item = await waiting(run)
    await run.say("When do you open?")
    await idle(run, 1)
    await run.decide(item.call_id, "reject", **FINANCE)
    answer = (await idle(run, 2)).answer
    assert answer.startswith("I have refunded you.\n\n") and "refund" in answer.rpartition("\n")[2]


async def test_parallel_calls_each_get_one_result_in_order_and_are_told_as_they_end(talk):
    refund, paid = refunds()
    second = call("refund", order="ORD8", amount=5)
    run, model = await talk([refund, sleep], [REFUND, call("nothing"), second], REFUND, "Both wait.", "One.", "Two.")
    first, other = await all_waiting(run, 2)
    await run.say("Did you do it?")
    await idle(run, 1)
    results = told(model)
    assert [first.call_id in results[0], "unknown_tool" in results[1], other.call_id in results[2]] == [True] * 3
    assert "already waits" in results[3]
    await run.close()
    await run.decide(other.call_id, "approve", **FINANCE)
    await idle(run, 2)
    await run.decide(first.call_id, "approve", **FINANCE)
    assert ((await run.wait()).answer, paid) == ("Two.", [("ORD8", 5), ("ORD7", 80)])


async def test_a_child_agents_call_waits_while_its_parent_talks(talk, store):
    refund, paid = refunds()
    clerk = Agent(name=unique(), tools=[refund], model=ScriptedModel(REFUND, "Paid."))
    run, model = await talk(
        [clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="ORD7"), "At nine.", "Done."
    )
    item = await waiting(run)
    await run.say("When do you open?")
    assert (await idle(run, 1)).pending[0].said_since == ["When do you open?"]
    assert (await store.read(pending.get, item.call_id)).said_since == ["When do you open?"]
    await approve(run)
    await idle(run, 2)
    assert ("Paid." in last_said(model.requests[-1]), len((await closed(run)).writes), len(paid)) == (True, 1, 1)


async def test_a_secret_that_is_said_meanwhile_is_masked_for_the_approver(talk):
    @tool(effect="read")
    def balance(pin: SecretStr) -> int:
        """The balance."""
        return 5

    run, _ = await talk([refunds()[0], balance], REFUND, call("balance", pin="hunter22"), "Five.")
    await waiting(run)
    await run.say("My balance? The pin is hunter22")
    assert (await idle(run, 1)).pending[0].said_since == ["My balance? The pin is ********"]


@on_both_databases
async def test_an_accepted_write_frees_its_lock_and_its_webhook_is_told(serve, store):
    refund, paid = refunds(later=True, approval=None, lock="order", key=Key("order", "amount"))
    agent = scripted(
        [refund], REFUND, "On its way.", call("refund", order="ORD7", amount=5), "That too.", "Paid.", "Unsure."
    )
    client = await serve(agent)
    await approve(run := await client.start("Refund ORD7", user="ann", keep_open=True))
    assert ((await idle(run, 1)).answer, told(agent.model)) == ("On its way.", ["Submitted. It takes 3 days."])
    await run.say("And five more")
    await approve(run)
    await idle(run, 2)
    for state in ("delivered", "repeated"):
        assert (await client.complete("re_1", "receipt R1", wait=60)).state == state
    assert ((await idle(run, 3)).answer, "receipt R1" in last_said(agent.model.requests[-1])) == ("Paid.", True)
    assert (await client.complete("re_1", error="Returned.", wait=60)).state == "conflict"
    assert (await idle(run, 4)).answer.startswith("Unsure.\n\n")
    result = await closed(run)
    assert (outcomes(result), [each.outcome for each in result.writes]) == (["accepted"] * 2, ["accepted"])
    assert [each.outcome for each in result.failed_writes] == ["outcome_unknown"]
    await client.complete("re_2", "receipt R2", wait=60)
    assert [each.kind for each in await store.read(pending.oldest, 9)] == ["unknown_outcome"]
    again = await client.call_tool("refund", {"order": "ORD7", "amount": 5}, user="ann")
    assert (outcomes(await again.wait()), len(paid)) == (["duplicate"], 2)


async def test_the_webhook_of_a_child_agent_that_has_ended_reaches_the_conversation(serve):
    clerk = Agent(name=unique(), tools=[refunds(later=True)[0]], model=ScriptedModel(REFUND, "Sent."))
    agent = scripted([clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="ORD7"), "On its way.", "Sorry.")
    client = await serve(agent)
    await approve(run := await client.start("Refund ORD7", user="ann", keep_open=True))
    assert (await idle(run, 1)).answer == "On its way."
    await client.complete("re_1", error="The account is closed.", wait=60)
    await idle(run, 2)
    assert "account is closed" in last_said(agent.model.requests[-1])
    assert [each.outcome for each in (await closed(run)).failed_writes] == ["failed"]


async def test_max_steps_counts_for_each_turn(talk):
    @tool(effect="read")
    def look(at: int) -> int:
        """Look."""
        return at

    turns = [turn for at in range(4) for turn in (call("look", at=at), "Seen.")]
    run, _ = await talk([look], *turns, *(call("look", at=at) for at in range(9)), max_steps=2)
    for _ in range(4):
        await run.say("Again")
    result = await run.wait()
    assert (result.status, result.usage.steps, "limit of 2 steps" in result.answer) == ("limit_reached", 10, True)


@pytest.mark.parametrize("keep_open", [False, True])
async def test_a_message_that_names_no_question_is_a_message(serve, keep_open):
    agent = scripted([ask_user], call("ask_user", question="Which order?"), "At nine.")
    run = await (await serve(agent)).start("Refund it", keep_open=keep_open)
    await waiting(run, "question")
    await run.say("When do you open?")
    assert (await closed(run) if keep_open else await run.wait()).answer == "At nine."
    *_, result, message = agent.model.requests[-1].messages
    assert (type(result), "open" in result.text, message.text) == (ToolMessage, False, "When do you open?")


async def test_a_turn_is_stopped_and_the_conversation_and_earlier_calls_go_on(talk):
    refund, paid = refunds()
    entered = asyncio.Event()

    @tool(effect="read")
    async def search() -> str:
        """Search."""
        entered.set()
        await asyncio.Event().wait()

    second = call("refund", order="ORD8", amount=5)
    run, model = await talk([refund, search], REFUND, [call("search"), second], "Hello.", "Refunded.")
    first = await waiting(run)
    await run.say("Search, and refund ORD8")
    await asyncio.gather(entered.wait(), all_waiting(run, 2))
    await run.stop()
    status = await idle(run, 1)
    assert (status.answer, [item.call_id for item in status.pending]) == ("Stopped.", [first.call_id])
    await run.say("Hi")
    await idle(run, 2)
    assert "stopped you" in " ".join(texts(model.requests[-1]))
    await approve(run)
    assert ((await idle(run, 3)).answer, paid) == ("Refunded.", [("ORD7", 80)])


async def test_a_model_step_is_stopped(serve):
    class Slow(ScriptedModel):
        async def complete(self, request):
            reply = await super().complete(request)
            await asyncio.sleep(60 if len(self.requests) == 1 else 0)
            return reply

    agent = Agent(name=unique(), model=Slow("Never.", "Hello."))
    run = await (await serve(agent)).start("Write an essay", keep_open=True)
    await eventually(lambda: agent.model.requests)
    await run.stop()
    await run.say("Hi")
    assert (await idle(run, 2)).answer == "Hello."


async def test_cancelling_ends_the_calls_that_were_set_aside(talk, store):
    run, _ = await talk([refunds()[0]], REFUND, "At nine.")
    await waiting(run)
    await run.say("When do you open?")
    await idle(run, 1)
    await run.cancel()
    result = await run.wait()
    assert (result.status, outcomes(result), await store.read(pending.oldest, 9)) == ("cancelled", ["failed"], [])


@pytest.mark.parametrize("temporal", ["memory"], indirect=True)
async def test_a_call_outlasts_continue_as_new_and_the_shortening_of_a_long_conversation(talk, temporal):
    server = temporal.service_client._server
    server.long_history = 12
    refund, paid = refunds()
    run, model = await talk([refund], REFUND, *["word " * 2000] * 6, withdraw, "All right.", context_tokens=6000)
    await waiting(run)
    for turn in range(1, 7):
        await run.say("Go on")
        await idle(run, turn)
    await run.say("Never mind")
    await idle(run, 7)
    assert "no result yet" not in " ".join(texts(model.requests[-1]))
    assert (sorted(outcomes(await closed(run))), paid, len(server.executions[run.id]) > 3) == (
        ["ok", "rejected"],
        [],
        True,
    )


@pytest.mark.parametrize("temporal", ["memory"], indirect=True)
async def test_a_withdrawal_is_not_cut_in_two_by_continue_as_new(talk, temporal, monkeypatch):
    def as_the_history_fills(user):
        temporal.service_client._server.long_history = 6
        return user_name(user)

    monkeypatch.setattr(withdrawing, "user_name", as_the_history_fills)
    refund, paid = refunds()
    run, _ = await talk([refund], REFUND, withdraw, "All right.")
    await waiting(run)
    await run.say("Never mind")
    await idle(run, 1)
    assert (sorted(outcomes(await closed(run))), paid) == (["ok", "rejected"], [])


@pytest.mark.parametrize("temporal", ["memory"], indirect=True)
async def test_a_completion_that_comes_as_the_history_fills_ends_its_call(serve, temporal):
    @tool(effect="write")
    def wire() -> str | Deferred:
        """Send money."""
        return Deferred("W1")

    client = await serve(scripted([wire], call("wire"), "Sent."))
    await waiting(run := await client.start("Send it", keep_open=True))
    temporal.service_client._server.long_history = 7
    await client.complete("W1", "arrived")
    assert (await idle(run, 1)).answer == "Sent."


@pytest.mark.parametrize("is_taken_back", [False, True])
async def test_a_batch_waits_as_one_call(talk, is_taken_back):
    refund, paid = refunds()
    items = [{"order": f"ORD{number}", "amount": 5} for number in range(15)]
    turns = (withdraw, "All right.", "Stopped.") if is_taken_back else ("At nine.", "Refunded.")
    run, _ = await talk([refund, refund.as_batch()], call("refund_many", items=items), *turns)
    await waiting(run)
    await run.say("Hm")
    await idle(run, 1)
    if not is_taken_back:
        await approve(run)
    assert len((await closed(run)).writes) == len(paid) == (0 if is_taken_back else 15)
