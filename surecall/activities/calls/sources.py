"""Refusing a source of `Grounded`, or a trusted field, that could never give a value."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import PydanticInvalidForJsonSchema

from surecall.guards.grounding.search import USER, split_source
from surecall.guards.grounding.trust import overlaps
from surecall.guards.parameter_guards import Grounded
from surecall.protocol.errors import DeclarationError
from surecall.tools.declaration import AnyTool
from surecall.tools.schema.json_schema import branches

_SINGLE = ("integer", "number", "boolean", "null")


def require_sources_work(tools: Iterable[AnyTool]) -> None:
    """Takes the tools of an agent and of all its child agents, since the family shares its results."""
    tools = list(tools)
    for tool in tools:
        for field in tool.policy.trusted_fields:
            if not _may_return(tool, tuple(field.split("."))):
                raise DeclarationError(f"tool {tool.name}: trusted names {field}, but its result has no such field")
        for parameter, guard in tool.parameters.declared_guards:
            if isinstance(guard, Grounded) and (problem := _problem_of(guard, tools)):
                raise DeclarationError(f"tool {tool.name}: parameter `{parameter}` is {guard!r}, but {problem}")


def _problem_of(guard: Grounded, tools: Sequence[AnyTool]) -> str | None:
    for name, path in (split_source(source) for source in guard.sources if source != USER):
        named = [tool for tool in tools if tool.name == name]
        if not named:
            nearest = difflib.get_close_matches(name, [USER, *(tool.name for tool in tools)], n=1)
            advice = f"did you mean {nearest[0]}?" if nearest and nearest[0] != name else "add it to tools"
            return f"there is no tool named {name!r}: {advice}"
        if "" in path or any("[" in step for step in path):
            return f"a path is field names with dots between them, as in {name}.items.id: it passes through lists"
        if not (trusted := [tool for tool in named if tool.policy.trusted]):
            return f"the results of {name} are not trusted: name a tool that has trusted=True"
        if path and not any(_may_return(tool, path) for tool in trusted):
            return f"what {name} returns has no field {'.'.join(path)}"
        if not any(tool.policy.trusted is True or overlaps(path, tool.policy.trusted_fields) for tool in trusted):
            return f"{name} does not trust its field {'.'.join(path)}: add that to its `trusted`"
    return None


def _may_return(tool: AnyTool, path: tuple[str, ...]) -> bool:
    """Whether a tool's return type can have this path. A text may hold JSON, and a plain `dict` may hold anything."""
    try:
        schemas = [tool.returns.json_schema(mode="serialization", by_alias=by_alias) for by_alias in (False, True)]
    except PydanticInvalidForJsonSchema:
        return True
    return any(_has_path(schema, path) for schema in schemas)


def _has_path(root: dict[str, Any], path: tuple[str, ...]) -> bool:
    waiting: list[tuple[Any, int]] = [(root, 0)]
    seen: list[tuple[Any, int]] = []
    while waiting:
        if (step := waiting.pop()) in seen:  # a type may hold itself
            continue
        seen.append(step)
        schema, depth = step
        if depth == len(path):
            return True
        for option in branches(schema, root):
            fields = option.get("properties")
            if option.get("type") == "array":
                waiting += [(item, depth) for item in option.get("prefixItems", [option.get("items", True)])]
            elif fields is not None and not option.get("additionalProperties"):
                waiting += [(field, depth + 1) for key, field in fields.items() if path[depth] in (key, "*")]
            elif isinstance(values := option.get("additionalProperties"), dict) and fields is None:
                waiting.append((values, depth + 1))
            elif option.get("type") not in _SINGLE:
                return True
    return False
