import json

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import FakeListChatModel, FakeMessagesListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_openai import ChatOpenAI

from surecall.models import ToolCall, load_model
from tests.models.conversation import CUT_ARGUMENTS, answered, ask, failure_of
from tests.standins.providers import KEY, Call, Says, failure

both_libraries = pytest.mark.parametrize("dialect", ["openai", "anthropic"])


def chat(provider, **options):
    if provider.dialect == "anthropic":
        return ChatAnthropic(model="claude-sonnet-4-6", base_url=provider.url, api_key=KEY, **options)
    return ChatOpenAI(model="gpt-4o", base_url=f"{provider.url}/v1", api_key=KEY, stream_usage=True, **options)


class FakeWithTools(FakeMessagesListChatModel):
    def bind_tools(self, tools, **_):
        return self


@both_libraries
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_loop_is_accepted(serve, dialect, streamed):
    first_turn = Says("Paying.", [Call("pay", {"amount": 5})], thinking="private thoughts")
    provider, model = await serve(first_turn, "All paid.", dialect=dialect, model=chat)
    first = await model.complete(ask(streamed=streamed, tool_choice="required", forced_tool="pay"))
    assert [(call.name, json.loads(call.arguments)) for call in first.message.calls] == [("pay", {"amount": 5})]
    assert (first.message.text, first.cut_off, first.input_tokens, first.output_tokens) == ("Paying.", False, 11, 7)
    assert "pay" in json.dumps(provider.requests[0]["tool_choice"])

    request = ask(*answered(first.message) * 2, streamed=streamed)
    assert (await model.complete(request)).message.text == "All paid."
    assert request.on_text == (["All p", "aid."] if streamed else None)
    assert ("private thoughts" in json.dumps(provider.requests[1])) == (dialect == "anthropic")


@pytest.mark.parametrize(
    ("dialect", "streamed", "streams_anyway", "finish"),
    [
        ("openai", False, False, "length"),
        ("openai", True, False, "tool_calls"),
        ("openai", False, True, "tool_calls"),
        ("anthropic", True, False, "max_tokens"),
        ("anthropic", False, True, "tool_use"),
    ],
)
async def test_cut_arguments_are_never_repaired(serve, dialect, streamed, streams_anyway, finish):
    turn = Says(calls=[Call("pay", CUT_ARGUMENTS)], finish=finish)
    options = {"streaming": True} if streams_anyway else {}
    _, model = await serve(turn, dialect=dialect, model=lambda provider: chat(provider, **options))
    reply = await model.complete(ask(streamed=streamed))
    assert [call.arguments for call in reply.message.calls] == [CUT_ARGUMENTS]
    assert reply.cut_off == (finish in ("length", "max_tokens"))


@both_libraries
async def test_a_stream_that_ends_early_is_a_passing_failure(serve, dialect):
    _, model = await serve(Says(calls=[Call("pay", "")], dropped_events=3), dialect=dialect, model=chat)
    assert (await failure_of(model, ask(streamed=True))).kind == "passing"


@both_libraries
async def test_failures_are_sorted_and_never_retried(serve, dialect):
    turns = [
        failure(429, "Slow down", headers={"retry-after": "7"}),
        failure(429, "Spent", "insufficient_quota"),
        failure(400, "This model's maximum context length is 8 tokens"),
        failure(400, "prompt is too long"),
        failure(401, f"Bad key {KEY}"),
    ]
    provider, model = await serve(*turns, dialect=dialect, model=chat)
    errors = [await failure_of(model) for _ in turns]
    assert [error.kind for error in errors] == ["passing", "final", "overflow", "overflow", "final"]
    assert errors[0].retry_after == 7
    assert KEY not in str(errors[-1])
    assert len(provider.requests) == len(turns)


async def test_a_fake_model_needs_bind_tools_only_when_tools_are_offered():
    model = load_model(FakeListChatModel(responses=["one", "two"]))
    assert (await model.complete(ask(tools=()))).message.text == "one"
    request = ask(tools=(), streamed=True)
    assert (await model.complete(request)).message.text == "".join(request.on_text) == "two"
    error = await failure_of(model)
    assert (error.kind, "bind_tools" in str(error)) == ("final", True)


async def test_a_fake_model_that_runs_out_fails_for_good():
    assert (await failure_of(load_model(GenericFakeChatModel(messages=iter(()))), ask(tools=()))).kind == "final"


@pytest.mark.parametrize("streamed", [False, True])
async def test_calls_in_each_of_langchains_forms(streamed):
    cut = {"id": "b", "name": "pay", "args": CUT_ARGUMENTS}
    repaired = {"id": "b", "name": "pay", "args": {"to": "acme", "amount": 12}}
    raw = {"id": "b", "type": "function", "function": {"name": "pay", "arguments": CUT_ARGUMENTS}}
    responses = [
        AIMessage("", invalid_tool_calls=[cut]),
        AIMessageChunk("", tool_call_chunks=[cut]),
        AIMessage("", tool_calls=[repaired], additional_kwargs={"tool_calls": [raw]}),
    ]
    model = load_model(FakeWithTools(responses=responses))
    for _ in responses:
        reply = await model.complete(ask(streamed=streamed))
        assert reply.message.calls == (ToolCall("b", "pay", CUT_ARGUMENTS),)
