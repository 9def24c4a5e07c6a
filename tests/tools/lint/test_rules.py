import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import pytest
import typer
from pydantic import Field
from typer.testing import CliRunner

from surecall import Example, Key, Meanings, Unit, tool
from surecall.cli.lint import lint
from surecall.routing import ToolCard
from surecall.tools.lint.rules import find_problems

PURPOSE = "Look up an order. Use when the user names one."


def rules(*tools):
    return [finding.rule for finding in find_problems(tools)]


def field(kind, description, **more):
    return {"type": kind, "description": description, **more}


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (PURPOSE, []),
        ("查询订单。当用户给出订单号时使用。", []),
        ("", ["when-to-use"]),
        ("Looks up an order.", ["when-to-use"]),
        ("查询订单的创建时间。", ["when-to-use"]),
        ("Performs any account operation. Use when in doubt.", ["does-everything"]),
        ("万能助手，用于各类请求。", ["does-everything"]),
    ],
)
def test_descriptions(description, expected):
    assert rules(ToolCard("t", description, {})) == expected


@pytest.mark.parametrize(
    ("name", "schema", "expected"),
    [
        ("city", {"type": "string"}, ["undescribed-parameter"]),
        ("stops", field("array", "Stops.", items={"properties": {"city": {}}}), ["undescribed-parameter"]),
        ("level", field("integer", "How urgent it is.", enum=[1, 2, 3]), ["undescribed-values"]),
        ("level", field("string", "紧急程度", enum=["P0", "P1"]), ["undescribed-values"]),
        ("level", field("string", "P0是最急，P1是一般", enum=["P0", "P1"]), []),
        ("metric", field("string", "The metric.", enum=["count", "avg_amount"]), ["undescribed-values"]),
        ("sort", field("string", "The direction of the list.", enum=["ascending", "descending"]), []),
        ("language", field("string", "The language of the reply.", enum=["fr", "de"]), []),
        ("timeout", field("number", "When to give up."), ["no-unit"]),
        ("timeout", field("number", "When to give up, in seconds."), []),
        ("timeout_ms", field("number", "When to give up."), []),
        ("value", {"anyOf": [{"type": "number"}, {"type": "null"}], "description": "退款金额"}, ["no-unit"]),
        ("amount", field("number", "退款金额（元）"), []),
        ("price_id", field("integer", "Which price."), []),
        ("state", field("string", "One of open, closed or merged."), ["should-be-enum"]),
        ("state", field("string", "订单状态：待付款、已发货或已完成"), ["should-be-enum"]),
        ("city", field("string", "A city, such as 'Paris' or 'Rome'."), []),
        ("city", field("string", "城市，例如北京、上海"), []),
        ("user", field("string", "The user's id or name."), []),
        (
            "action",
            field("string", "What to do.", enum=["get_user", "create_user", "delete_user"]),
            ["does-everything"],
        ),
        ("action", field("string", "What to do.", enum=["play", "pause", "stop"]), []),
        ("day", field("string", "The day.", format="date", examples=["2024-01-31", "Monday"]), ["bad-example"]),
        ("broken", {"$ref": "#/nowhere"}, ["unusable-schema"]),
        ("broken", field("object", "Broken.", properties=[1]), ["unusable-schema"]),
    ],
)
def test_parameters(name, schema, expected):
    assert rules(ToolCard("t", PURPOSE, {"properties": {name: schema}})) == expected


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        (("get_order", PURPOSE), ("fetch_purchase", PURPOSE), True),
        (("find_orders", "Find a customer's orders."), ("order_finder", "Finds the orders of a customer."), True),
        (("weather", "查询指定城市的天气预报"), ("get_weather", "查询指定城市的天气预报。"), True),
        (("get_order", PURPOSE), ("get_invoice", "Look up an invoice. Use when the user names one."), False),
        (("add_user", "添加一个用户"), ("delete_user", "删除一个用户"), False),
        (("a", ""), ("b", ""), False),
    ],
)
def test_tools_that_are_too_alike(first, second, alike):
    assert ("too-alike" in rules(ToolCard(*first, {}), ToolCard(*second, {}))) is alike


def test_a_parameter_may_be_described_in_the_tool_s_own_text():
    schema = {"properties": {"timeout": {"type": "number"}}}
    assert rules(ToolCard("t", f"{PURPOSE}\nArgs:\n  timeout (float): In seconds.", schema)) == []


def test_only_a_declared_tool_s_bad_example_is_found():
    @tool(effect="write", examples=[Example("退 5 元", {"amount": 5}), Example("退一点", {"amount": -1})])
    def refund(
        amount: Annotated[float, Field(gt=0), Unit("CNY")],
        route: Annotated[Literal["A", "B"], Meanings({"A": "to the card", "B": "as credit"})] = "A",
    ):
        """Pay money back."""

    (finding,) = find_problems([refund])
    assert (finding.tool, finding.rule) == ("refund", "bad-example")
    assert "退一点" in finding.problem
    assert "greater than 0" in finding.problem


def run(*arguments):
    app = typer.Typer()
    app.command()(lint)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_command_reads_a_file(tmp_path):
    file = tmp_path / "tools.jsonl"
    file.write_text(json.dumps({"name": "查\x1b[2J", "description": "查询订单"}))
    shown, listed = run("--tools", file), run("--tools", file, "--json")
    assert (shown.exit_code, listed.exit_code) == (1, 1)
    assert shown.output.startswith("查\\u001b[2J: when-to-use: ")
    assert [sorted(finding) for finding in json.loads(listed.output)] == [["cure", "problem", "rule", "tool"]]
    assert run("--tools", file, "--ignore", "when-to-use").exit_code == 0
    assert "The rules are" in str(run("--tools", file, "--ignore", "when").exception)
    assert "Give either" in str(run().exception)


def test_the_command_opens_an_agent_s_sources(tmp_path, monkeypatch):
    script = Path(__file__).parents[1] / "sources" / "unruly_server.py"
    tools = [{"name": "find", "description": PURPOSE, "inputSchema": {"properties": {"q": {}}}}]
    config = {"s": {"command": sys.executable, "args": [str(script)], "env": {"TOOLS": json.dumps(tools)}}}
    module = f"from surecall import Agent, MCPServers\nagent = Agent(name='a', tools=[MCPServers({config!r})])"
    (tmp_path / "linted.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert run("linted:agent").output.startswith("s__find: undescribed-parameter: `q`")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"effect": "dangerous"}, ["no-key"]),
        ({"effect": "dangerous", "key": Key("order")}, []),
        ({"effect": "dangerous", "repeatable": True}, []),
        ({"effect": "write"}, []),
    ],
)
def test_a_dangerous_tool_needs_a_key(options, expected):
    def cancel(order: Annotated[str, "The order's id."]) -> None:
        """Cancel an order. Use when the user asks for that."""

    assert rules(tool(**options)(cancel)) == expected
