"""Tools and cases in the format of the Berkeley Function Calling Leaderboard (BFCL), with all tools in one pool."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from surecall._utils.text import digest
from surecall.agent import BUILT_IN_TOOLS, Agent
from surecall.routing.files import read_tools
from surecall.tools.declaration import TOOL_NAME, AnyTool, Tool

_FORM = "calls must be as in BFCL: [{tool: {parameter: [accepted values]}}]"


def agent_of(path: Path) -> Agent:
    tools = [
        Tool.from_schema(
            _never_called,
            name=sendable_name(card.name),
            description=card.description.strip() or card.name,
            parameters=card.parameters,
            effect="read",
        )
        for card in read_tools(path)
    ]
    return Agent(name="eval", tools=tools, timezone="UTC")


def _never_called(*_: Any) -> NoReturn:
    raise AssertionError("a tool that a file describes has no code")


def sendable_name(name: str) -> str:
    """Providers refuse dots. The ending keeps `math.gcd` apart from `math_gcd`."""
    if TOOL_NAME.fullmatch(name) and name not in BUILT_IN_TOOLS:
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:60]}_{int(digest(name), 16) % 1000:03}"


def is_case(line: Any) -> bool:
    return isinstance(line, dict) and "query" in line and "calls" in line


def as_case(line: dict[str, Any], tools: Mapping[str, AnyTool]) -> dict[str, Any]:
    """BFCL has no results, so what a model does after the calls is not judged."""
    if not isinstance(line["calls"], list) or not all(isinstance(each, dict) for each in line["calls"]):
        raise ValueError(_FORM)
    calls = []
    for name, parameters in (pair for each in line["calls"] for pair in each.items()):
        if sendable_name(name) not in tools:
            raise ValueError(f"there is no tool named {name}: give this set's tools with --tools")
        if not isinstance(parameters, dict):
            raise ValueError(_FORM)
        calls.append({"tool": sendable_name(name), "arguments": _fields(parameters), "result": "Done."})
    return {
        "id": line.get("id"),
        "kind": line.get("category", "plain"),
        "instructions": line.get("system", ""),
        "check_ending": False,
        "say": line["query"],
        "expect": [{"any_order": calls}] if calls else [],
    }


def _fields(accepted: dict[str, Any]) -> dict[str, Any]:
    """An empty string among the accepted values means that the field may be left out."""
    return {
        name: {"one_of": [None if each == "" else _value(each) for each in values] + [""] * ("" in values)}
        if isinstance(values, list) and values
        else _value(values)
        for name, values in accepted.items()
    }


def _value(value: Any) -> Any:
    if isinstance(value, dict):
        return _fields(value)
    if isinstance(value, list):
        return [_value(each) for each in value]
    return {"like": value} if isinstance(value, str) and value else value
