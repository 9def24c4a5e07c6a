import json
import os
from pathlib import Path

import jsonschema_rs
import pytest

from surecall.models import ToolSchema
from surecall.models.quirks import quirks_of
from surecall.models.schemas import adapted
from tests.models.conversation import answered, ask
from tests.standins.providers import MODELS, Call, Says
from tests.standins.schema_rules import schema_fault

DATA = Path(os.environ.get("SURECALL_DATA", Path(__file__).parents[3] / "shared" / "data"))
STYLES = ["openai", "anthropic", "gemini"]
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
TREE = {"type": "object", "properties": {"twigs": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}}


def of(**properties):
    return {"type": "object", "properties": properties}


def form(kind, **properties):
    return of(kind={"const": kind}, **properties) | {"required": ["kind", *properties], "additionalProperties": False}


# Each with values that it allows, which the adapted one must allow too.
AWKWARD = {
    "one_of": (
        {"oneOf": [form("id", id=NUMBER), form("name", name=TEXT)]},
        [{"kind": "id", "id": 1}, {"kind": "name", "name": "a"}],
    ),
    "any_of": (of(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": "x"}, {"b": "x"}]),
    "all_of": ({"allOf": [of(a=TEXT), {"anyOf": [of(b=TEXT), of(b=NUMBER)]}]}, [{"a": "x", "b": 1}, {"b": "x"}]),
    "negated": (of(a=TEXT) | {"not": {"required": ["b"]}}, [{"a": "x"}]),
    "bare_list": (of(a={"type": "array"}, b={"type": ["array", "null"]}), [{"a": [1, "x"], "b": [{}]}]),
    "pair": (of(a={"type": "array", "prefixItems": [TEXT, NUMBER], "items": False}), [{"a": ["x", 1]}]),
    "old_pair": (of(a={"type": "array", "items": [TEXT, NUMBER]}), [{"a": ["x", 1, True]}]),
    "old_bound": (of(a=NUMBER | {"minimum": 0, "exclusiveMinimum": True, "required": True}), [{"a": 1}]),
    "letters": (of(a=TEXT | {"pattern": r"^\p{L}+$"}), [{"a": "é"}]),
    "root_reference": ({"$ref": "#/$defs/A", "$defs": {"A": {"anyOf": [of(a=TEXT), of(b=TEXT)]}}}, [{"b": "x"}]),
    "tree": (of(a={"$ref": "#/$defs/Tree"}) | {"$defs": {"Tree": TREE}}, [{"a": {"twigs": [{"twigs": []}]}}]),
    "choices": (of(a={"enum": [1, 2]}, b={"enum": ["", "x"]}, c={}, d=True), [{"a": 1, "b": "", "c": [1], "d": 2}]),
}


@pytest.mark.parametrize("dialect", STYLES)
def test_an_adapted_schema_is_accepted_and_allows_what_the_original_does(dialect):
    for name, (schema, values) in AWKWARD.items():
        before = json.dumps(schema)
        sent = adapted(schema, quirks_of(MODELS[dialect]))
        assert schema_fault(sent, dialect) is None, name
        assert all(map(jsonschema_rs.Draft202012Validator(sent).is_valid, values)), name
        assert json.dumps(schema) == before
    assert all(schema_fault(schema, "gemini") for schema, _ in AWKWARD.values())


def test_what_is_left_out_is_said_in_words():
    union, pair = (adapted(AWKWARD[name][0], quirks_of("openai:a")) for name in ("one_of", "pair"))
    assert union["required"] == ["kind"]
    assert 'exactly one of these sets of arguments: {kind = "id", id} or {kind = "name", name}' in union["description"]
    assert pair["properties"]["a"]["description"] == "Its items, in this order: string, number."
    simple = adapted(of(day=TEXT | {"format": "date"}, size={"enum": [1, 2]}), quirks_of("gemini:a"))["properties"]
    assert [each["description"] for each in simple.values()] == ['{"format":"date"}', '{"enum":[1,2]}']


def test_a_plain_schema_is_sent_as_it_is():
    schema = of(a=TEXT | {"format": "date"}, items={"type": "array", "items": NUMBER}) | {"additionalProperties": False}
    assert adapted(schema, quirks_of("openai:a")) == adapted(schema, quirks_of("anthropic:a")) == schema


@pytest.mark.parametrize(
    ("dialect", "name"), [*((each, None) for each in MODELS), ("openai", "openai:gpt-6-sol"), ("kimi", "openai:alias")]
)
async def test_no_tool_makes_a_provider_refuse_the_request(serve, dialect, name):
    _, model = await serve("Fine.", dialect=dialect, model=name)
    tools = [ToolSchema(tool, "", schema) for tool, (schema, _) in AWKWARD.items()]
    assert (await model.complete(ask(tools=tools))).message.text == "Fine."


async def test_a_parameter_whose_name_claude_refuses_is_renamed_and_named_back(serve):
    def call_with_the_sent_names(body):
        return Says(calls=[Call("find", dict.fromkeys(body["tools"][0]["input_schema"]["required"], 7))])

    tool = ToolSchema("find", "", of(año=NUMBER, **{"页[1]": NUMBER}) | {"required": ["año", "页[1]"]})
    provider, model = await serve(call_with_the_sent_names, "Found.", dialect="anthropic")
    message = (await model.complete(ask(tools=[tool]))).message
    assert json.loads(message.calls[0].arguments) == {"año": 7, "页[1]": 7}
    await model.complete(ask(*answered(message), tools=[tool]))
    last = provider.requests[1]
    assert list(last["messages"][1]["content"][0]["input"]) == last["tools"][0]["input_schema"]["required"]


def public_schemas():
    for file in sorted(DATA.glob("**/tools.json*")):
        text = file.read_text(encoding="utf-8")
        for tool in json.loads(text) if file.suffix == ".json" else map(json.loads, text.splitlines()):
            yield tool.get("function", tool).get("parameters", {})
    for file in sorted(DATA.glob("json-schema/*.json")):
        for group in json.loads(file.read_bytes()):
            yield of(value=group["schema"])
            yield from [group["schema"]] if isinstance(group["schema"], dict) else ()


@pytest.mark.slow
@pytest.mark.skipif(not DATA.exists(), reason="needs the public data: set SURECALL_DATA")
@pytest.mark.parametrize("dialect", STYLES)
def test_every_public_schema_is_accepted(dialect):
    schemas, quirks = list(public_schemas()), quirks_of(MODELS[dialect])
    assert len(schemas) > 3000
    assert [(fault, each) for each in schemas if (fault := schema_fault(adapted(each, quirks), dialect))] == []
