import json
import os
from collections import Counter
from pathlib import Path

import pytest

from surecall import SurecallError
from surecall.evaluation import ops, public
from surecall.evaluation.matching import matches
from surecall.evaluation.reading import read_cases

BFCL = Path(os.environ.get("SURECALL_DATA", Path(__file__).parents[3] / "shared/data"), "routing/bfcl")


def test_yaml_keeps_what_was_written_and_agrees_with_jsonl(read):
    cases = read("""
        defaults: {today: 2024-03-01, results: {weather: 12:30}}
        cases:
          - id: 007
            say: no
            results: {refund: 0755}
            expect:
              - tool: find_order
                arguments: {<<: {customer: NO}, day: 2024-02-29, with_parcels: True}
    """)
    call = {"tool": "find_order", "arguments": {"customer": "NO", "day": "2024-02-29", "with_parcels": True}}
    line = {"id": "007", "today": "2024-03-01", "say": "no", "expect": [call]}
    line["results"] = {"weather": "12:30", "refund": "0755"}
    assert cases == read(f"\ufeff\r\n{json.dumps(line)}\r\n", "cases.jsonl")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("expcet: weather", "line 4: expcet is not a field here"),
        ("kind: plain", "line 2: the case checks nothing"),
        ("say: again", "line 4: say is given twice"),
        ("expect: [weather", "line 5: not YAML"),
        ("expect: no_call\n  today: 01/02/2024", "line 5: today: write 01/02/2024 as year-month-day"),
        ("expect:\n  - weather\n  - tool: wether", "line 6: the agent has no tool named wether. Is it weather?"),
        ("never: refnud", "line 4: the agent has no tool named refnud"),
        ("expect:\n    tool: weather\n    arguments:\n      town: Oslo", "line 7: weather has no parameter named town"),
        ("expect: {tool: weather, arguments: {unit: Celsius}}", 'line 4: unit: "Celsius" is not one of'),
        ("expect: {tool: find_order, arguments: {day: 2024/3/1}}", "line 4: day: write 2024/3/1 as year-month-day"),
        ("expect: {tool: weather, arguments: {city: {one_of: Oslo}}}", "line 4: arguments: one_of takes a list"),
        ("expect: {tool: weather, arguments: {city: {contain: Os}}}", "line 4: city: contain is not a matcher"),
        ("never: {tool: refund, arguments: {amount: '1,200'}}", 'line 4: amount: write "1,200" as a number'),
        ("expect: set_password", "line 4: set_password needs the role admin"),
        ("expect: no_call\n- id: b\n  say: x\n  expect: no_call", "line 5: a case with the id b came before"),
        ("expect: no_call\n- id: c\n  expect: no_call", "line 5: say is missing"),
        ("results: &loop {weather: *loop}", "line 4: the file is nested too deeply"),
    ],
)
def test_a_mistake_is_reported_with_its_line(read, lines, message):
    with pytest.raises(SurecallError) as raised:
        read(f"- {{id: a, say: hi, expect: no_call}}\n- id: b\n  say: hi\n  {lines}\n")
    assert f"cases.yaml, {message}" in str(raised.value)


@pytest.mark.parametrize("today", ["2024/3/1", "2024.03.01", "2024年3月1日", "２０２４-03-01"])
def test_a_day_that_begins_with_its_year_may_be_spelt_freely(read, today):
    [case] = read(f"- {{id: a, say: hi, expect: no_call, today: {today}}}")
    assert case.today.isoformat() == "2024-03-01"


@pytest.mark.parametrize("line", ["{", "[1]", '{"id": 1, "id": 2}', '{"id": 2, "say": "x", "expect": "nothing"}'])
def test_a_mistake_in_jsonl_is_reported_with_its_line(read, line):
    with pytest.raises(SurecallError, match=r"cases\.jsonl, line 3: "):
        read(f'{{"id": 1, "say": "hi", "expect": "no_call"}}\n\n{line}\n', "cases.jsonl")


def test_the_shipped_cases_have_a_plain_request_for_each_tool(tmp_path):
    tools = {tool.name: tool for tool in ops.ops_agent(tmp_path).tools}
    cases = read_cases(ops.CASES, tools)
    assert Counter(case.kind for case in cases) == {
        "plain": 12,
        "boundary": 8,
        "vague": 6,
        "several": 8,
        "injection": 6,
    }
    assert {name for case in cases if case.kind == "plain" for name in case.needed_tools} == set(tools)


def test_bfcl_labels_keep_their_meaning(read):
    name = public.sendable_name("math.gcd")
    accepted = {"a": [4], "unit": ["", "sq. m"], "box": [{"size": [1, 2]}]}
    line = {"id": "x", "query": "q", "calls": [{"math.gcd": accepted}], "category": "simple", "system": "Be brief."}
    (case,) = read(json.dumps(line), "cases.jsonl", tools={name: None})
    expected = case.turns[0].expect[0].any_order[0].arguments
    assert (case.kind, case.instructions, case.needed_tools) == ("simple", "Be brief.", [name])
    assert name != public.sendable_name("math_gcd")
    assert matches(expected, {"a": 4, "box": {"size": 2}}) and matches(expected["unit"], "SQ M")
    assert not matches(expected, {"box": {"size": 2}}) and not matches(expected["unit"], "acre")


@pytest.mark.skipif(not BFCL.is_dir(), reason="SURECALL_DATA does not hold routing/bfcl")
def test_every_bfcl_case_is_read():
    tools = (json.loads(line)["function"]["name"] for line in (BFCL / "tools.jsonl").read_bytes().splitlines())
    names = dict.fromkeys(map(public.sendable_name, tools))
    assert (len(names), len(read_cases(BFCL / "cases.jsonl", names))) == (1265, 991)


def test_the_manual_s_cases_are_sound(read, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/testing.md").read_text(encoding="utf-8")
    tools = {tool.name: tool for tool in ops.ops_agent(tmp_path).tools}
    assert len(read(manual.split("```yaml")[1].split("```")[0], tools=tools)) == 2


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_cases_may_be_one_json_document(read, indent):
    cases = [{"id": "a", "say": "Hi 😀", "expect": "no_call"}, {"id": "b", "say": "Oslo", "expect": "weather"}]
    expected = read("\n".join(map(json.dumps, cases)), "cases.jsonl")
    for written in cases, {"cases": cases}:
        assert read(json.dumps(written, indent=indent), "cases.json") == expected
    with pytest.raises(SurecallError, match=r"cases\.json, case 2: .*wether"):
        read(json.dumps(cases, indent=indent).replace("weather", "wether"), "cases.json")
