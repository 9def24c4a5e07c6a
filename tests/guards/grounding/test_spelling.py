from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import combinations
from pathlib import Path
from uuid import UUID

import pytest
from pydantic import SecretStr

from surecall.guards.grounding import comparable

AN_ID = "123e4567-e89b-12d3-a456-426614174000"

# Stored keys are hashes of these spellings, so no row may ever change.
SPELLINGS = {
    "ord1": ["ORD1", "ord1", "#ORD1", "ＯＲＤ１", "＃ord1", " ORD1\n", "ORD\u200b1"],
    "ord-1": ["ORD-1", "ORD–1"],
    "ord01": ["ORD01"],
    "5": [5, "5", 5.0, "5.0", "5.00", Decimal("5.00"), "#5", "５"],
    "005": ["005"],
    "-5": [-5, "-5", "−5"],
    "0": [0, -0.0, "-0", Decimal("0.00")],
    "1200": [1200, "1,200", Decimal("1.2E+3")],
    "101,102": ["101,102", "101，102"],
    "101102": [101102],
    "1.1": [1.1, "1.1", Decimal("1.10")],
    "1.10": ["1.10"],
    "0.0000001": [1e-7, Decimal("1E-7")],
    "1000000000000000000000": [1e21, 10**21],
    "9007199254740993": [2**53 + 1],
    "1": [1],
    "true": [True, "True"],
    "NULL": [None],
    "null": ["NULL"],
    "": ["", " "],
    "#": ["#"],
    "10²": ["10²"],
    "o'brien@corp.com": ["O’Brien@Corp.com"],
    "straße": ["Straße"],
    "strasse": ["STRASSE"],
    "mary ann": ["Mary  Ann"],
    "maryann": ["MaryAnn"],
    "北京市朝阳区88号": ["北京市 朝阳区 88 号"],
    "/srv/Data": ["/srv/Data", "/srv/Data/", Path("/srv/Data")],
    "/srv/data": ["/srv/data"],
    "/": ["/"],
    "docs/A.md": ["docs/A.md"],
    "docs/a.md": ["docs/a.md"],
    "c:\\users\\bob": ["C:\\Users\\Bob", "c:/users/bob/"],
    "https://corp.com/A": ["HTTPS://Corp.com/A", "https://corp.com/A/"],
    "https://corp.com/a": ["https://corp.com/a"],
    "s3://logs/a/": ["s3://logs/a/"],
    "s3://logs/a": ["s3://logs/a"],
    "2026-03-14": [date(2026, 3, 14), "2026/3/14", "March 14, 2026", "2026年3月14日"],
    "2026-03-14T09:26:53+00:00": [datetime(2026, 3, 14, 9, 26, 53, tzinfo=UTC), "2026-03-14T17:26:53+08:00"],
    "2026-03-14T09:26:53": ["2026-03-14 09:26:53"],
    "03/04/2026": ["03/04/2026"],
    "13800138000": ["138 0013 8000", "138-0013-8000", 13800138000],
    "+8613800138000": ["+86 138 0013 8000", "+8613800138000"],
    "de89370400440532013000": ["DE89 3704 0044 0532 0130 00", "DE89370400440532013000"],
    "1001-12": ["1001-12"],
    "100-112": ["100-112"],
    "192.168.1.11": ["192.168.1.11"],
    "192.168.11.1": ["192.168.11.1"],
    AN_ID.replace("-", ""): [AN_ID, AN_ID.upper(), UUID(AN_ID), UUID(AN_ID).hex],
    "001A0000006Vm9r": ["001A0000006Vm9r"],
    "001A0000006Vm9R": ["001A0000006Vm9R"],
    '"Pin"': [SecretStr("Pin"), b"Pin"],
    '"pin"': [SecretStr("pin")],
    'LIST["ord1","5"]': [["#ORD1", 5], ("ord1", "5")],
    'LIST["5","ord1"]': [[5, "ORD1"]],
    'MAP{"a":"ord1","b":"5"}': [{"b": 5.0, "a": "ORD1"}],
}


@pytest.mark.parametrize(("spelling", "values"), SPELLINGS.items())
def test_each_way_to_write_a_value_has_its_one_spelling(spelling, values):
    assert [comparable(value) for value in values] == [spelling] * len(values)


def test_a_text_cannot_pass_for_a_list_or_a_mapping():
    values = [["a"], comparable(["a"]), {"a": 1}, comparable({"a": 1}), None, comparable(None)]
    assert all(comparable(one) != comparable(other) for one, other in combinations(values, 2))
