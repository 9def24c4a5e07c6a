from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter

from surecall import SurecallError
from surecall._utils.text import dumps
from surecall.cli.editing import edited
from surecall.protocol.payloads import Waiting


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    lines: list[Line]
    price: Decimal
    ref: int | str
    to: list[str] | str
    weight: float = 0
    note: str | None = None
    tags: dict[str, int] = {}


ORDER = {"lines": [{"sku": "a"}, {"sku": "b"}, {"sku": "c"}], "price": 1.5, "ref": 7, "to": ["x"], "tags": {"a.b": 1}}


def call(arguments=ORDER, shape=Order):
    names = dict.fromkeys(("call_id", "tool", "digest", "run_id", "agent", "user", "request"), "x")
    return Waiting(**names, kind="approval", arguments=arguments, parameters=TypeAdapter(shape).json_schema())


@pytest.mark.parametrize(
    ("assignment", "change"),
    [
        ("price=1.50", {"price": "1.50"}),
        ("price=12345678901234567890.12", {"price": "12345678901234567890.12"}),
        ("ref=8", {"ref": 8}),
        ("ref=008", {"ref": "008"}),
        ('to=["y","z"]', {"to": ["y", "z"]}),
        ("to=y", {"to": "y"}),
        ("note=null", {"note": None}),
        (" note =a=b ", {"note": "a=b "}),
        ("note=", {"note": ""}),
        ("weight=1e999", {"weight": "1e999"}),
        ("tags.a.b=2", {"tags": {"a.b": 2}}),
        ("tags.new=2", {"tags": {"a.b": 1, "new": 2}}),
        ("lines.1.sku=007", {"lines": [{"sku": "a"}, {"sku": "007"}, {"sku": "c"}]}),
        ("lines.0.count=2", {"lines": [{"sku": "a", "count": 2}, {"sku": "b"}, {"sku": "c"}]}),
    ],
)
def test_a_value_is_typed_by_the_schema(assignment, change):
    assert dumps(edited(call(), [assignment], [])) == dumps(ORDER | change)


def test_positions_count_in_the_list_as_it_was_shown():
    assert edited(call(), ["lines.2.sku=z"], ["lines.0", "lines.1"])["lines"] == [{"sku": "z"}]


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("price", "NAME=VALUE"),
        ("cost=1", "lines, price"),
        ("lines.3.sku=z", "from 0 to 2"),
        ("lines.-1.sku=z", "from 0 to 2"),
        ("lines.0.skew=z", "sku, count"),
        ("price.cents=1", "price has no parts"),
    ],
)
def test_a_name_that_leads_nowhere_is_refused(assignment, cause):
    with pytest.raises(SurecallError, match=cause):
        edited(call(), [assignment], [])


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.dictionaries(st.text(), VALUES, max_size=4), st.text())
def test_all_that_is_not_named_goes_back_unchanged(others, note):
    waiting = call(others | {"note": "old"}, dict[str, str])
    assert dumps(edited(waiting, [f"note={note}"], [])) == dumps(others | {"note": note})
    assert waiting.arguments["note"] == "old"
