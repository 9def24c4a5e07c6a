import asyncio

import pytest

from surecall.models.types import AssistantMessage, ModelError, Reply, ToolCall
from surecall.routing import RouteQuery, Router
from surecall.testing import ScriptedModel, call

EVERYTHING = Router(restate=True, choose_groups=True, choose_tools=True)


async def test_no_model_is_called_by_default(offered):
    model = ScriptedModel()
    await offered("明天天气如何", model=model)
    assert model.requests == []


async def test_restating_takes_chinese_to_english_tools(offered):
    model = ScriptedModel(call("answer", intents=["weather forecast", "send an email"]))
    names = await offered("看看天气再告诉小王", router=Router(restate=True), model=model, earlier=["在北京"], limit=2)
    assert set(names) == {"get_weather", "send_email"}
    [request] = model.requests
    assert request.tool_choice == "auto"
    assert "在北京" in request.messages[0].text


async def test_choosing_groups_leaves_out_the_others(offered):
    model = ScriptedModel('Sure:\n```json\n{"groups": ["travel", "invented"]}\n```')
    names = await offered("refund the order by email", router=Router(choose_groups=True), model=model, limit=2)
    assert set(names) == {"refund_flight", "send_email"}


async def test_the_model_sees_and_chooses_only_allowed_tools(cards):
    model = ScriptedModel(call("answer", tools=["send_email", "invented", "refund_flight", "refund_flight", 3]))
    compiled = await Router(choose_tools=True).compile(cards, model)
    allowed = {card.name for card in cards} - {"send_email"}
    first, second = (await compiled.route(RouteQuery("refund the order by email", 2, allowed=allowed))).offers
    assert (first.tool, second.tool) == ("refund_flight", "refund_order")
    assert first.why.startswith("chosen by the model")
    assert "send_email" not in model.requests[0].system


async def test_tokens_add_up_even_for_useless_replies(cards):
    model = ScriptedModel(*[Reply(AssistantMessage("Hm."), input_tokens=100, output_tokens=7, cost=0.25)] * 3)
    routed = await (await EVERYTHING.compile(cards, model)).route(RouteQuery("weather"))
    assert (routed.input_tokens, routed.output_tokens, routed.cost) == (300, 21, 0.75)


@pytest.mark.parametrize(
    "turn",
    [
        "I would use send_email.",
        call("answer", other=["send_email"]),
        call("answer", tools="send_email", groups={"shop": 1}, intents=None),
        ToolCall("", "answer", '{"tools": ["send_email"'),
        ToolCall("", "answer", '["send_email"]'),
        Reply(AssistantMessage("", (call("answer", tools=["send_email"]),)), cut_off=True),
        ModelError("overloaded", "passing"),
    ],
)
async def test_an_unusable_reply_falls_back_on_retrieval(offered, turn):
    model = ScriptedModel(turn, turn, turn)
    assert await offered("weather", router=EVERYTHING, model=model) == await offered("weather")
    model.assert_finished()


async def test_a_silent_or_absent_model_falls_back_on_retrieval(offered, monkeypatch):
    class Silent(ScriptedModel):
        async def complete(self, request):
            await asyncio.Event().wait()

    monkeypatch.setattr("surecall.routing.model_nodes.MODEL_SECONDS", 0.01)
    for model in Silent(), None:
        assert await offered("weather", router=EVERYTHING, model=model, limit=1) == ["get_weather"]
