"""AG-UI, through the protocol's own client."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import pytest

from surecall import Agent, Approval, Key, Limit, tool
from surecall.models import ModelError
from surecall.store import pending
from surecall.testing import ScriptedModel, approve, call, reject
from surecall.tools import ask_user
from tests.conversations.shop import FINANCE, REFUND, refunds, texts, withdraw
from tests.node import installed
from tests.support import idle, on_both_databases, unique, waiting
from tests.web.streams import WORDS, slow_speaker

pytestmark = pytest.mark.slow
PAY = call("pay", amount=500)
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
async def node():
    script = installed(Path(__file__).with_name("node")) / "front_ends.mjs"
    process = await asyncio.create_subprocess_exec("node", script, stdin=-1, stdout=-1, limit=2**24)
    replies = {}

    async def read():
        async for line in process.stdout:
            reply = json.loads(line)
            if not (future := replies.pop(reply["order"])).cancelled():
                future.set_result(reply)

    def send(**order):
        replies[id := unique()] = asyncio.get_running_loop().create_future()
        process.stdin.write(json.dumps({"order": id, **order}).encode() + b"\n")
        return replies[id]

    reading = asyncio.create_task(read())
    yield send
    process.kill()
    await process.wait()
    await reading


class FrontEnd:
    def __init__(self, node, shop, user="ann", thread="t1"):
        self._node, self.shop = node, shop
        self._own = {"name": unique(), "url": shop.ag_ui, "headers": {"user": user}, "threadId": thread}
        self.messages, self.state, self.interrupts = [], {"theme": "dark"}, []

    async def send(self, break_off_at=None, fails=False, **parameters):
        """Returns the last event, or with `fails` the client's error."""
        got = await self._node(
            **self._own, messages=self.messages, state=self.state, parameters=parameters, breakOffAt=break_off_at
        )
        self.messages, self.state, self.events = got["messages"], got["state"], got["events"]
        if fails or break_off_at:
            return got["error"]
        assert got["error"] is None
        self.interrupts = self.events[-1].get("outcome", {}).get("interrupts", [])
        return self.events[-1]

    async def say(self, text, **options):
        """Returns what the assistant has said since."""
        self.messages.append({"id": unique(), "role": "user", "content": text})
        await self.send(
            resume=[{"interruptId": each["id"], "status": "cancelled"} for each in self.interrupts], **options
        )
        return self.said

    async def reply(self, *payloads, **options):
        """None cancels an interrupt."""
        answers = [{"status": "resolved", "payload": each} if each else {"status": "cancelled"} for each in payloads]
        entries = [{"interruptId": each["id"], **answer} for each, answer in zip(self.interrupts, answers, strict=True)]
        return await self.send(resume=entries, **options)

    async def regenerate(self):
        del self.messages[self._after_user :]
        await self.send()
        return self.said

    async def news(self):
        had = len(self.said)
        await self.send()
        return self.said[had:]

    @property
    def _after_user(self):
        return max((place + 1 for place, each in enumerate(self.messages) if each["role"] == "user"), default=0)

    @property
    def said(self):
        rest = self.messages[self._after_user :]
        return [
            each["content"].split("\n\n")[0] for each in rest if each["role"] == "assistant" and each.get("content")
        ]

    @property
    def outcomes(self):
        return [json.loads(each["content"])["outcome"] for each in self.messages if each["role"] == "tool"]

    @property
    def run(self):
        return self.shop.client.run(self.state["surecall"]["run"])


@pytest.fixture
def front_end(service, node):
    async def start(*agent, **options):
        return FrontEnd(node, await service(*agent, **options))

    return start


def payments(effect="dangerous", **options):
    paid = []

    @tool(effect=effect, **options)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "secret receipt"

    return pay, paid


@on_both_databases
async def test_a_refund_waits_for_finance_and_then_for_the_bank(front_end, store):
    refund, paid = refunds(later=True, lock="order", key=Key("order", "amount"), preview=lambda: "risk")
    more = call("refund", order="ORD7", amount=5)
    ann = await front_end([refund], REFUND, "At nine.", "On its way.", more, "That too.", "It has arrived.", "Unsure.")
    assert await ann.say("Refund ORD7") == ["Your request has been passed on for approval."]
    assert (await ann.say("When do you open?"), ann.outcomes) == (["At nine."], ["waiting"])
    assert (await store.read(pending.oldest, 9))[0].said_since == ["When do you open?"]

    news, _ = await asyncio.gather(ann.news(), approve(ann.run, by="approver-li"))
    assert (news, ann.outcomes, ann.state["pending"]) == (["On its way."], ["accepted"], [])
    await ann.say("And five more")
    await approve(ann.run)
    assert (await ann.news(), paid) == (["That too."], [("ORD7", 80), ("ORD7", 5)])

    await ann.shop.client.complete("re_1", "secret receipt")
    assert (await ann.news(), ann.outcomes) == (["It has arrived."], ["ok", "accepted"])
    await ann.shop.client.complete("re_1", error="Returned.", wait=30)
    await idle(ann.run, 5)
    assert (await ann.news(), ann.outcomes) == (["Unsure."], ["outcome_unknown", "accepted"])
    everything = json.dumps([ann.messages, ann.state])
    assert [word for word in ("approver-li", "finance", "risk", "receipt", "Submitted") if word in everything] == []


async def test_a_refund_is_taken_back(front_end, store):
    refund, paid = refunds()
    ann = await front_end([refund], REFUND, withdraw, "All right.")
    await ann.say("Refund ORD7")
    item = await waiting(ann.run)
    assert ann.state["surecall"]["hasMore"]
    assert (await ann.say("Never mind"), ann.outcomes) == (["All right."], ["not_done"])
    assert (await ann.run.decide(item.call_id, "approve", **FINANCE)).cause.code == "was_withdrawn"
    assert (await store.read(pending.oldest, 9), paid, ann.state["surecall"]["hasMore"]) == ([], [], False)


@pytest.mark.parametrize("delegated", [False, True], ids=["own", "of a child agent"])
async def test_an_edit_is_what_is_paid(front_end, delegated):
    pay, paid = payments(limits=[Limit("house limit", most=900, sum="amount")])
    clerk = Agent(name=unique(), tools=[pay], model=ScriptedModel(PAY, "Done."))
    tools, first = ([clerk.as_tool("Pays.", name="clerk")], call("clerk", request="Go")) if delegated else ([pay], PAY)
    ann = await front_end(tools, first, "Paid.")
    await ann.say("Pay")
    assert [each["arguments"] for each in ann.state["pending"]] == [{"amount": 500}]
    not_understood = [{"editedArguments": {"amount": 50}}, {"amount": 50}, {"approved": "no"}, {"editedArgs": "50"}]
    not_possible = [
        {"editedArgs": each} for each in ({}, {"amount": "few"}, {"amount": 50, "to": "x"}, {"amount": 5000})
    ]
    for each in not_understood + not_possible:
        error = await ann.reply({"approved": True, **each}, fails=True)
        assert ("422" in error, "house" in error, paid) == (True, False, []), each
    await ann.reply({"approved": True, "editedArgs": {"amount": 50}})
    assert (paid, ann.said, ann.outcomes) == ([50], ["Paid."], ["ok"])
    assert (ann.state["pending"], ann.state["theme"]) == ([], "dark")
    shown = [call["function"]["arguments"] for each in ann.messages for call in each.get("toolCalls", ())]
    assert list(map(json.loads, shown)) == [{"amount": 50}]


async def test_an_interrupts_id_finds_its_run_for_its_own_user_only(front_end, node):
    pay, paid = payments()
    ann = await front_end([pay], PAY, "Paid.")
    await ann.say("Pay")
    bob, bare = FrontEnd(node, ann.shop, "bob"), FrontEnd(node, ann.shop, thread="another")
    bob.interrupts = bare.interrupts = ann.interrupts
    assert ("404" in await bob.reply({"approved": True}, fails=True), paid) == (True, [])
    await bare.reply({"approved": True})
    await ann.reply({"approved": True})
    assert (bare.said, ann.said, paid) == (["Paid."], ["Paid."], [500])


async def test_a_second_answer_to_an_interrupt_is_not_taken_for_the_first(front_end, node):
    pay, paid = payments()
    ann = await front_end([pay], PAY, "Paid.")
    await ann.say("Pay")
    other_tab = FrontEnd(node, ann.shop)
    other_tab.interrupts, other_tab.messages = ann.interrupts, ann.messages
    await ann.reply({"approved": True})
    await other_tab.reply({"approved": False})
    assert (other_tab.outcomes, other_tab.said, paid) == (["ok"], ["Paid."], [500])


async def test_parallel_calls_are_answered_together(front_end):
    pay, paid = payments()
    ann = await front_end([pay, ask_user], [PAY, call("pay", amount=7), call("ask_user", question="Why?")], "So.")
    await ann.say("Pay")
    replies = {500: {"approved": False, "reason": "Too much"}, 7: {"approved": True}, None: {"answer": "Because"}}
    assert len(ann.interrupts) == 3
    await ann.reply(*(replies[(each["metadata"]["arguments"] or {}).get("amount")] for each in ann.interrupts))
    assert (paid, sorted(ann.outcomes), ann.said) == ([7], ["ok", "ok", "rejected"], ["So."])
    assert all(word in " ".join(texts(ann.shop.model.requests[-1])) for word in ("Too much", "Because"))


@pytest.mark.parametrize("moves_on", [False, True], ids=["alone", "with a new message"])
@pytest.mark.parametrize("first", [PAY, call("ask_user", question="Which?")], ids=["confirmation", "question"])
async def test_an_interrupt_is_cancelled_and_the_conversation_goes_on(front_end, store, first, moves_on):
    pay, paid = payments()
    ann = await front_end([pay, ask_user], first, *[lambda request: f"To: {texts(request)[-1][:9]}"] * 3)
    await ann.say("Pay")
    if not moves_on:
        await ann.reply(None)
    assert (await ann.say("Hello"))[-1] == "To: Hello"
    assert (paid, await store.read(pending.oldest, 9), ann.state["pending"], ann.interrupts) == ([], [], [], [])
    assert len(ann.outcomes) == 1


async def test_a_call_that_needs_the_user_and_finance_is_confirmed_and_then_passed_on(front_end):
    pay, paid = payments(limits=[Limit("paid", most=100, sum="amount", beyond=Approval(["finance"]))])
    ann = await front_end([pay], PAY, "Finance says no.")
    await ann.say("Pay")
    await ann.reply({"approved": True})
    assert (ann.said, ann.outcomes) == (["Your request has been passed on for approval."], ["waiting"])
    await reject(ann.run)
    assert (await ann.news(), ann.outcomes, paid) == (["Finance says no."], ["not_done"], [])


@pytest.mark.parametrize("again", [[], [PAY]], ids=["answers", "proposes the write again"])
async def test_regenerate_asks_the_model_again_and_repeats_no_write(front_end, again):
    pay, paid = payments("write")
    ann = await front_end([pay], PAY, "Paid.", *again, "It is paid.", "Paid it is.", "Bye.")
    assert await ann.say("Pay") == ["Paid."]
    assert (await ann.regenerate(), ann.outcomes) == (["It is paid."], ["ok"])
    assert await ann.regenerate() == ["Paid it is."]
    assert (await ann.say("Thanks"), paid) == (["Bye."], [500])
    assert [text for text in texts(ann.shop.model.requests[-1]) if "aid" in text][-1:] == ["Paid it is."]
    assert "Paid." not in texts(ann.shop.model.requests[-1])


@pytest.mark.parametrize("since", ["the run has ended", "a later message"])
async def test_an_older_answer_is_regenerated_and_repeats_no_write(front_end, since):
    pay, paid = payments("write", repeatable=True)
    later = ["Bye."] * (since == "a later message")
    ann = await front_end([pay], PAY, "Paid.", *later, PAY, "It is paid.", PAY, "Paid it is.", PAY, "Paid again.")
    await ann.say("Pay")
    if later:
        await ann.say("Thanks")
        del ann.messages[1:]
    else:
        await ann.run.close()
        await ann.run.wait()
    assert (await ann.regenerate(), await ann.regenerate(), paid) == (["It is paid."], ["Paid it is."], [500])
    assert (await ann.say("Once more"), paid) == (["Paid again."], [500, 500])


async def test_retry_after_an_error_goes_on_where_the_run_stopped(front_end):
    pay, paid = payments("write", repeatable=True)
    broken = ModelError("The key sk-1 is wrong", "permanent")
    ann = await front_end([pay], PAY, broken, broken, "Paid.", "Bye.")
    await ann.say("Pay")
    assert (ann.events[-1]["type"], "sk-1" in json.dumps(ann.events)) == ("RUN_ERROR", False)
    assert ((await ann.send())["type"], len(ann.shop.model.requests)) == ("RUN_ERROR", 3)
    assert (await ann.regenerate(), await ann.say("Thanks"), paid) == (["Paid."], ["Bye."], [500])


async def test_a_new_message_after_an_error_is_answered(front_end):
    ann = await front_end([], "Hello.", ModelError("Down", "permanent"), "Back.")
    await ann.say("Hi")
    await ann.say("When?")
    assert await ann.say("Anyone?") == ["Back."]
    assert texts(ann.shop.model.requests[-1]) == ["Hi", "Hello.", "When?", "Anyone?"]


async def test_a_message_that_is_edited_replaces_the_request_that_waits(front_end, store):
    refund, _ = refunds()
    ann = await front_end([refund], REFUND, call("refund", order="ORD8", amount=80))
    await ann.say("Refund ORD7")
    ann.messages = [ann.messages[0] | {"content": "Refund ORD8"}]
    await ann.send()
    assert [each.arguments["order"] for each in await store.read(pending.oldest, 9)] == ["ORD8"]
    assert texts(ann.shop.model.requests[-1]) == ["Refund ORD8"]


@pytest.mark.parametrize("run_id", ["r1", "r2"], ids=["the same run id", "a new one"])
async def test_a_front_end_reconnects_in_the_middle_of_an_answer(front_end, monkeypatch, run_id):
    with slow_speaker(monkeypatch) as (agent, go_on):
        ann = await front_end(agent)
        assert await ann.say("Count", break_off_at="TEXT_MESSAGE_CONTENT", runId="r1") == WORDS[:1]
        go_on(20)
        await ann.send(runId=run_id)
        assert ann.said == ["".join(WORDS)]


async def test_the_same_request_again_repeats_nothing_and_brings_the_interrupt_back(front_end, node):
    pay, paid = payments()
    ann = await front_end([pay], PAY, "Paid.")
    await ann.say("Pay", runId="r1")
    for run_id in ("r1", "r2"):
        reloaded = FrontEnd(node, ann.shop)
        reloaded.messages = ann.messages[:1]
        await reloaded.send(runId=run_id)
        assert reloaded.interrupts == ann.interrupts
    await ann.reply({"approved": True})
    ann.messages = ann.messages[:1]
    await ann.send(runId="r1")
    assert (ann.said, paid) == (["Paid."], [500])
    ann.shop.model.assert_finished()


async def test_a_turn_is_stopped(front_end, monkeypatch):
    with slow_speaker(monkeypatch) as (agent, _):
        ann = await front_end(agent)
        await ann.say("Count", break_off_at="TEXT_MESSAGE_CONTENT")
        (await ann.shop.http.post(f"/runs/{ann.state['surecall']['run']}/stop", json={})).raise_for_status()
        await ann.send()
        assert (ann.said, (await ann.run.status()).state) == (["Stopped."], "idle")


@pytest.mark.parametrize("temporal", ["memory"], indirect=True)
async def test_a_thread_of_a_tenant_outlasts_continue_as_new(front_end, node, temporal):
    temporal.service_client._server.long_history = 12
    pay, paid = payments()
    shop = (await front_end([pay], PAY, "已付款。", "付好了。", "不客气。")).shop
    ann, namesake = FrontEnd(node, shop, "ann of acme"), FrontEnd(node, shop)
    await ann.say("请付款")
    namesake.interrupts = ann.interrupts
    assert ("404" in await namesake.reply({"approved": True}, fails=True), ann.interrupts[0]["message"]) == (
        True,
        "确认执行 pay 吗？",
    )
    await ann.reply({"approved": True})
    assert (ann.said, await ann.regenerate(), await ann.say("谢谢"), paid) == (
        ["已付款。"],
        ["付好了。"],
        ["不客气。"],
        [500],
    )
    described = await temporal.get_workflow_handle(ann.state["surecall"]["run"]).describe()
    assert described.run_id != described.raw_info.first_run_id


async def test_a_message_that_is_sent_twice_at_once_counts_once(front_end, node):
    pay, paid = payments("write", repeatable=True)
    ann = await front_end([pay], PAY, "Paid.", PAY, "Paid again.")
    twin = FrontEnd(node, ann.shop)
    for number, answer in enumerate(["Paid.", "Paid again."], 1):
        ann.messages = twin.messages = [*ann.messages, {"id": f"m{number}", "role": "user", "content": "Pay"}]
        await asyncio.gather(ann.send(runId=f"r{number}"), twin.send(runId=f"r{number}"))
        assert (ann.said, twin.said, len(paid)) == ([answer], [answer], number)


async def test_a_thread_goes_on_after_its_run_has_ended_and_takes_a_picture(front_end):
    ann = await front_end([], "Hello.", "A dot.")
    await ann.say("Hi")
    await ann.run.close()
    await ann.run.wait()
    picture = {"type": "image", "source": {"type": "data", "mimeType": "image/png", "value": PNG}}
    assert await ann.say([{"type": "text", "text": "What is it?"}, picture]) == ["A dot."]
    request = ann.shop.model.requests[-1]
    assert (texts(request), len(request.messages[-1].attachments)) == (["Hi", "Hello.", "What is it?"], 1)


async def test_text_that_is_not_the_answer_is_taken_back(front_end):
    class Breaks(ScriptedModel):
        async def complete(self, request):
            if not self.requests:
                await request.on_text("Half a")
                await asyncio.sleep(1)
            return await super().complete(request)

    ann = await front_end(Agent(name=unique(), model=Breaks(ModelError("Cut off", "transient"), "Whole.")))
    assert await ann.say("Hi") == ["Whole."]
    assert "Half a" in [each.get("delta") for each in ann.events]


async def test_a_new_message_follows_an_answer_that_was_broken_off(front_end):
    gate = asyncio.Event()

    class Pauses(ScriptedModel):
        async def complete(self, request):
            if not self.requests:
                await request.on_text("Half ")
                await gate.wait()
                request = replace(request, on_text=None)
            return await super().complete(request)

    ann = await front_end(Agent(name=unique(), model=Pauses("Half and whole.", "Bye.")))
    await ann.say("Hi", break_off_at="TEXT_MESSAGE_CONTENT")
    asyncio.get_running_loop().call_later(0.5, gate.set)
    await ann.say("Thanks")
    assert [each["content"] for each in ann.messages] == ["Hi", "Half and whole.", "Thanks", "Bye."]
