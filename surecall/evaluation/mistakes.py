"""What a case says that no model could live up to, or that could never apply."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jsonschema_rs

from surecall._utils.text import dumps
from surecall.evaluation.cases import Case, Expected
from surecall.evaluation.matching import MATCHERS, NUMBER, matcher, matches
from surecall.guards.permissions import forbidden
from surecall.protocol.reasons import Reason
from surecall.protocol.runs import Principal
from surecall.tools.declaration import AnyTool

Place = tuple[str | int, ...]
Mistakes = Iterator[tuple[Place, str]]
_DATE = jsonschema_rs.validator_for({"format": "date"}, validate_formats=True)


def mistakes(case: Case, tools: Mapping[str, AnyTool]) -> Mistakes:
    for name in case.results:
        if name not in tools:
            yield ("results", name), f"the agent has no tool named {name}{_nearest(name, tools)}"
    for number, turn in enumerate(case.turns):
        for field in ("expect", "allow", "never"):
            for place, call in _calls(getattr(turn, field) or [], ("turns", number, field)):
                if (tool := tools.get(call.tool)) is None:
                    yield (*place, "tool"), f"the agent has no tool named {call.tool}{_nearest(call.tool, tools)}"
                elif field == "expect" and call.outcome == "ok" and (why := _forbidden(tool, case)):
                    yield place, f"{why} Give the case roles."
                else:
                    yield from _in_arguments(call, tool, place)


def _forbidden(tool: AnyTool, case: Case) -> Reason | None:
    return forbidden(tool.name, tool.policy.effect, tool.policy.roles, Principal(roles=case.roles))


def _calls(listed: list[Expected], place: Place) -> Iterator[tuple[Place, Expected]]:
    for number, each in enumerate(listed):
        if each.tool:
            yield (*place, number), each
        yield from _calls(each.one_of, (*place, number, "one_of"))
        yield from _calls(each.any_order, (*place, number, "any_order"))


def _in_arguments(call: Expected, tool: AnyTool, place: Place) -> Mistakes:
    schema = tool.parameters.schema
    for name, expected in call.arguments.items():
        here = (*place, "arguments", name)
        if name in schema["properties"]:
            if call.outcome == "ok" and (problem := _misfit(expected, schema["properties"][name])):
                yield here, f"{name}: {problem}"
        elif not schema.get("additionalProperties"):
            yield here, f"{tool.name} has no parameter named {name}{_nearest(name, schema['properties'])}"


def _misfit(expected: Any, schema: Any) -> str | None:
    """Looks for the places where another spelling would make a miss of every right call."""
    name, operand = matcher(expected)
    if name == "one_of":
        return next(filter(None, (_misfit(each, schema) for each in operand)), None)
    if name or expected is None or not isinstance(schema, dict):
        return None
    if branches := [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]:
        problems = [_misfit(expected, each) for each in branches]
        return problems[0] if all(problems) else None
    if isinstance(expected, dict) and schema.get("type") in ("string", "integer", "number", "boolean", "array"):
        return f"{' with '.join(expected)} is not a matcher: use one of {', '.join(MATCHERS)}"
    if schema.get("type") in ("integer", "number") and not NUMBER.fullmatch(str(expected)):
        return f"write {dumps(expected)} as a number, such as 1200.5"
    if schema.get("type") == "boolean" and not (matches(expected, True) or matches(expected, False)):
        return f"write {dumps(expected)} as true or false"
    if "enum" in schema and not any(matches(expected, each) for each in schema["enum"]):
        return f"{dumps(expected)} is not one of {dumps(schema['enum'])}"
    if schema.get("format") == "date" and not _DATE.is_valid(str(expected)):
        return f"write {expected} as year-month-day, such as 2024-03-09"
    return None


def _nearest(name: str, known: Collection[str]) -> str:
    return "".join(f". Is it {each}?" for each in difflib.get_close_matches(name.lower()[:100], list(known), n=1))
