import json

import pytest

from surecall.models import AssistantMessage, UserMessage, load_model
from surecall.models.compatible import OpenAI
from tests.models.conversation import CUT_ARGUMENTS, answered, ask, failure_of
from tests.standins.providers import KEY, Call, Provider, Says, failure, stream

PAYING = Says("Paying.", [Call("pay", {"amount": 5}), Call("clock")], thinking="private thoughts")


@pytest.mark.parametrize(
    ("dialect", "name", "streamed"),
    [("openai", "openai:gpt-5.6", False), ("openai", "openai:gpt-6-sol", True), ("azure", "azure:gpt-6-sol", False)],
)
async def test_a_model_that_refuses_tools_in_chat_gets_the_responses_api(serve, dialect, name, streamed):
    provider, model = await serve(PAYING, "All paid.", dialect=dialect, model=name)
    first = await model.complete(ask(streamed=streamed, tool_choice="required", forced_tool="pay"))
    assert [(call.name, call.arguments) for call in first.message.calls] == [("pay", '{"amount": 5}'), ("clock", "{}")]
    assert (first.cut_off, first.input_tokens, first.cached_tokens, first.output_tokens) == (False, 11, 6, 7)
    request = ask(*answered(first.message), streamed=streamed)
    assert (await model.complete(request)).message.text == "All paid."
    assert request.on_text == (["All p", "aid."] if streamed else None)

    _, forced, last = provider.requests
    assert forced["tool_choice"] == {"type": "function", "name": "pay"}
    assert (last["store"], last["instructions"], last["tools"][0]["strict"]) == (False, "Be careful.", False)
    kinds = [item.get("type") or item.get("phase") for item in last["input"]]
    assert kinds == [None, "reasoning", "commentary", *["function_call"] * 2, *["function_call_output"] * 2]
    assert last["input"][1]["encrypted_content"].endswith("private thoughts")


@pytest.mark.parametrize("name", ["gpt-4o", "gpt-6-sol"])
async def test_openai_itself_gets_the_responses_api_at_once(monkeypatch, name):
    with Provider("Hi") as provider:
        monkeypatch.setattr(OpenAI, "default_url", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        model = load_model(f"openai:{name}")
        assert (await model.complete(ask())).message.text == "Hi"
        await model.close()
    assert ["input" in request for request in provider.requests] == [True]


async def test_reasoning_that_another_model_cannot_read_is_left_out(serve):
    _, model = await serve(PAYING, model="openai:gpt-6-sol")
    history = answered((await model.complete(ask())).message)
    for name, dialect in ("openai:gpt-6-luna", "openai"), ("openai:qwen3", "compatible"):
        provider, fallback = await serve("Paid.", dialect=dialect, model=name)
        assert (await fallback.complete(ask(*history))).message.text == "Paid."
        assert "private thoughts" not in json.dumps(provider.requests[-1])


async def test_replies_that_stop_early_or_fail(serve):
    failed = {"status": "failed", "error": {"code": "server_error", "message": "Try later"}}
    _, model = await serve(
        Says(calls=[Call("pay", CUT_ARGUMENTS)], finish="max_output_tokens"),
        Says(finish="content_filter", thinking="hm"),
        Says(calls=[Call("clock")], dropped_events=1),
        stream({"type": "response.failed", "response": failed}),
        stream({"type": "error", "code": "context_length_exceeded", "message": "Too much"}),
        failure(429, "Wait", headers={"retry-after": "3"}),
        "Fine.",
        model="openai:gpt-6-sol",
    )
    cut, filtered = [await model.complete(ask(streamed=True)) for _ in range(2)]
    assert (cut.cut_off, cut.refused, cut.message.calls[0].arguments, filtered.refused) == (
        True,
        False,
        CUT_ARGUMENTS,
        True,
    )
    errors = [await failure_of(model, ask(streamed=True)) for _ in range(4)]
    assert [(each.kind, each.retry_after) for each in errors] == [
        *[("passing", None)] * 2,
        ("overflow", None),
        ("passing", 3),
    ]
    only_reasoning = AssistantMessage("Hm.", (), filtered.message.extra)
    assert (await model.complete(ask(only_reasoning, UserMessage("Well?")))).message.text == "Fine."
