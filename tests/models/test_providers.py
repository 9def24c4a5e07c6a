import json
from dataclasses import replace

import pytest

from surecall.models import AssistantMessage, ToolCall, ToolMessage, UserMessage
from tests.models.conversation import CUT_ARGUMENTS, PAY, answered, ask, failure_of
from tests.standins.provider_rules import signature, unmarked
from tests.standins.providers import MODELS, Call, Raw, Says, failure, stream

every_dialect = pytest.mark.parametrize("dialect", MODELS)
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def thoughtful(dialect):
    calls = [Call("pay", {"amount": 5, "to": "张三"}), Call("clock")]
    return Says(
        "One moment.", calls, thinking=None if dialect in ("openai", "azure", "mistral") else "private thoughts"
    )


@every_dialect
@both_ways
async def test_a_tool_loop_is_accepted(serve, dialect, streamed):
    provider, model = await serve(thoughtful(dialect), "已付款 5 元", dialect=dialect)
    first = await model.complete(ask(streamed=streamed))
    assert first.message.text == "One moment."
    assert [(call.name, json.loads(call.arguments)) for call in first.message.calls] == [
        ("pay", {"amount": 5, "to": "张三"}),
        ("clock", {}),
    ]
    assert (first.cut_off, first.input_tokens, first.output_tokens) == (False, 11, 7)

    request = ask(*answered(first.message), streamed=streamed)
    assert (await model.complete(request)).message.text == "已付款 5 元"
    assert request.on_text == (["已付款 5", " 元"] if streamed else None)
    assert ("stream" in provider.requests[1]) == streamed
    sent_back = json.dumps(provider.requests[1])
    assert (first.message.calls[0].id in sent_back) == (dialect != "mistral")
    assert ("signed:pay" if dialect == "gemini" else thoughtful(dialect).thinking or "") in sent_back
    assert (first.cached_tokens, provider.refusals) == (6, [])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("anthropic", "deepseek"),
        ("deepseek", "gemini"),
        ("gemini", "anthropic"),
        ("ollama", "openai"),
        ("anthropic", "kimi"),
        ("qwen", "mistral"),
    ],
)
async def test_what_one_provider_needs_back_never_reaches_another(serve, first, second):
    _, model = await serve(thoughtful(first), dialect=first)
    history = answered((await model.complete(ask())).message)
    provider, fallback = await serve("Paid.", dialect=second)
    assert (await fallback.complete(ask(*history, UserMessage("Well?")))).message.text == "Paid."
    sent = json.dumps(provider.requests)
    assert "private thoughts" not in sent
    assert "signed:" not in sent


@every_dialect
async def test_foreign_and_repeated_ids_and_empty_messages_are_made_acceptable(serve, dialect):
    history = []
    for ids in ["dup", "call_3"], ["dup", "functions.pay:0"], ["x" * 90, "call_4"]:
        calls = tuple(ToolCall(call_id, "pay", "{}") for call_id in ids)
        history += answered(AssistantMessage(" ", calls))
    history += [AssistantMessage(""), UserMessage(""), AssistantMessage("Yes?"), UserMessage("half \ud83d pair \x00")]
    provider, model = await serve("Fine.", "Fine.", dialect=dialect)
    await model.complete(ask(*history[:6]))
    await model.complete(ask(*history))
    shorter, longer = (unmarked(request["messages"]) for request in provider.requests)
    assert longer[: len(shorter)] == shorter


async def test_a_renamed_call_keeps_its_own_result(serve):
    provider, model = await serve("Fine.")
    calls = (
        (ToolCall("same", "pay", '{"amount": 1}'),),
        (ToolCall("same", "pay", "{}"), ToolCall("call_2", "pay", '{"a": 1}')),
    )
    await model.complete(ask(*answered(AssistantMessage("", calls[0])), *answered(AssistantMessage("", calls[1]))))
    messages = provider.requests[0]["messages"]
    proposed = {call["id"]: call["function"]["arguments"] for each in messages for call in each.get("tool_calls", ())}
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    assert len(results) == 3
    assert results == {call_id: f"result of {arguments}" for call_id, arguments in proposed.items()}


@every_dialect
async def test_the_stand_ins_refuse_a_call_without_its_result(serve, dialect):
    _, model = await serve("never sent", dialect=dialect)
    error = await failure_of(model, ask(AssistantMessage("", (ToolCall("a", "pay", "{}"),)), UserMessage("Well?")))
    assert error.kind == "final"


@pytest.mark.parametrize(
    ("dialect", "name", "sent"),
    [
        ("openai", None, ["none", "required", {"type": "function", "function": {"name": "pay"}}]),
        ("deepseek", None, ["none", None, None]),
        ("ollama", None, [None, None, None]),
        ("anthropic", None, [{"type": "none"}, {"type": "any"}, {"type": "tool", "name": "pay"}]),
        ("anthropic", "anthropic:claude-opus-5-5", [{"type": "none"}, None, None]),
        ("anthropic", "anthropic:claude-fable-5-1", [{"type": "none"}, None, None]),
    ],
)
async def test_tool_choice_is_sent_where_it_is_accepted(serve, dialect, name, sent):
    provider, model = await serve(*"abcd", dialect=dialect, model=name)
    await model.complete(ask(tool_choice="none"))
    await model.complete(ask(tool_choice="required"))
    await model.complete(ask(tool_choice="required", forced_tool="pay"))
    await model.complete(ask(tool_choice="required", tools=()))
    assert [request.get("tool_choice") for request in provider.requests] == [*sent, None]
    assert ("tools" in provider.requests[0]) == (dialect != "ollama")


async def test_a_refused_choice_is_left_out_from_then_on(serve):
    provider, model = await serve(failure(400, "unsupported"), "one", "two", dialect="compatible")
    assert (await model.complete(ask(tool_choice="required", forced_tool="pay"))).message.text == "one"
    assert (await model.complete(ask(tool_choice="required"))).message.text == "two"
    assert ["tool_choice" in request for request in provider.requests] == [True, False, False]


async def test_a_400_with_another_cause_is_not_blamed_on_the_choice(serve):
    provider, model = await serve(failure(400, "bad schema"), failure(400, "bad schema"), "fine")
    assert (await failure_of(model, ask(tool_choice="required"))).kind == "final"
    await model.complete(ask(tool_choice="required"))
    assert provider.requests[2]["tool_choice"] == "required"


@pytest.mark.parametrize(("name", "refusals"), [("claude-opus-5-5", 0), ("claude-next", 1)])
async def test_bound_thinking_survives_a_change_of_tools(serve, name, refusals):
    provider, model = await serve(thoughtful("anthropic"), "a", "b", dialect="anthropic", model=f"anthropic:{name}")
    history = answered((await model.complete(ask())).message)
    for _ in range(2):
        await model.complete(ask(*history, tools=[PAY]))
    assert len(provider.refusals) == refusals


async def test_anthropic_gets_its_blocks_back_in_order_and_failures_marked(serve):
    blocks = [
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "First."},
        {"type": "tool_use", "id": "a", "name": "clock", "input": {}},
        {"type": "thinking", "thinking": "", "signature": signature({}, [], "")},
        {"type": "text", "text": "Second."},
        {"type": "tool_use", "id": "b", "name": "pay", "input": {"amount": 1}},
    ]
    provider, model = await serve(Raw({"content": blocks, "stop_reason": "tool_use"}), "ok", dialect="anthropic")
    message, first, second = answered((await model.complete(ask())).message)
    await model.complete(ask(message, first, replace(second, is_error=True), UserMessage("And?")))
    _, assistant, user = provider.requests[1]["messages"]
    assert assistant["content"] == blocks
    assert [(block["type"], block.get("is_error")) for block in user["content"]] == [
        ("tool_result", None),
        ("tool_result", True),
        ("text", None),
    ]


@pytest.mark.parametrize(
    ("dialect", "finish", "cut_off"),
    [
        ("openai", "length", True),
        ("openai", "content_filter", True),
        ("openai", "tool_calls", False),
        ("deepseek", "insufficient_system_resource", True),
        ("anthropic", "max_tokens", True),
        ("anthropic", "model_context_window_exceeded", True),
        ("anthropic", "tool_use", False),
    ],
)
async def test_cut_arguments_are_never_repaired(serve, dialect, finish, cut_off):
    _, model = await serve(Says(calls=[Call("pay", CUT_ARGUMENTS)], finish=finish), dialect=dialect)
    reply = await model.complete(ask(streamed=True))
    assert (reply.message.calls[0].arguments, reply.cut_off) == (CUT_ARGUMENTS, cut_off)


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
async def test_a_stream_that_ends_early_is_a_passing_failure(serve, dialect):
    _, model = await serve(Says(calls=[Call("pay", {"amount": 1})], dropped_events=3), dialect=dialect)
    error = await failure_of(model, ask(streamed=True))
    assert (error.kind, "ended before" in str(error)) == ("passing", True)


@pytest.mark.parametrize(
    ("message", "text", "calls"),
    [
        (None, "", []),
        ({"content": None, "tool_calls": None, "refusal": None}, "", []),
        ({"content": None, "refusal": "I won't."}, "I won't.", []),
        ({"content": [{"type": "text", "text": "a"}, {"type": "thinking", "thinking": "x"}, "b"]}, "ab", []),
        (
            {"tool_calls": [{"id": 7, "function": {"name": "pay", "arguments": {"to": "张"}}}]},
            "",
            [("7", "pay", '{"to": "张"}')],
        ),
        ({"tool_calls": [{"id": None, "function": {"name": None, "arguments": None}}, {}]}, "", [("", "", "")] * 2),
        (
            {"tool_calls": [{"id": "", "function": {"name": "get order", "arguments": '{"to":'}}]},
            "",
            [("", "get order", '{"to":')],
        ),
    ],
)
async def test_odd_replies_are_passed_on_as_they_came(serve, message, text, calls):
    _, model = await serve(Raw({"choices": [{"message": message}], "usage": {"prompt_tokens": None}, "error": None}))
    reply = await model.complete(ask())
    assert reply.message == AssistantMessage(text, tuple(ToolCall(*call) for call in calls))


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "a", "pay", "{}"), (0, "b", "clock", "{}")],
        [(None, "a", "pay", "{"), (None, None, None, "}"), (None, "b", "clock", "{}")],
        [(0, "a", "pay", "{"), (1, "b", "clock", "{"), (0, "a", "pay", "}"), (1, "", "", "}")],
        [(0, "a", "p", ""), (0, None, "ay", "{}"), (1, "b", "clock", {})],
    ],
    ids=["one index", "no index", "interleaved and repeated", "split name and object"],
)
async def test_streamed_calls_are_told_apart(serve, pieces):
    deltas = [
        {"tool_calls": [{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]}
        for index, call_id, name, arguments in pieces
    ]
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    _, model = await serve(stream(*events, {"choices": [{"delta": None, "finish_reason": "stop"}]}))
    reply = await model.complete(ask(streamed=True))
    assert reply.message.calls == (ToolCall("a", "pay", "{}"), ToolCall("b", "clock", "{}"))


async def test_a_server_that_will_not_stream_still_gives_its_text_and_confidence(serve):
    logprobs = {"content": [{"logprob": 0}, {"logprob": -9999.0}]}
    _, model = await serve(Raw({"choices": [{"message": {"content": "Hi"}, "logprobs": logprobs}]}))
    request = ask(streamed=True)
    assert (await model.complete(request)).confidence == 0.5
    assert request.on_text == ["Hi"]


async def test_a_result_keeps_its_text(serve):
    provider, model = await serve("ok")
    await model.complete(ask(AssistantMessage("", (ToolCall("a", "pay", "{}"),)), ToolMessage("a", "pay", "a\x00b 好")))
    assert provider.requests[0]["messages"][-1] == {"role": "tool", "tool_call_id": "a", "content": "a\x00b 好"}
