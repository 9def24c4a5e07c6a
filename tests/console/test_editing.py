import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surecall.console import editing
from surecall.console.editing import EditForm

DECIMAL = {"anyOf": [{"type": "number"}, {"type": "string"}]}
TEXTS = st.text(st.sampled_from('a 中\t\r\n\0\u202e"\\*~')) | st.sampled_from(["1.50", "null", "********~abcdef"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
SCHEMAS = st.sampled_from(
    [
        {},
        DECIMAL,
        {"type": ["string", "null"]},
        {"type": "boolean"},
        {"enum": ["1", 1, None]},
        {"type": "object", "properties": {"a": {"type": "integer"}}},
    ]
)


def untouched(form):
    """As a browser sends it: a line has no line breaks, and a text area has them all as CRLF."""
    posted = {}
    for field in form.fields:
        lines = field.shown.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd").split("\n")
        posted[field.name] = ("\r\n" if field.widget in ("text", "json") else "").join(lines)
    return posted


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.dictionaries(st.sampled_from("abc"), VALUES), st.dictionaries(st.sampled_from("bcd"), SCHEMAS))
def test_an_edit_returns_every_other_field_exactly(arguments, properties):
    form = EditForm({**arguments, "note": "old"}, {"properties": {"note": {"type": "string"}, **properties}})
    assert repr(form.read({**untouched(form), "field-0": "new"})) == repr({**arguments, "note": "new"})


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(VALUES, min_size=2, max_size=4))
def test_deleting_an_item_keeps_the_others_exactly(items):
    form = EditForm({"items": items}, {})
    typed = json.dumps(json.loads(form.fields[0].shown)[1:], ensure_ascii=False)
    assert repr(form.read({"field-0": typed})) == repr({"items": items[1:]})


@pytest.mark.parametrize(
    ("schema", "value", "typed", "expected"),
    [
        ({"type": "integer"}, 1, " １２ ", 12),
        ({"type": "integer"}, 1, str(2**70), 2**70),
        ({"type": "string"}, "1", "007", "007"),
        ({"type": "string"}, "a\r\nb", "a\r\nc", "a\r\nc"),
        ({"type": "string"}, "a\nb", "a\r\nc", "a\nc"),
        ({"type": "string"}, "a\nb\r\nc", r'"a\nb\r\nd"', "a\nb\r\nd"),
        ({"type": "string"}, "a\u202e", '"b"', "b"),
        ({"type": "string"}, "********~abcdef", "new", "new"),
        ({"type": ["string", "null"]}, "a", "", None),
        ({"type": ["number", "null"]}, None, "2.5", 2.5),
        (DECIMAL, "1.50", "2.50", "2.50"),
        (DECIMAL, 1.5, "12345678901234567.89", "12345678901234567.89"),
        ({"type": "boolean"}, False, "true", True),
        ({"enum": ["1", 1]}, "1", "1", 1),
        ({"type": "array"}, [1.0], "[1.0, 2]", [1.0, 2]),
    ],
)
def test_a_field_is_read_as_its_type(schema, value, typed, expected):
    record = {"type": "object", "properties": {"x": schema, "absent": {"type": "string"}}}
    form = EditForm({"inner": {"x": value}}, {"properties": {"inner": record}})
    assert repr(form.read(untouched(form))) == repr({"inner": {"x": value}})
    assert repr(form.read({**untouched(form), "field-0": typed})) == repr({"inner": {"x": expected}})


@pytest.mark.parametrize(
    ("value", "typed", "problem"),
    [
        (1, "NaN", editing.NOT_A_NUMBER),
        (1, "1e999", editing.NOT_A_NUMBER),
        (1, "12345678901234567.89", editing.TOO_PRECISE),
        ([], "[0.12345678901234567891]", editing.TOO_PRECISE),
        ([], "[1e999]", editing.TOO_PRECISE),
        ([], "[1,", editing.NOT_JSON),
        ([], "[NaN]", editing.NOT_JSON),
        ({}, '{"a": 1, "a": 2}', editing.KEY_TWICE),
        ("********~abcdef", "********~abcde", editing.HIDES_A_SECRET),
    ],
)
def test_a_field_that_cannot_be_read_says_so(value, typed, problem):
    form = EditForm({"x": value}, {})
    assert form.read({"field-0": typed}) is None
    assert form.fields[0].problem == problem
