import pytest

from surecall import Agent, Limit, SurecallError, tool
from surecall.models import ModelError
from surecall.testing import ScriptedModel, approve, call
from surecall.tools import ask_user
from tests.conversations.shop import REFUND, refunds
from tests.support import scripted, unique


@pytest.mark.parametrize("delegated", [False, True], ids=["own", "of a child agent"])
async def test_the_user_follows_a_refund_and_sees_nothing_internal(serve, delegated):
    refund, _ = refunds(later=True, limits=[Limit("house limit", most=9000, sum="amount")], preview=lambda: "risk: low")
    clerk = Agent(name=unique(), tools=[refund], model=ScriptedModel(REFUND, "Sent."))
    tools, first = (
        ([clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="Go")) if delegated else ([refund], REFUND)
    )
    client = await serve(scripted(tools, first, "On its way.", "It has arrived."))
    run, seen = await client.start("Refund ORD7", user="ann", keep_open=True, stream=True), []
    async for update in run.updates():
        seen.append(update)
        if update.state == "waiting":
            await approve(run, by="approver-li")
        elif update.kind == "answer":
            await (client.complete("re_1", "secret receipt") if update.turn == 1 else run.close())
    states = [each.state for each in seen if each.kind == "write" and each.state != "approved"]
    assert (states, seen[0].text) == (["waiting", "accepted", "done"], "Your request has been passed on for approval.")
    for turn, answer in enumerate(["On its way.", "It has arrived."], 1):
        assert "".join(each.text for each in seen if (each.kind, each.turn) == ("text", turn)) == answer
    everything = "".join(each.model_dump_json() for each in seen)
    assert [
        word for word in ("approver-li", "finance", "house", "risk", "receipt", "Submitted") if word in everything
    ] == []
    assert [each.text for each in [each async for each in run.updates(after_turn=1)] if each.kind == "answer"] == [
        "It has arrived."
    ]


async def test_the_user_is_asked_their_own_questions_and_confirmations_in_their_language(serve):
    @tool(effect="dangerous")
    def delete(name: str) -> str:
        """Delete."""
        return "gone"

    client = await serve(
        scripted([ask_user, delete], call("ask_user", question="哪个？"), call("delete", name="a"), "好了。")
    )
    run, kinds = await client.start("删除文件", user="ann"), []
    async for update in run.updates():
        kinds.append((update.kind, update.text))
        if update.kind == "question":
            await run.say("a", call_id=update.call_id)
        elif update.kind == "confirmation":
            assert update.arguments == {"name": "a"}
            await run.decide(update.call_id, "approve", by="ann", digest=update.digest)
    assert [each for each in kinds if each[1] != "您的请求已获批准。"] == [
        ("question", "哪个？"),
        ("confirmation", "确认执行 delete 吗？"),
        ("write", "您的请求已完成。"),
        ("text", "好了。"),
        ("answer", "好了。"),
        ("end", ""),
    ]


async def test_a_failure_is_told_without_its_cause_and_another_tenant_sees_nothing(serve):
    client = await serve(scripted([], ModelError("The key sk-1 is wrong", "permanent")))
    run = await client.start("Hello", tenant="acme")
    assert [(each.kind, each.text) async for each in run.updates()] == [
        ("end", "This conversation has ended before it was finished.")
    ]
    with pytest.raises(SurecallError, match="does not exist"):
        await anext(client.run(run.id, tenant="other").updates())
