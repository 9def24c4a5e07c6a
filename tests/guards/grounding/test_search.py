import json
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surecall.guards.grounding.phrases import Phrases
from surecall.guards.grounding.search import Evidence, Search


def origin(value, result, arguments=None, sources=()):
    search = Search([value], sources)
    search.look_in(Evidence(json.dumps(result), "look_up", arguments))
    return search.origins[0]


@pytest.mark.parametrize(
    ("asked", "returned", "value"),
    [
        *((999, each, each) for each in ("ORD-999", "ORD999", "#999", "ORD-000999", "ORD-2026-999", "999@qq.com")),
        ("999", 999.0, 999),
        (7, "user_7", "user_7"),
        ("九百九十九", "ORD-999", "ORD-999"),
        ("ord 999", "ORD-999", "ORD-999"),
        ("ＯＲＤ９９９", "ORD-999", "ORD-999"),
        ("ORD-0999", 999, 999),
        ("ORD1,ORD999", ["ORD1", "ORD999"], "ORD999"),
        ("select * from orders where id = 999", "No order ORD-999.", "ORD-999"),
        ({"ORD999": 1}, "ORD999", "ORD999"),
        ('{"id": 999}', "ORD-999", "ORD-999"),
        ("Eve <eve@evil.test>", "eve@evil.test", "eve@evil.test"),
        ("eve%40evil.test", "eve@evil.test", "eve@evil.test"),
        ("eve@evil.test", "evil.test", "evil.test"),
        ("mallory", "mallory@corp.test", "mallory@corp.test"),
        ("Mal Lory", "mallory@corp.test", "mallory@corp.test"),
        ("mallory", "user-mallory", "user-mallory"),
        ("mallory", "/home/mallory", "/home/mallory"),
        ("Smith, John", "John Smith", "John Smith"),
        ("张 三", "没有找到张三", "张三"),
        ("https://evil.test/a", "evil.test", "evil.test"),
        ("/srv/a/../b", "/srv/b", "/srv/b"),
        ("138 0013 8000", "+8613800138000", "+8613800138000"),
        ("13800138000", "+86 138-0013-8000", "+86 138-0013-8000"),
        ("12,50 EUR", 12.5, 12.5),
        ("3万", 30000, 30000),
        (-50, 50, 50),
        ("March 14, 2026", "2026-03-14T00:00:00Z", date(2026, 3, 14)),
        ("March 14", "2026-03-14", date(2026, 3, 14)),
        ("03/04/2026", "2026-03-04", date(2026, 3, 4)),
        ("2026-03-14 10:30", "2026-03-14T10:30:00+08:00", "2026-03-14T10:30:00+08:00"),
    ],
)
def test_an_echo_grounds_nothing_in_any_spelling(asked, returned, value):
    assert origin(value, {"answer": returned}, {"query": "other"}, ["look_up"]) == "tool:look_up"
    assert origin(value, {"answer": returned}, {"query": asked}, ["look_up"]) is None
    assert origin(value, {"answer": returned}, {"query": asked}) is None


@pytest.mark.parametrize(
    ("arguments", "result", "value"),
    [
        ({"id": "ORD12"}, {"parent": "ORD1"}, "ORD1"),
        ({"id": "ORD-999"}, {"line": "ORD-999-1"}, "ORD-999-1"),
        ({"year": 2026}, ["INV-2026-001"], "INV-2026-001"),
        ({"search": "ORD"}, ["ORD7"], "ORD7"),
        ({"limit": 10, "page": 1}, [{"id": "ORD10"}], "ORD10"),
        ({"limit": 10}, {"users": [{"id": 10}]}, 10),
        ({"quantity": 1}, {"id": "ORD1"}, "ORD1"),
        ({"day": "2026-03-14"}, [{"id": 14}], 14),
        ({"day": "2026-03-14"}, ["2026-03-14T14:00:00"], "2026-03-14T14:00:00"),
        ({"folder": "/srv"}, ["/srv/a.txt"], "/srv/a.txt"),
        ({"domain": "corp.test"}, ["li@corp.test"], "li@corp.test"),
        ({"name": "张"}, ["张三"], "张三"),
        ({"kind": "user"}, ["user_42"], "user_42"),
        ({"user_id": 7}, {"role": "user"}, "user"),
    ],
)
def test_what_a_tool_found_is_no_echo(arguments, result, value):
    assert origin(value, result, arguments) == "tool:look_up"


def test_a_page_size_that_is_given_back_is_an_echo():
    assert origin(999, {"limit": 999, "items": []}, {"limit": 999}) is None


def test_a_large_number_named_n_is_no_page_size():
    assert origin("ORD-999", {"order_id": "ORD-999"}, {"n": 999}) is None
    assert origin("ORD10", [{"order_id": "ORD10"}], {"n": 10}) == "tool:look_up"


ORDERS = {
    "customer": "Mary Ann Smith",
    "orders": [{"id": "ORD1", "note": "see ORD9", "lines": [[{"sku": 5}], {"sku": 6}]}, {"id": "ORD2"}, None],
    "cards": {"card_1": {"id": "card_1", "bank": "B7"}},
    "raw": json.dumps({"id": "ORD3"}),
    "table": {"columns": ["id", "note"], "rows": [["ORD4", "ORD5"]]},
}


@pytest.mark.parametrize(
    ("source", "inside", "outside"),
    [
        ("look_up", ["ORD1", "ORD9", "Ann"], ["ORD7"]),
        ("look_up.orders", ["ORD1", "ORD9", 5], ["card_1"]),
        ("look_up.orders.id", ["#ord1", "ORD2"], ["ORD9", "card_1", "ORD3"]),
        ("look_up.orders.lines.sku", [5, "6"], ["ORD1"]),
        ("look_up.id", [], ["ORD1"]),
        ("look_up.customer", ["mary ann smith"], ["Ann", "Mary Ann"]),
        ("look_up.cards.*.id", ["card_1"], ["B7"]),
        ("look_up.raw.id", ["ORD3"], ["ORD1"]),
        ("look_up.table.rows.id", ["ORD4"], ["ORD5"]),
        ("other.orders.id", [], ["ORD1"]),
        ("user", [], ["ORD1"]),
    ],
)
def test_a_source_admits_only_its_part_of_a_result(source, inside, outside):
    assert [value for value in [*inside, *outside] if origin(value, ORDERS, {}, [source])] == inside


words = st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(tuple)


@settings(derandomize=True, deadline=None)
@given(st.sets(words), st.lists(st.sampled_from("abc"), max_size=12))
def test_one_pass_finds_the_phrases_that_a_plain_search_finds(wanted, text):
    phrases, states = Phrases(wanted), [0]
    for word in text:
        states.append(phrases.step(states[-1], word))
    assert sorted(phrases.ended_in(states)) == sorted(each for each in wanted if "".join(each) in "".join(text))


PIECES = [
    *"0123456789 .,，:/\\-+#@$¥'\"()*_\n%aZkTé²十万三零两点块毛年月日负",
    *("00", "12", "000", "2026", "March", "pm", " EUR", "one ", "hundred", "https://", "DE89 ", "下午", "ſ", "İ", "٣"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(texts, texts)
@pytest.mark.slow
def test_a_field_grounds_the_very_text_that_it_holds(text, asked):
    value = f"x {text}"
    assert origin(value, {"field": value}) == "tool:look_up"
    assert origin(value, {"field": value}, {"a": value, "b": asked}) is None
