import json

import pytest

from surecall import SurecallError
from surecall.routing.files import read_cases, read_tools

TOOLS = [{"name": "a", "inputSchema": {"type": "object"}}, {"type": "function", "function": {"name": "b"}}]


@pytest.mark.parametrize(
    "text",
    ["\n\n".join(map(json.dumps, TOOLS)), json.dumps(TOOLS), json.dumps(TOOLS, indent=2), json.dumps({"tools": TOOLS})],
)
def test_tools_are_lines_or_one_array(tmp_path, text):
    (file := tmp_path / "tools").write_text(text, "utf-8-sig", newline="\r\n")
    assert [card.name for card in read_tools(file)] == ["a", "b"]


def test_one_case_may_name_its_tools(tmp_path):
    (file := tmp_path / "cases").write_text(json.dumps({"query": "hi", "tools": ["a"]}, indent=2))
    assert [case.query for case in read_cases(file)] == ["hi"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[\n{"name": "a"}\n{"name": "b"}]', "line 3: not JSON"),
        ("[]", "no tools"),
        ('[{"name": "a"}, {}]', "item 2: name"),
    ],
)
def test_a_bad_array_names_the_place(tmp_path, text, words):
    (file := tmp_path / "tools").write_text(text)
    with pytest.raises(SurecallError, match=words):
        read_tools(file)
