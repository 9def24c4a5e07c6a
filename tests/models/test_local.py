import json
import re
from types import SimpleNamespace

import jsonschema
import pytest

from surecall.models import AssistantMessage, ModelRequest, ToolCall, ToolSchema, UserMessage, load_model
from surecall.models.constrained import answer_so_far, chat_messages, reply_schema
from surecall.models.grammar import reduced
from tests.models.conversation import Pieces, answered, ask, failure_of
from tests.standins.providers import Provider, Raw

PAID = AssistantMessage("", (ToolCall("a", "pay", '{"amount": 5}'),))
OUTPUTS = {
    "pay": {"name": "pay", "arguments": {"amount": 5}},
    "clock": {"name": "clock", "arguments": {}},
    "answer": {"name": "answer", "text": "OK，好的"},
    "wrong type": {"name": "pay", "arguments": {"amount": "five"}},
    "unknown": {"name": "steal", "arguments": {}},
}
AWKWARD = ToolSchema(
    "file_order",
    "File an order.",
    {
        "type": "object",
        "properties": {
            "day": {"type": "string", "format": "date"},
            "id": {"type": "string", "pattern": r"^ORD\d{2}$", "maxLength": 100_000},
            "city": {"$ref": "#/$defs/City"},
            "note": {"description": "Anything."},
            "code": {"type": "string", "pattern": r"^(?!x)\S+$"},
            "tree": {"anyOf": [{"$ref": "#/$defs/Tree"}, {"type": "null"}]},
        },
        "required": ["day", "id", "city"],
        "$defs": {
            "City": {"type": "string", "enum": ["北京", "上海"]},
            "Tree": {"type": "object", "properties": {"twigs": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}},
        },
    },
)


def allowed(request):
    validator = jsonschema.Draft202012Validator(reply_schema(request))
    return [name for name, output in OUTPUTS.items() if validator.is_valid(output)]


def test_the_grammar_follows_tool_choice():
    assert allowed(ask()) == ["pay", "clock", "answer"]
    assert allowed(ask(tool_choice="required")) == ["pay", "clock"]
    assert allowed(ask(tool_choice="required", forced_tool="clock")) == ["clock"]
    assert allowed(ask(tool_choice="none")) == allowed(ask(tools=())) == ["answer"]


def test_search_tools_is_shown_only_when_there_is_no_other_tool():
    search = ToolSchema("search_tools", "Find more tools.", {"type": "object", "properties": {}})
    for tools, is_shown in (((search, AWKWARD), False), ((search,), True)):
        request = ask(tools=tools)
        assert ("search_tools" in repr(chat_messages(request))) is is_shown
        assert ("search_tools" in repr(reply_schema(request))) is is_shown


def test_only_an_answer_follows_a_repeat_until_the_next_turn():
    twice = answered(PAID) * 2
    assert allowed(ask(*answered(PAID))) == allowed(ask(*twice, UserMessage("Again"))) == ["pay", "clock", "answer"]
    assert allowed(ask(*twice)) == ["answer"]


@pytest.mark.parametrize(
    ("asked", "text", "is_allowed"),
    [
        ("Who is user 3?", "User 3 is 李四.", True),
        ("Who is user 3?", "用户 3 是李四。", False),
        ("用户 3 是谁？", "用户 3 是李四。", True),
        ("Кто это?", "Это Алиса.", True),
        ("用户 3 是谁？", "{name: 李四}", False),
    ],
)
def test_an_answer_to_english_cannot_begin_in_chinese(asked, text, is_allowed):
    schema = reply_schema(ask(AssistantMessage("你好"), UserMessage(asked), *answered(PAID)))
    assert jsonschema.Draft202012Validator(schema).is_valid({"name": "answer", "text": text}) is is_allowed


def test_each_prompt_begins_with_the_one_before():
    history = [*answered(PAID) * 2, AssistantMessage("Paid."), UserMessage("Thanks")]
    last = chat_messages(ask(*history, tool_choice="none"))
    for length in range(len(history)):
        earlier = chat_messages(ask(*history[:length]))
        assert earlier == last[: len(earlier)]


def test_a_schema_is_reduced_to_what_a_grammar_can_hold():
    schema = reduced(AWKWARD.parameters)
    assert "$ref" not in json.dumps(schema)
    assert schema["properties"]["id"] == {"type": "string", "pattern": "^ORD[0-9]{2}$"}
    assert schema["properties"]["code"] == {"type": "string"}
    good = {"day": "2026-01-02", "id": "ORD12", "city": "北京", "note": 3, "tree": {"twigs": [{"twigs": []}]}}
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(good)
    assert not any(validator.is_valid(good | bad) for bad in ({"day": "yesterday"}, {"city": "Paris"}, {"id": "12"}))


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        (r"^#W[\d-]{3,9}$", "^#W[0-9-]{3,9}$"),
        (r"^(?:a|b)\w+\.txt$", r"^(a|b)[A-Za-z0-9_]+\.txt$"),
        *((unsafe, None) for unsafe in (r"^.+$", r"^[^@]+$", r"ORD\d+", r"^\p{L}+$", r"^a{5000}$", r"^a|b$")),
    ],
)
def test_only_safe_patterns_are_kept(pattern, kept):
    schema = reduced({"properties": {"text": {"type": "string", "pattern": pattern}}})
    assert schema["properties"]["text"].get("pattern") == kept


def test_an_answer_can_be_read_at_any_point():
    text = '总额 "5"\nC:\\new'
    output = json.dumps({"name": "answer", "text": text}, ensure_ascii=False, indent=1)
    assert all(text.startswith(answer_so_far(output[:end])) for end in range(len(output)))
    assert answer_so_far(output) == text


class NativeOllama(Provider):
    def respond(self, path, headers, body):
        assert path == "/api/chat"
        return self._turns.pop(0)


def generated(output, reason="stop"):
    parts = [{"message": {"content": each}, "done": False, "logprobs": [{"logprob": 0}]} for each in output]
    parts += [{"message": {"content": ""}, "done": True, "done_reason": reason, "eval_count": 9}] if reason else []
    return Raw("".join(json.dumps(part) + "\n" for part in parts))


async def test_ollamas_stream_is_read():
    turns = [
        generated('{"name": "pay", "arguments": {"amount": 5} }\n'),
        generated('{"name": "answer", "text": "已付"}'),
        generated('{"name": "pay", "arguments": {"amount": 5', "length"),
        generated('{"name": "pay", "arguments": {"amount": 5555', None),
        generated("", None),
        Raw({"error": "the input length exceeds the context length"}, 400),
    ]
    with NativeOllama(*turns) as ollama:
        model = load_model("local")
        model._server = SimpleNamespace(url=ollama.url, running=True)
        request = ask(streamed=True)
        call, answer, cut, aborted = [await model.complete(request) for _ in range(4)]
        failures = [(await failure_of(model)).kind for _ in range(2)]
    assert [(each.name, each.arguments) for each in call.message.calls] == [("pay", '{"amount": 5}')]
    assert (answer.message.text, answer.output_tokens, answer.confidence) == ("已付", 9, 1)
    assert request.on_text == ["已", "付"]
    assert (call.cut_off, cut.cut_off, aborted.cut_off, failures) == (False, True, True, ["passing", "overflow"])


@pytest.fixture
async def local(request):
    model = load_model(request.param)
    await model.open()
    yield model
    await model.close()


@pytest.mark.live
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("local", ["local:HuggingFaceTB/SmolLM2-135M-Instruct"], indirect=True)
async def test_ollama_holds_even_a_tiny_model_to_the_grammar(local):
    clock = ToolSchema("clock", "Tell the time.", {})
    for tool in AWKWARD, clock:
        reply = await local.complete(ask(tools=[AWKWARD, clock], tool_choice="required", forced_tool=tool.name))
        (call,) = reply.message.calls
        assert call.name == tool.name
        assert re.match(
            r'\{\s*"day": "\d{4}-\d\d-\d\d"\s*,\s*"id": "ORD\d\d"\s*,\s*"city": "(北京|上海)"|\{\}$', call.arguments
        )
    pieces = Pieces()
    reply = await local.complete(ModelRequest("Be brief.", [UserMessage("Say hello.")], on_text=pieces))
    assert reply.message.text == "".join(pieces) != ""
    assert (await failure_of(local, ask(UserMessage("word " * 9000)))).kind == "overflow"
