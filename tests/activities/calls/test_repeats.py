"""Which calls count as the same write, and which calls a write holds back."""

import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel

from surecall import Grounded, OutcomeUnknown, tool
from surecall.testing import call
from tests.support import all_waiting, on_both_databases, outcomes, scripted, told, waiting


@pytest.mark.slow
async def test_tools_of_one_name_in_two_child_agents_are_two_writes(serve):
    sent = []

    def child(channel):
        @tool(effect="write")
        def send(text: str) -> None:
            """Send."""
            sent.append(channel)

        return scripted([send], call("send", text="hi"), "sent").as_tool(f"Sends {channel}.", name=channel)

    agent = scripted([child("mail"), child("sms")], call("mail", request="hi"), call("sms", request="hi"), "ok")
    result = await (await (await serve(agent)).start("Say hi")).wait()
    assert (sent, [each.tool for each in result.writes]) == (["mail", "sms"], ["send", "send"])


class Line(BaseModel):
    order_id: Annotated[str, Grounded()]


@pytest.mark.parametrize("in_one_reply", [False, True], ids=["step by step", "in one reply"])
async def test_a_repeat_is_recognised_as_grounding_recognises_the_value(serve, in_one_reply):
    refunded = []

    @tool(effect="write")
    def refund(order_id: Annotated[str, Grounded()], lines: list[Line]) -> None:
        """Refund."""
        refunded.append(order_id)

    calls = [call("refund", order_id=id, lines=[{"order_id": id}]) for id in ("ORD1", "ord1", "#ORD1", "ＯＲＤ１")]
    agent = scripted([refund], *([calls] if in_one_reply else calls), "ok")
    result = await (await (await serve(agent)).start("Refund ORD1")).wait()
    (write,) = result.writes
    assert (refunded, outcomes(result)) == (["ORD1"], ["ok"] * 4)
    assert [each.repeat_of for each in result.calls] == ["", *[write.call_id] * 3]


@pytest.fixture
def notes():
    return []


@pytest.fixture
def pay(notes):
    @tool(effect="write")
    def pay(note: str) -> None:
        """Pay."""
        notes.append(note)
        if len(notes) == 1:
            raise OutcomeUnknown("the line went dead")

    return pay


@on_both_databases
async def test_while_a_write_is_in_doubt_further_calls_of_its_tool_need_a_person(serve, pay, notes):
    agent = scripted([pay], call("pay", note="rent"), call("pay", note="the rent"), "ok", unknown_outcome_timeout=0.2)
    run = await (await serve(agent)).start("Pay")
    item = await waiting(run, "approval")
    assert ('"rent"' in item.detail, notes) == (True, ["rent"])
    await run.decide(item.call_id, "approve", by="li")
    assert (outcomes(await run.wait()), notes) == (["outcome_unknown", "ok"], ["rent", "the rent"])


@pytest.mark.slow
async def test_a_doubt_holds_back_the_same_tool_in_a_child_agent(serve, pay, notes):
    clerk = scripted([pay], call("pay", note="the rent"), "no").as_tool("Pays.", name="clerk")
    turns = call("pay", note="rent"), call("clerk", request="Pay"), "ok"
    run = await (await serve(scripted([pay, clerk], *turns, unknown_outcome_timeout=0.2))).start("Pay")
    await run.decide((await waiting(run, "approval")).call_id, "reject", by="li")
    assert ([each.outcome for each in (await run.wait()).failed_writes], notes) == (
        ["outcome_unknown", "rejected"],
        ["rent"],
    )


async def test_a_doubt_that_was_settled_holds_back_nothing(serve, pay, notes):
    run = await (await serve(scripted([pay], call("pay", note="rent"), call("pay", note="gas"), "ok"))).start("Pay")
    await run.decide((await waiting(run)).call_id, "happened", by="li")
    assert (len((await run.wait()).writes), notes) == (2, ["rent", "gas"])


@pytest.mark.parametrize("effect", ["write", "dangerous"])
async def test_the_writes_of_a_tool_with_a_validate_hook_go_one_at_a_time(serve, effect):
    paid = []

    @tool(effect=effect, validate=lambda: None if sum(paid) < 1000 else "The balance is too low.")
    async def pay(to: int) -> None:
        """Pay 100."""
        await asyncio.sleep(0.02)
        paid.append(100)

    run = await (await serve(scripted([pay], [call("pay", to=n) for n in range(12)], "ok"))).start("Pay")
    if effect == "dangerous":
        items = await all_waiting(run, 12)
        await asyncio.gather(*(run.decide(item.call_id, "approve", by="li", wait=0) for item in items))
    assert (sorted(outcomes(await run.wait())), sum(paid)) == (["invalid_arguments"] * 2 + ["ok"] * 10, 1000)


async def test_a_validate_hook_refuses_with_a_text_or_any_false_value_but_none(serve):
    verdicts = ["Too much.", "", 0, [], False, (False, "Too much."), ValueError("Too much."), None, True]

    @tool(effect="write", validate=lambda n: verdicts[n])
    def pay(n: int) -> None:
        """Pay."""

    agent = scripted([pay], [call("pay", n=n) for n in range(len(verdicts))], "ok")
    assert outcomes(await (await (await serve(agent)).start("Pay")).wait()) == ["invalid_arguments"] * 7 + ["ok"] * 2
    assert [n for n, text in enumerate(told(agent.model)) if "Too much." in text] == [0, 5, 6]
