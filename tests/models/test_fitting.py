"""Requests are fitted to stricter servers, and replies are read from odder ones."""

import json

import pytest
from langchain_anthropic import ChatAnthropic

from surecall import Attachment
from surecall.activities.model.replies import UnusableReply, judge
from surecall.models import AssistantMessage, Reply, ToolCall, ToolMessage, UserMessage
from surecall.models.failures import ProviderError
from tests.models.conversation import IMAGE, PAY, answered, ask, failure_of
from tests.models.test_langchain import chat
from tests.standins.providers import KEY, MODELS, Call, Raw, Says, failure, stream

WHOLE = '{"amount": 5}'
LINK = Attachment(media_type="image/png", url="https://files.invalid/a.png")
DOCUMENT = Attachment(media_type="application/pdf", data=b"%PDF-1.7")


def chunks(*texts, finish="tool_calls", index=0):
    calls = [{"index": index, "id": "a", "function": {"name": "pay", "arguments": text}} for text in texts]
    events = [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]
    return stream(*events, {"choices": [{"delta": {}, "finish_reason": finish}]}, "[DONE]")


async def test_arguments_that_are_sent_again_are_read_once(serve):
    streams = [
        chunks("", '{"am', '{"amount": ', WHOLE),
        chunks('{"am', WHOLE, index=None),
        chunks(WHOLE, WHOLE),
        chunks('{"amount"', ": 5}", WHOLE),
        chunks("{}", WHOLE),
    ]
    _, model = await serve(*streams, chunks('{"a": ', '{"a": ', "1}}"), chunks(WHOLE, '{"amount": 6}'))
    *same, nested, two = [(await model.complete(ask(streamed=True))).message.calls for _ in range(len(streams) + 2)]
    assert same == [(ToolCall("a", "pay", WHOLE),)] * len(streams)
    assert (nested[0].arguments, two[0].arguments) == ('{"a": {"a": 1}}', WHOLE + '{"amount": 6}')


async def test_a_stream_that_does_not_say_why_it_ended_is_not_trusted(serve):
    both = Says(calls=[Call("pay", WHOLE), Call("clock")])
    provider, model = await serve(chunks(WHOLE, finish=None), both, chunks('{"amount": 5', finish=None))
    assert [call.name for call in (await model.complete(ask(streamed=True))).message.calls] == ["pay", "clock"]
    assert (await failure_of(model, ask(streamed=True))).transient
    assert ["stream" in request for request in provider.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        ('Let me pay.\n\n<tool_call>\n{"name": "pay", "arguments": {}}\n</tool_call>', True),
        ("<think>Pay.</think>\n<tool_call>pay<arg_key>amount</arg_key>", True),
        ("好的。<function=pay>{}</function>", True),
        ("Sure. <|tool_calls_section_begin|><|tool_call_begin|>functions.pay:0", True),
        ('Paying:\n```xml\n<tool_call>{"name": "pay"}</tool_call>\n```', True),
        ('```json\n{"name": "pay", "arguments": {"amount": 5}}\n```', True),
        ("Qwen wraps its calls in <tool_call> tags, which a server parses.", False),
        ('It looks like `<tool_call>{"name": "example"}</tool_call>`.', False),
        ('{"name": "Li", "arguments": "none"}', False),
    ],
)
def test_a_call_written_as_text_is_no_answer(text, is_call):
    if is_call:
        with pytest.raises(UnusableReply, match="written as text"):
            judge(Reply(AssistantMessage(text)), ask(), None)
    else:
        assert judge(Reply(AssistantMessage(text)), ask(), None).text == text


async def test_a_call_that_the_provider_could_not_read_is_the_models_mistake(serve):
    groq = failure(400, "Failed to call a function.", "invalid_request_error", "tool_use_failed")
    gemini = Says(finish="function_call_filter: MALFORMED_FUNCTION_CALL")
    provider, model = await serve(groq, stream(groq.body), gemini)
    replies = [await model.complete(ask(tool_choice="required", streamed=True)) for _ in range(3)]
    assert [reply.malformed for reply in replies] == [True] * 3
    assert [request["tool_choice"] for request in provider.requests] == ["required"] * 3


@pytest.mark.parametrize("library", [None, chat])
async def test_claudes_refusal_is_one(serve, library):
    turns = Says(calls=[Call("pay")], finish="refusal"), Says("Lo", finish="max_tokens")
    _, model = await serve(*turns, dialect="anthropic", model=library)
    assert [(await model.complete(ask())).refused for _ in turns] == [True, False]


@pytest.mark.parametrize("dialect", ["mistral", "kimi", "gemini"])
async def test_a_strict_server_behind_an_unknown_name_is_learnt_once(serve, dialect):
    _, first = await serve(Says(calls=[Call("pay")], thinking="hm"), dialect="compatible")
    history = [*answered((await first.complete(ask())).message), UserMessage("Again"), UserMessage("Well?")]
    provider, model = await serve("One.", "Two.", dialect=dialect, model=f"{MODELS[dialect].split(':')[0]}:house-model")
    assert (await model.complete(ask(*history))).message.text == "One."
    refusals = len(provider.refusals)
    assert (await model.complete(ask(*history))).message.text == "Two."
    assert 0 < refusals == len(provider.refusals)


@pytest.mark.parametrize(
    ("words", "check"),
    [
        ("Extra inputs are not permitted: stream_options", lambda body: "stream_options" not in body),
        ("messages.2.content: Expected string, got null", lambda body: body["messages"][2]["content"] == ""),
        ("Unsupported parameter: Use 'max_completion_tokens' instead", lambda body: body["max_completion_tokens"] == 9),
    ],
)
async def test_a_refused_field_is_sent_otherwise(serve, words, check):
    provider, model = await serve(failure(422, words), "Fine.", dialect="compatible", max_output_tokens=9)
    await model.complete(ask(*answered(AssistantMessage("", (ToolCall("a", "pay", "{}"),))), streamed=True))
    assert check(provider.requests[1])


async def test_a_quirk_that_does_not_help_is_forgotten(serve):
    _, model = await serve(failure(400, "Bad input: 'tell me of the Responses API'"), "Fine.", dialect="compatible")
    assert (await failure_of(model)).kind == "final"
    assert (await model.complete(ask())).message.text == "Fine."


async def test_a_model_that_only_streams_is_read_all_the_same(serve):
    refusal = failure(400, "This model only support stream mode, please enable the stream parameter")
    _, model = await serve(refusal, "Fine.", dialect="qwen")
    assert (await model.complete(ask())).message.text == "Fine."


async def test_chat_anthropic_has_the_quirks_and_the_cache_of_its_model(serve):
    def claude(provider):
        return ChatAnthropic(model="claude-opus-5-5", base_url=provider.url, api_key=KEY)

    provider, model = await serve(Says(calls=[Call("pay")], thinking="hm"), "Paid.", dialect="anthropic", model=claude)
    first = await model.complete(ask(tool_choice="required"))
    await model.complete(ask(*answered(first.message), tools=[PAY]))
    assert (provider.refusals, first.cached_tokens) == ([], 6)
    assert first.cost > 0 and "cache_control" in json.dumps(provider.requests[1])


@pytest.mark.parametrize(
    ("status", "error", "kind", "wait"),
    [
        (400, {"message": "Range of input length should be [1, 129024]"}, "overflow", None),
        (400, {"message": "Your request exceeded model token limit: 262144"}, "overflow", None),
        (
            429,
            {"details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "38.5s"}]},
            "passing",
            38.5,
        ),
        (
            429,
            {"message": "Allocated quota exceeded, please increase it.", "code": "insufficient_quota"},
            "passing",
            None,
        ),
        (
            429,
            {"message": "See https://help.aliyun.com/zh/model-studio", "code": "insufficient_quota"},
            "passing",
            None,
        ),
        (429, {"message": "Free allocated quota exceeded.", "code": "insufficient_quota"}, "final", None),
        (429, {"message": "Your account is suspended", "type": "exceeded_current_quota_error"}, "final", None),
    ],
)
def test_other_providers_words_for_a_failure(status, error, kind, wait):
    explained = ProviderError([{"error": error}], status).as_error("model", [])
    assert (explained.kind, explained.retry_after) == (kind, wait)


async def test_a_quota_is_a_throttle_at_dashscope(serve):
    _, model = await serve(failure(429, "You exceeded your current quota", "insufficient_quota"), dialect="qwen")
    assert (await failure_of(model)).transient


def with_files(*files, result=(IMAGE,)):
    calls = AssistantMessage("", (ToolCall("a", "clock", "{}"), ToolCall("b", "pay", "{}")))
    results = [ToolMessage("a", "clock", "A photo", attachments=result), ToolMessage("b", "pay", "Paid")]
    return ask(AssistantMessage("Yes?"), UserMessage("Look.", files), calls, *results)


@pytest.mark.parametrize(
    ("dialect", "name"),
    [
        ("openai", None),
        ("openai", "openai:gpt-6-sol"),
        ("mistral", None),
        ("anthropic", None),
        ("openai", chat),
        ("anthropic", chat),
    ],
)
async def test_attachments_are_sent_in_each_providers_form(serve, dialect, name):
    table, archive = (
        Attachment(media_type="text/csv", data="\ufeffa,好".encode()),
        Attachment(media_type="application/zip", data=b"PK"),
    )
    provider, model = await serve("Seen.", dialect=dialect, model=name)
    await model.complete(with_files(LINK, DOCUMENT, table, archive))
    sent = json.dumps(provider.requests[-1], ensure_ascii=False)
    assert [sent.count(part) for part in (IMAGE.data, LINK.url, DOCUMENT.data, "\\na,好", archive.data)] == [
        1,
        1,
        1,
        1,
        0,
    ]
    assert sent.count("could not be shown") == 1


async def test_a_model_that_cannot_see_is_told_so(serve):
    provider, model = await serve("Blind.", "Still.", dialect="deepseek")
    for file in IMAGE, LINK:
        await model.complete(with_files(file))
    assert len(provider.refusals) == 1
    assert json.dumps(provider.requests[-1]).count("could not be shown") == 2


async def test_a_damaged_file_does_not_end_the_conversation(serve, caplog):
    provider, model = await serve("One.", "Two.", dialect="anthropic")
    request = with_files(IMAGE, result=(Attachment(media_type="image/png", data=b"damaged"),))
    for _ in range(2):
        await model.complete(request)
    assert (len(provider.refusals), json.dumps(provider.requests[-1]).count(IMAGE.data)) == (1, 1)
    assert "Could not process the file" in caplog.text


async def test_another_refusal_is_not_blamed_on_a_file(serve):
    provider, model = await serve(*[Raw({"error": "No such option"}, 400)] * 3, "Seen.")
    request = with_files(LINK)
    assert "No such option" in str(await failure_of(model, request))
    await model.complete(request)
    assert "could not be shown" not in json.dumps(provider.requests[-1])
