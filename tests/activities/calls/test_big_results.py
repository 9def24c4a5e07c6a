import json
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surecall import tool
from surecall._utils.text import dumps
from surecall.testing import call
from surecall.tools import stored_results
from surecall.tools.shaping import shape
from tests.support import on_both_databases, outcomes, scripted, told

ROWS = [{"id": n, "city": ["北京", "深圳"][n % 2], "amount": Decimal(n) / 100} for n in range(100_000)]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=300),
    lambda inner: st.lists(inner, max_size=30) | st.dictionaries(st.text(max_size=5), inner, max_size=4),
)


def handle_in(text):
    return re.search(r'handle="(\w+)"', text)[1]


@on_both_databases
@pytest.mark.slow
async def test_the_answer_about_100_000_rows_is_exact(serve):
    entered = []

    @tool(effect="read")
    def orders() -> dict:
        """List all orders."""
        entered.append(1)
        return {"shop": "a", "orders": ROWS}

    def ask(request):
        handle = handle_in(request.messages[-1].text)
        questions = [
            {"aggregate": "sum", "field": "amount", "group_by": "city"},
            {"aggregate": "mean", "field": "amount", "where": {"city": "深圳"}},
            {"search": '"id":99999'},
            {"offset": 5, "limit": 2, "field": "id"},
            {"aggregate": "max", "field": "price"},
        ]
        return [call("read_result", handle=handle, **question) for question in questions]

    agent = scripted([orders], call("orders"), ask, "done")
    assert outcomes(await (await (await serve(agent)).start("go")).wait()) == ["ok"] * 5 + ["failed"]
    first, by_city, mean, found, page, mistake = told(agent.model)
    assert (entered, len(first) < 20_000, 'of 100000 items of "orders"' in first) == ([1], True, True)
    assert json.loads(by_city)["items"] == [{"group": "北京", "sum": 24999500}, {"group": "深圳", "sum": 25000000}]
    assert (json.loads(mean)["mean"], json.loads(found)["items"][0]["amount"]) == (500, "999.99")
    assert '"items":[5,6]' in page
    assert "offset=7" in page
    assert "The fields are: id, city, amount" in mistake


async def test_a_handle_is_for_its_own_run_alone_and_the_limit_is_100_megabytes(serve):
    @tool(effect="read")
    def text(megabytes: int) -> str:
        """Return a long text."""
        return "line of text\n" * (megabytes * 1024 * 1024 // 13) + "the needle"

    def search(_):
        return call("read_result", handle=handle_in(told(agent.model, 1)[0]), search="NEEDLE")

    agent = scripted([text], [call("text", megabytes=5), call("text", megabytes=101)], search, "ok", search, "ok")
    client = await serve(agent)
    assert outcomes(await (await client.start("go")).wait()) == ["ok", "invalid_result", "ok"]
    cut, refused, found = told(agent.model)
    assert (len(cut) < 20_000, "100 MB" in refused, json.loads(found)["items"]) == (True, True, ["the needle"])
    assert outcomes(await (await client.start("go")).wait()) == ["failed"]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(JSON, st.integers(200, 400), st.none() | st.integers(1, 5))
@pytest.mark.slow
def test_a_shaped_result_fits_loses_nothing_and_says_when_it_is_cut(data, max_chars, max_items):
    shaped, whole = shape(data, "r_1", max_chars, max_items), data if isinstance(data, str) else dumps(data)
    assert len(shaped.text) <= max_chars
    assert (shaped.whole or shaped.text.encode()).decode() == whole
    assert ("was cut" in shaped.note) == (shaped.whole is not None) == (shaped.text != whole)
    if shaped.is_json:
        json.loads(shaped.text)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=40), st.booleans())
def test_sums_of_money_are_exact(cents, as_table):
    amounts = [each / 100 for each in cents]
    data = {"columns": ["a"], "rows": [[each] for each in amounts]} if as_table else [{"a": each} for each in amounts]
    (reading := stored_results.Reading(aggregate="sum", field="a")).add_whole(dumps(data))
    found = reading.result()["sum"]
    assert Decimal(str(found)) == Decimal(sum(cents)) / 100
