import json
import re

import pytest

from surecall.tools.stored_results import read

IDS = [f"ORD{number}" for number in range(12000, 15000)]


def page(text):
    unset = dict.fromkeys(["search", "where", "aggregate", "field", "group_by"])
    return read(text, offset=0, limit=100, **unset)["items"]


@pytest.mark.parametrize("text", [" ".join(IDS), "、".join(IDS), json.dumps([{"ids": IDS}])], ids=["en", "zh", "json"])
def test_a_page_is_not_cut_inside_a_value(text):
    shown = [found for piece in page(text) for found in re.findall(r"O\w*", piece)]
    assert shown and shown == IDS[: len(shown)]


def test_a_text_with_no_separator_is_still_read_whole():
    assert page("x" * 4500) == ["x" * 2000, "x" * 2000, "x" * 500]
