import json
import re

import pytest

from surecall.tools.stored_results import Reading

IDS = [f"ORD{number}" for number in range(12000, 15000)]


def page(text):
    (reading := Reading(limit=100)).add_whole(text)
    return reading.result()["items"]


@pytest.mark.parametrize("text", [" ".join(IDS), "、".join(IDS), json.dumps([{"ids": IDS}])], ids=["en", "zh", "json"])
def test_a_page_is_not_cut_inside_a_value(text):
    shown = [found for piece in page(text) for found in re.findall(r"O\w*", piece)]
    assert shown and shown == IDS[: len(shown)]


def test_a_text_with_no_separator_is_still_read_whole():
    assert page("x" * 4500) == ["x" * 2000, "x" * 2000, "x" * 500]


@pytest.mark.parametrize(
    "question",
    [
        {"offset": 3, "limit": 4},
        {"field": "late", "offset": 1},
        {"aggregate": "min", "field": "name"},
        {"aggregate": "mean", "field": "late"},
        {"aggregate": "max", "field": "n", "group_by": "tags.0", "offset": 1},
        {"search": "ROW 7", "where": {"n": "7"}},
    ],
)
def test_a_list_in_parts_reads_as_it_does_whole(question):
    rows = [{"n": n, "name": f"row {n}", "tags": [n % 3], **({"late": n / 10} if n > 5 else {})} for n in range(9)]
    first, second, third = (json.dumps(rows[at : at + 3])[1:-1] for at in (0, 3, 6))
    (whole := Reading(**question)).add_whole(json.dumps(rows))
    expected = whole.result()
    for parts in ([f"[{first}", f",{second}", f",{third}]"], [f"[{first}", f",{second},{third}", "]"]):
        reading = Reading(**question)
        for part in parts:
            reading.add_part(part.encode())
        assert reading.result() == expected
