import json
import sys

import pytest
import typer
from typer.testing import CliRunner

from surecall.cli.route import route
from surecall.protocol.errors import SurecallError

TOOLS = [
    {"type": "function", "function": {"name": "shop.refund", "description": "Refund.", "requests": ["我要退款"]}},
    {"name": "weather.get", "description": None, "inputSchema": {"properties": {"forecastDays": {}}}},
]
CASES = [
    {"id": "a", "query": "the forecast\u2028please", "tools": ["weather.get"]},
    {"id": 2, "query": "退款", "tools": ["weather.get"]},
]


def lines(rows, end="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + end for row in rows)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(route)

    def run(*arguments, tools=None, cases=None):
        (tmp_path / "T").write_bytes((tools or lines(TOOLS)).encode())
        (tmp_path / "C").write_bytes((cases or lines(CASES)).encode())
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return run


def test_json_gives_one_line_a_case_and_reads_no_label(run):
    cases = "\ufeff" + lines([case | {"tools": 7} for case in CASES], "\r\n\r\n")
    assert run("--tools", "T", "--cases", "C", "--json", cases=cases) == lines(
        [{"id": "a", "tools": ["weather.get", "shop.refund"]}, {"id": 2, "tools": ["shop.refund", "weather.get"]}]
    )


def test_a_file_is_scored(run):
    assert "All needed tools among a mean of" in run("--tools", "T", "--cases", "C")
    assert run("--tools", "T", "--cases", "C", "--top", "1", cases=lines([*CASES, {"query": "refund"}])) == (
        "2: missed weather.get\nrefund: offered shop.refund\nAll needed tools in the top 1: 1 of 2 cases (50.0%)\n"
    )


def test_one_request_is_explained_as_plain_text(run):
    tools = lines([{"name": "refund\x1b[2J"}])
    assert run("refund", "--tools", "T", tools=tools) == " 1. refund\\u001b[2J  #1 by keywords for the request\n"
    assert json.loads(run("refund", "--tools", "T", "--json"))["tools"] == ["shop.refund", "weather.get"]


def test_an_agent_brings_its_tools_and_its_router(run, tmp_path, monkeypatch):
    (tmp_path / "routed_shop.py").write_text('''
from surecall import Agent, tool
from surecall.routing import Intent, Router
from surecall.tools.declaration import ToolSource

@tool(effect="read")
def stock() -> int:
    """Count the stock."""

@tool(effect="read")
def price() -> int:
    """Give the price."""

class Prices(ToolSource):
    async def open(self):
        return [price]

    async def close(self):
        print("closed")

router = Router(nodes={"split": lambda state: {"intents": [Intent("price")]}})
agent = Agent(name="shop", model="local", tools=[stock, Prices()], router=router)
''')
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert run("stock", "--agent", "routed_shop:agent").startswith("closed\n 1. price")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tools": lines(TOOLS) + "{oops"}, "T, line 3: not JSON"),
        ({"tools": json.dumps([*TOOLS, 7])}, "T, item 3: not a JSON object"),
        ({"tools": lines(TOOLS * 2)}, "T, line 3: a tool named 'shop.refund' came before"),
        ({"tools": '{"function": {}}'}, "T, line 1: name: Field required"),
        ({"tools": "\n"}, "T is empty"),
        ({"cases": '{"id": 1}'}, "C, line 1: query: Field required"),
        ({"cases": '{"query": "x", "tools": ["nope"]}'}, "C, line 1: there is no tool named 'nope'"),
    ],
)
def test_a_mistake_in_a_file_is_reported_with_its_line(run, files, message):
    with pytest.raises(SurecallError, match=message):
        run("--tools", "T", "--cases", "C", **files)


def test_a_file_past_the_limit_is_refused(run, tmp_path):
    with (huge := tmp_path / "huge.jsonl").open("wb") as file:
        file.truncate(50_000_001)
    with pytest.raises(SurecallError, match="larger than 50 MB"):
        run("x", "--tools", str(huge))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tools", "T"], "either one request or --cases"),
        (["x"], "either --tools FILE or --agent"),
        (["x", "--tools", "absent"], "Cannot read absent"),
    ],
)
def test_wrong_arguments(run, arguments, message):
    with pytest.raises(SurecallError, match=message):
        run(*arguments)
