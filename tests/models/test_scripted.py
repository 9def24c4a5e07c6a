from datetime import date

import pytest

from surecall.models import AssistantMessage, ModelError, Reply, ToolCall
from surecall.testing import ScriptedModel, call
from tests.models.conversation import ask, failure_of


async def test_every_kind_of_turn():
    cut, busy = Reply(AssistantMessage("Half"), cut_off=True), ModelError("busy", "passing", 2)
    model = ScriptedModel(
        call("pay", tool="锤", day=date(2026, 1, 2)),
        [call("clock"), call("clock")],
        cut,
        busy,
        lambda request: f"You said {request.messages[0].text}",
    )
    first, second, third = [await model.complete(ask()) for _ in range(3)]
    assert first.message.calls == (ToolCall("call_1_1", "pay", '{"tool": "锤", "day": "2026-01-02"}'),)
    assert [each.id for each in second.message.calls] == ["call_2_1", "call_2_2"]
    assert third is cut
    assert await failure_of(model) is busy
    request = ask(streamed=True)
    assert (await model.complete(request)).message.text == "".join(request.on_text) == "You said 付款"
    assert len(model.requests) == 5
    model.assert_finished()


async def test_unused_and_surplus_turns_fail():
    model = ScriptedModel("only")
    with pytest.raises(AssertionError, match="unused"):
        model.assert_finished()
    await model.complete(ask())
    error = await failure_of(model)
    assert (error.kind, "surplus" in str(error)) == ("final", True)
    with pytest.raises(AssertionError, match="surplus"):
        model.assert_finished()


@pytest.mark.parametrize(("turn", "words"), [(lambda request: 1 / 0, "ZeroDivisionError"), ({"a": 1}, "a turn is")])
async def test_a_broken_turn_is_not_lost(turn, words):
    model = ScriptedModel(turn)
    assert words in str(await failure_of(model))
    with pytest.raises(AssertionError, match=words):
        model.assert_finished()
