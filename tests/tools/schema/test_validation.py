import json
import re
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, StringConstraints

from surecall import Grounded, Tool, ToolContext, tool
from surecall.guards.refusal import Refusal
from surecall.tools.schema import json_schema, patterns
from surecall.tools.schema.decoding import decode_arguments


def imported(schema, **options):
    parameters = {"properties": {"value": schema}}
    return Tool.from_schema(print, name="t", description="d", parameters=parameters, effect="read", **options)


def typed(annotation):
    def function(value):
        """Doc."""

    function.__annotations__ = {"value": annotation}
    return tool(effect="read")(function)


def check(declared, value):
    arguments = decode_arguments(json.dumps({"value": value}), declared.parameters.position)
    return declared.parameters.validate(arguments, ToolContext())["value"]


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\d{2}$", "12", "12\n"),
        (r"^\d{2}$", "12", "１２"),
        (r"^[\w-.]+$", "a-b.c", "é"),
        (r"^[^\W\d]$", "a", "1"),
        (r"^[\D]$", "１", "1"),
        (r"^\s$", "\ufeff", "\x85"),
        (r"^.$", "🐲", "\r"),
        (r"a\b", "aé", "ab"),
        (r"^\p{Letter}\cJ[^]$", "é\n\n", "1\n\n"),
        (r"^\u{1F432}\uD83D\uDC32$", "🐲🐲", "🐲"),
        (r"^(?<a>x)\k<a>/{e}[$.[&&]$", "xx/{e}[", "xy/{e}["),
        (r"^[+--]$", ",", "."),
        (r"^(?!\.)(?P<name>[a-z.]+)\Z", "a.b", ".a"),
    ],
)
def test_a_pattern_is_read_as_ecmascript(pattern, good, bad):
    declared = imported({"type": "string", "pattern": pattern})
    assert check(declared, good) == good
    with pytest.raises(Refusal, match="value: must satisfy pattern"):
        check(declared, bad)


LINKED = {"$id": "urn:inner", "items": {"$ref": "#one"}, "$defs": {"a": {"$anchor": "one", "maximum": 1}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"patternProperties": {r"^\d$": {"type": "null"}}}, {"１": 1}, {"1": 1}),
        ({"patternProperties": {"^a$": {}}, "additionalProperties": False}, {"a": 1}, {"a\n": 1}),
        ({"format": "date-time"}, "2026-01-02T03:04:05Z", "2026-13-02T03:04:05Z"),
        ({"uniqueItems": True}, [{"a": 1}, {"a": True}], [{"a": 1}, {"a": 1.0}]),
        (LINKED, [1], [2]),
        ({**LINKED, "items": {"$ref": "#/$defs/a"}}, [1], [2]),
        ({**LINKED, "items": {"$ref": "urn:inner#one"}}, [1], [2]),
        (
            {"$id": "https://a.test/b/", "items": {"$ref": "../c"}, "$defs": {"a": {"$id": "/c", "maximum": 1}}},
            [1],
            [2],
        ),
    ],
)
def test_a_schema_means_what_the_specification_says(schema, good, bad):
    assert check(imported(schema), good) == good
    with pytest.raises(Refusal):
        check(imported(schema), bad)


def test_a_refusal_under_a_union_names_the_rule_that_was_broken():
    declared = imported({"anyOf": [{"type": "array", "items": {"minimum": 1}}, {"type": "null"}]})
    with pytest.raises(Refusal, match=r"value\.1: must satisfy minimum: 1"):
        check(declared, [1, 0])
    with pytest.raises(Refusal, match="Send less"):
        check(declared, [0] * 6000)


SLOW, HARD = r"^(a|a?)+\1(a|aa)+$", "a" * 200 + "!"


class Legacy(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    code: str = Field(pattern=SLOW)


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (imported({"items": {"pattern": SLOW}}), [HARD] * 1000),
        (imported({"not": {"pattern": SLOW}}), HARD),
        (imported({"patternProperties": {SLOW: {"type": "null"}}}), {HARD: 1}),
        (typed(Annotated[str, Field(pattern=re.compile(SLOW))]), HARD),
        (typed(list[Legacy]), [{"code": HARD}] * 1000),
    ],
    ids=["many", "negated", "key", "compiled", "python-re"],
)
def test_a_pattern_that_backtracks_is_given_up(monkeypatch, declared, value):
    monkeypatch.setattr(patterns, "MATCH_SECONDS", 0.02)
    assert declared.parameters.runs_user_code
    with pytest.raises(Refusal, match="too long"):
        check(declared, value)


def test_a_compiled_pattern_keeps_its_meaning():
    declared = typed(Annotated[str, StringConstraints(pattern=re.compile(r"^(?!x)a\w$", re.I | re.A), to_upper=True)])
    assert check(declared, "Ab") == "AB"
    with pytest.raises(Refusal, match="should match pattern"):
        check(declared, "aé")
    assert check(typed(Legacy), {"code": "aaa"}) == Legacy(code="aaa")


def test_pydantic_s_pattern_for_keys_does_not_decide_what_is_secret():
    schema = typed(dict[Annotated[str, Field(pattern=r"^\w+$")], SecretStr]).parameters.schema
    assert json_schema.Position(schema).member("value").member("键").options[0]["writeOnly"]


@pytest.mark.parametrize("item", [0, {"n": 0}])
def test_a_schema_is_read_once_for_all_calls_and_items(monkeypatch, item):
    declared = imported({"items": {"anyOf": [{"type": "integer"}, {"type": "object"}]}}, guards={"value": [Grounded()]})
    reads, branches = [], json_schema.branches
    monkeypatch.setattr(json_schema, "branches", lambda *given: reads.append(1) or branches(*given))

    def work(length):
        reads.clear()
        assert len(list(declared.parameters.guarded("value", check(declared, [item] * length)))) >= length
        return len(reads)

    assert work(2) > 0
    assert work(1000) == 0
