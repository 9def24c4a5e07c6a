from dataclasses import dataclass, replace
from datetime import date
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

from surecall.guards.refusal import Refusal
from surecall.tools.long_lists import LongList, require_within_limit
from surecall.tools.shaping import as_json, shape

SECRETS = ["s3cret-word"]


class Row(BaseModel):
    id: int
    day: date = date(2026, 3, 14)
    note: str = "北京 s3cret-word"


ROWS = [{"id": number} for number in range(11_000)]


def in_pieces(value, kind, max_chars=500):
    long_list = LongList.find(value, adapter := TypeAdapter(kind), max_chars)
    parts = []
    listed = long_list.in_parts(as_json(long_list.start, adapter, SECRETS), SECRETS, False, parts.append)
    shaped = listed.shape("r_1", max_chars, None)
    return replace(shaped, whole=shaped.whole + b"".join(parts))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (ROWS, list[Row]),
        (ROWS, list[Row] | None),
        ({"before": [1], "page": {"rows": ROWS, "after": float("nan")}}, Any),
        ({"rows": ROWS, "nearly as many": ROWS[:9000]}, dict[str, list[Row]]),
        (["长" * 600, *range(6000)], list),
    ],
)
def test_a_long_list_comes_out_as_it_would_in_one_piece(value, kind):
    assert in_pieces(value, kind) == shape(as_json(value, TypeAdapter(kind), SECRETS), "r_1", 500, None)


@pytest.mark.parametrize(
    "kind", [set[int], Annotated[list[int], Field(max_length=9000)], Annotated[list[int], AfterValidator(sorted)]]
)
def test_a_type_that_judges_the_whole_list_gets_the_whole_list(kind):
    assert LongList.find(list(range(11_000)), TypeAdapter(kind), 500) is None


def test_a_late_item_of_the_wrong_type_is_found():
    with pytest.raises(Refusal, match=r"from item 10000.*1000\.id"):
        in_pieces([*ROWS, {"id": "none"}], list[Row])


class Report(BaseModel):
    lines: list[str]
    notes: list[str] = Field([], exclude=True)


@dataclass
class Page:
    report: Report


def test_a_result_of_any_type_is_measured_before_it_is_converted_whole():
    lines = ["x" * 100_000] * 100_000  # 10 GB as JSON
    for value in (lines, Report(lines=lines), {"pages": (Page(Report(lines=lines)),)}):
        with pytest.raises(Refusal, match="100 MB"):
            require_within_limit(value)
    require_within_limit(Report(lines=[lines[0], *["x"] * 200_000], notes=lines))  # its first line misleads a guess


def test_a_list_that_is_plainly_too_large_is_refused_before_a_part_is_stored():
    long_list, parts = LongList.find(["x" * 100] * 2_000_000, TypeAdapter(list[str]), 500), []
    with pytest.raises(Refusal, match="100 MB"):
        long_list.in_parts(long_list.start, [], False, parts.append)
    assert parts == []
