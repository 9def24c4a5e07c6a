"""An answer cannot hide a write that did not happen, and `check_answer` sees it before anyone else."""

from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr

from surecall import DeclarationError, Grounded, Key, RunFailed, ToolError, tool
from surecall.models import AssistantMessage, Reply
from surecall.store import pending
from surecall.testing import call, reject
from tests.support import idle, on_both_databases, scripted, waiting

CLAIM = "I have refunded you."
ONE = "[System note: 1 action did not happen (refund).]"


@tool(effect="write")
def refund(order: Annotated[str, Grounded()], amount: int = 5, note: str = "") -> str:
    """Refund an order."""
    if order == "LOST":
        raise KeyError("id")
    if order.startswith("BAD") or amount > 100:
        raise ToolError("The bank refused it.")
    return "refunded"


@tool(effect="write", key=Key("invoice"))
def pay(invoice: int, method: str) -> str:
    """Pay an invoice."""
    if method == "card":
        raise ToolError("Declined.")
    return "paid"


@tool(effect="read")
def look(order: str) -> str:
    """Look at an order."""
    raise ToolError("There is none.")


def r(order, amount=5, **more):
    return call("refund", order=order, amount=amount, **more)


LONG = "The customer says that the parcel never came. "
LINES = {
    "nothing failed": ([r("A1")], ""),
    "a read failed": ([call("look", order="A1")], ""),
    "a repeat": ([r("A1"), r("A1")], ""),
    "failed": ([r("BAD1")], ONE),
    "tried three times": ([r("BAD1"), r("BAD1"), r("BAD1", 6)], ONE),
    "two orders": ([[r("BAD1"), r("BAD2")]], "[System note: 2 actions did not happen (refund).]"),
    "another order succeeded": ([r("BAD1"), r("A1")], ONE),
    "a smaller amount": ([r("A1", 500), r("A1", 50)], ""),
    "both amounts in one reply": ([[r("A1", 500), r("A1", 50)]], ONE),
    "other words": ([r("A1", 500, note=LONG), r("A1", 50, note=LONG * 2)], ""),
    "malformed, then mended": ([r("A1", "many"), call("refund", ordr="A1"), r("A1")], ""),
    "malformed, then another order": ([r("A1", "many"), r("A2")], ONE),
    "invented, then mended": ([r("A9"), r("A1")], ""),
    "two invented, one mended": ([[r("A8"), r("A9")], r("A1")], ONE),
    "invented, then a repeat": ([r("A1"), r("A9"), r("A1")], ONE),
    "the same key": ([call("pay", invoice=1, method="card"), call("pay", invoice=1, method="cash")], ""),
    "another key": (
        [call("pay", invoice=1, method="card"), call("pay", invoice=2, method="cash")],
        "[System note: 1 action did not happen (pay).]",
    ),
    "a duplicate": (
        [call("pay", invoice=1, method="cash"), call("pay", invoice=1, method="cheque")],
        "[System note: 1 action did not happen a second time (pay).]",
    ),
    "in doubt": (
        [r("BAD1"), r("LOST"), r("LOST")],
        "[System note: 1 action did not happen (refund); it is not known whether 1 action happened (refund).]",
    ),
}


@pytest.mark.parametrize(("replies", "line"), LINES.values(), ids=LINES)
async def test_the_closing_line(serve, replies, line):
    client = await serve(scripted([refund, pay, look], *replies, CLAIM))
    result = await (await client.start("Refund A1, A2, BAD1, BAD2 and LOST")).wait()
    assert result.answer == f"{CLAIM}\n\n{line}".strip()
    assert all(each.made_good for each in result.failed_writes) == (not line)


async def streamed(run, database_url):
    events = [event async for event in run.follow(database_url=database_url)]
    return "".join(event.data["text"] for event in events if event.kind == "text"), events


@on_both_databases
async def test_the_line_is_streamed_in_the_users_language_and_belongs_to_its_turn(worker, database_url):
    @tool(effect="dangerous")
    def close_account(password: str) -> str:
        """Close the account."""
        return "closed"

    agent = scripted([close_account], "好的。", call("close_account", password="p"), "Closed.", "不客气。")
    async with worker(agent) as client:
        run = await client.start("请帮我注销账号", keep_open=True, stream=True, user="ann")
        await idle(run, 1)
        await run.say("ok")
        await waiting(run)
    async with worker(agent):  # which knows the turn only from the store
        await reject(run, reason="a private reason")
        answer = (await idle(run, 2)).answer
        await run.say("谢谢")
        await run.close()
        assert (await run.wait()).answer == "不客气。"
    assert answer == "Closed.\n\n【系统提示：1 项操作未完成（close_account）。】"
    assert (await streamed(run, database_url))[0] == f"好的。{answer}不客气。"
    assert "系统提示" not in str(agent.model.requests[-1].messages)


async def test_a_write_that_was_settled_before_the_answer_is_not_in_the_line(serve, store):
    @tool(effect="dangerous")
    def other() -> str:
        """Do something else."""
        return "done"

    client = await serve(scripted([refund, other], r("LOST"), call("other"), CLAIM))
    run = await client.start("Refund LOST", user="ann")
    item = await waiting(run, "approval")
    lost = next(each for each in await store.read(pending.oldest, 9) if each.tool == "refund")
    assert (await run.decide(lost.call_id, "happened", by="ann")).accepted
    await run.decide(item.call_id, "approve", by="ann")
    assert (await run.wait()).answer == CLAIM


@pytest.mark.parametrize(("afterwards", "line"), [([], ONE), ([r("A1", 50)], "")], ids=["left", "made good"])
async def test_a_grandchilds_write_is_in_the_top_agents_line_once(serve, afterwards, line):
    clerk = scripted([refund], r("A1", 500), CLAIM)
    desk = scripted([clerk.as_tool("Refunds.", name="clerk")], call("clerk", request="Refund A1"), CLAIM)
    top = scripted([desk.as_tool("Helps.", name="desk"), refund], call("desk", request="A1"), *afterwards, CLAIM)
    result = await (await (await serve(top)).start("Refund A1")).wait()
    assert result.answer == f"{CLAIM}\n\n{line}".strip()
    assert [each.made_good for each in result.failed_writes] == [not line]


class Receipt(BaseModel):
    text: str


async def test_the_line_follows_a_typed_answer_and_one_that_is_cut(serve):
    typed = await serve(scripted([refund], r("BAD1"), call("final_answer", text="ok"), output=Receipt))
    result = await (await typed.start("BAD1")).wait()
    assert result.output == {"text": "ok"} and result.answer.endswith(ONE)
    long = await serve(scripted([refund], r("BAD1"), "word " * 30_000))
    assert (await (await long.start("BAD1")).wait()).answer.endswith(f"the whole answer]\n\n{ONE}")


async def test_check_answer_has_the_model_try_again_and_only_what_it_returns_leaves(serve, database_url):
    seen = []

    async def check(ctx, answer, calls):
        seen.append((ctx.user, [(each.tool, each.arguments["order"], each.outcome, each.is_write) for each in calls]))
        if "refunded" in answer:
            raise ValueError("Say that the refund failed.")
        return answer.upper()

    aside = Reply(AssistantMessage("It is as good as refunded.", (r("BAD1"),)))
    agent = scripted([refund], aside, CLAIM, CLAIM, "Sorry.", "Bye.", check_answer=check)
    run = await (await serve(agent)).start("Refund BAD1", user="ann", stream=True, keep_open=True)
    await idle(run, 1)
    await run.say("Bye")
    await run.close()
    await run.wait()
    text, events = await streamed(run, database_url)
    assert text == f"SORRY.\n\n{ONE}BYE." and "refunded" not in str(events)
    assert seen == [("ann", [("refund", "BAD1", "failed", True)])] * 3 + [("ann", [])]
    assert "Say that the refund failed" in agent.model.requests[2].messages[-1].text
    assert agent.model.requests[-1].messages[-2].text == "SORRY."


def refuse(ctx, answer, calls):
    raise ValueError("No.")


@pytest.mark.parametrize(
    ("hook", "cause", "answers"),
    [
        (refuse, "refused 3 answers", 3),
        (lambda ctx, answer, calls: None, "returned NoneType", 1),
        (lambda ctx, answer, calls: " ", "an empty text", 1),
        (lambda ctx, answer, calls: calls[9], "IndexError", 1),
    ],
)
async def test_an_answer_that_check_answer_does_not_pass_never_leaves(serve, database_url, hook, cause, answers):
    turns = [CLAIM, call("look", order="A1"), CLAIM, call("look", order="A2"), CLAIM, CLAIM]
    agent = scripted([look], *turns, check_answer=hook)
    run = await (await serve(agent)).start("Hi", stream=True)
    with pytest.raises(RunFailed, match=cause):
        await run.wait()
    assert len(agent.model.requests) == 2 * answers - 1
    assert CLAIM not in str(await streamed(run, database_url))


async def test_check_answer_sees_no_secret_and_its_change_reaches_the_typed_output(serve):
    @tool(effect="write")
    def sign_in(pin: SecretStr) -> str:
        """Sign in."""
        return "in"

    seen = []

    def check(ctx, answer, calls):
        seen.append(f"{answer} {calls[0].arguments}")
        return answer.replace("Ann", "A.")

    turns = [call("sign_in", pin="hunter22"), call("final_answer", text="Ann, hunter22")]
    client = await serve(scripted([sign_in], *turns, check_answer=check, output=Receipt))
    assert (await (await client.start("Hi")).wait()).output["text"].startswith("A., ")
    assert "hunter22" not in seen[0]


def test_check_answer_takes_three_arguments():
    with pytest.raises(DeclarationError, match="check_answer: give a function of"):
        scripted([], check_answer=lambda answer: answer)
