import json
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any, Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from surecall import ToolContext, tool
from surecall.guards.refusal import Refusal
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.json_schema import Position

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=120, suppress_health_check=list(HealthCheck)
)


class ByNumber(BaseModel):
    kind: Literal["number"]
    id: int


class ByCode(BaseModel):
    kind: Literal["code"]
    id: str


class Both(BaseModel):
    parts: "list[Both | Either | bool]"


class Either(BaseModel):
    parts: "list[Both | Either | bool]"


@tool(effect="read")
def anything(
    count: int = 0,
    ratio: float = 0,
    money: Decimal = Decimal(0),
    text: str = "",
    flag: bool = False,
    day: date | None = None,
    ids: list[int] | None = None,
    level: Literal[1, "top"] = 1,
    loose: str | float = "",
    key: ByNumber | ByCode | None = None,
    tree: Both | Either | None = None,
    free: Any = None,
):
    """Takes a parameter of each kind."""


TOP = anything.parameters.position


def checked(text):
    return anything.parameters.validate(decode_arguments(text, TOP), ToolContext())


@pytest.mark.parametrize("text", ["", " \n", "{}", "null", '"{}"'])
def test_no_arguments_are_an_empty_object(text):
    assert decode_arguments(text, Position({"type": "object", "properties": {}})) == {}


@pytest.mark.parametrize(
    ("name", "sent", "meant"),
    [
        ("count", '"5"', 5),
        ("count", "5.0", 5),
        ("count", "12345678901234567890123", 12345678901234567890123),
        ("flag", '"false"', False),
        ("ids", '"[1, \\"2\\"]"', [1, 2]),
        ("text", '"007"', "007"),
        ("money", "12345678901234567.89", Decimal("12345678901234567.89")),
        ("money", "0.1", Decimal("0.1")),
        ("loose", '"5"', "5"),
        ("key", '{"kind": "code", "id": "7"}', ByCode(kind="code", id="7")),
        ("key", '{"kind": "number", "id": "7"}', ByNumber(kind="number", id=7)),
    ],
)
def test_an_encoding_that_changes_no_meaning_is_undone(name, sent, meant):
    value = checked(f'{{"{name}": {sent}}}')[name]
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"text":', "not usable JSON"),
        ('{"text":"acme","count":12', "not usable JSON"),
        ('{"count":1}{"count":2}', "not usable JSON"),
        ('{"count":1,"count":2}', "given twice"),
        ("[1]", "one JSON object"),
        ('{"ratio":NaN}', "not a number"),
        ('{"ratio":"Infinity"}', "ratio: must be number"),
        ('{"ratio":1e999}', "out of range"),
        ('{"ratio":1e-999}', "out of range"),
        ('{"ratio":1' + "0" * 400 + "}", "ratio"),
        ('{"money":"NaN"}', "money"),
        ('{"count":5.5}', "count: must be integer"),
        ('{"count":true}', "count: must be integer, not boolean"),
        ('{"count":"1,000"}', "count: must be integer"),
        ('{"count":null}', "count: must be integer"),
        ('{"level":true}', "level: must be integer or string"),
        ('{"flag":1}', "flag: must be boolean"),
        ('{"flag":"no"}', "flag: must be boolean"),
        ('{"text":7}', "text: must be string"),
        ('{"text":"\\ud800"}', "surrogate"),
        ('{"day":"86400"}', "ISO date"),
        ('{"day":0}', "day: must be"),
        ('{"ids":[1,"x"]}', r"ids\.1: must be integer"),
        ('{"key":{"kind":"code","id":"7","admin":true}}', r"key\.admin: there is no such parameter"),
        ('{"free":' + "[" * 100 + "]" * 100 + "}", "levels deep"),
        ("[" * 100_000, "levels deep"),
        ('{"tree":' + '{"parts":[' * 30 + "7" + "]}" * 30 + "}", "must be boolean or object"),
    ],
    ids=lambda value: value[:30],
)
def test_what_would_need_a_guess_is_refused(text, words):
    with pytest.raises(Refusal, match=words):
        checked(text)


names = st.sampled_from([*anything.parameters.schema["properties"], "kind", "id", "parts"])
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=6)
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=6,
)
objects = st.dictionaries(names, values, max_size=2)
tokens = st.sampled_from(
    [*'{}[]",:\\-.e019 ', '"count":', '"free":', "null", "NaN", "\\ud800", "\ud800", "\0", "1e9999"]
)


@seeded
@given(st.lists(tokens, max_size=12).map("".join) | objects.map(json.dumps), st.sampled_from(["%s", '{"free":%s}']))
@pytest.mark.slow
def test_any_text_gives_sound_json_or_a_refusal(text, frame):
    with suppress(Refusal):
        json.dumps(decode_arguments(frame % text, TOP), allow_nan=False, ensure_ascii=False).encode()


@seeded
@given(values, st.booleans())
def test_a_cut_object_is_never_accepted(value, encoded_twice):
    text = json.dumps({"free": value, "count": 120})
    text = json.dumps(text) if encoded_twice else text
    assert decode_arguments(text, TOP) == {"free": value, "count": 120}
    for end in range(1, len(text)):
        with pytest.raises(Refusal):
            decode_arguments(text[:end], TOP)


def means_the_same(sent, read):
    if isinstance(sent, str) and not isinstance(read, str):
        sent = json.loads(sent)
    if isinstance(sent, dict):
        return sent.keys() == read.keys() and all(means_the_same(sent[key], read[key]) for key in sent)
    if isinstance(sent, list):
        return len(sent) == len(read) and all(map(means_the_same, sent, read))
    if isinstance(sent, float):
        return not isinstance(read, bool | str) and Decimal(repr(sent)) == Decimal(repr(read))
    return (sent, type(sent)) == (read, type(read))


@seeded
@given(values)
def test_an_accepted_value_keeps_its_meaning(value):
    for name in anything.parameters.schema["properties"]:
        with suppress(Refusal):
            assert means_the_same(value, decode_arguments(json.dumps({name: value}), TOP)[name])
