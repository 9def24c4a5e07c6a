"""What all sources of many tools share: their tools' names, and the options that a user gives them."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from surecall._utils.text import digest
from surecall.guards.parameter_guards import AnyGuard
from surecall.protocol.errors import DeclarationError
from surecall.protocol.payloads import Effect
from surecall.tools.declaration import TOOL_NAME, AnyTool
from surecall.tools.options import Approval, Routing, ToolOptions
from surecall.tools.schema.guarded_values import has_path
from surecall.tools.schema.json_schema import Schema

_FOR_WRITES = ("key", "limits", "lock", "preview", "check", "settles_after", "undo", "repeatable")


class SourceOptions(ToolOptions, total=False):
    effect: Effect
    guards: Mapping[str, Sequence[AnyGuard]]
    name: str
    description: str


def require_sound_options(key: str, stated: object, *, is_shared: bool) -> None:
    if not isinstance(stated, Mapping):
        raise DeclarationError(f'options[{key!r}]: give a dict, such as {{"effect": "read"}}')
    if is_shared and stated.keys() & {"name", "description", "was"}:
        raise DeclarationError(f"options[{key!r}]: a name, `was` or a description is for one tool, under its own key")
    for option in stated:
        require_known(option, SourceOptions.__annotations__, f"options[{key!r}]")


def merged_options(
    source: str, tool: str, defaults: SourceOptions, shared: SourceOptions, own: SourceOptions
) -> dict[str, Any]:
    """A tool's own options come before those that its source's tools share, and those before the defaults."""
    options: dict[str, Any] = {
        "name": tool_name(source, tool),
        "effect": "dangerous",
        "trusted": False,
        "api": source,
        "routing": Routing(group=source),
        **defaults,
        **shared,
        **own,
    }
    applies = ("dangerous",) if isinstance(shared.get("approval"), Approval | None) else ("dangerous", "write")
    unsuited = [] if options["effect"] in applies else ["approval"]  # shared approvers are for tools that need any
    unsuited += _FOR_WRITES if options["effect"] == "read" else ()
    return {name: value for name, value in options.items() if name in own or name not in unsuited}


def merged_guards(shared: SourceOptions, own: SourceOptions, schema: Schema) -> dict[str, Sequence[AnyGuard]]:
    guards, common = dict(own.get("guards", {})), shared.get("guards", {})
    for path in filter(lambda path: has_path(schema, path), common):
        guards[path] = [*common[path], *guards[path]] if path in guards else common[path]
    return guards


def require_shared_guards_apply(key: str, shared: SourceOptions, tools: Sequence[AnyTool]) -> None:
    for path in shared.get("guards", ()):
        if not any(has_path(tool.parameters.schema, path) for tool in tools):
            raise DeclarationError(f"options[{key!r}] guards {path!r}, which none of those tools has")


def tool_name(source: str, tool: str) -> str:
    """Depends on these two alone, so no other tool's arrival can rename one that waits for approval."""
    name = f"{source}__{tool}"
    if TOOL_NAME.fullmatch(name) and name.index("__") == len(source):
        return name
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", f"{source[:16]}__{tool}")
    return f"{readable[:55].strip('_') or 'tool'}_{digest(source, tool)[:8]}"


def require_known(name: str, known: Collection[str], where: str) -> None:
    if name not in known:
        nearest = difflib.get_close_matches(name, known, n=5, cutoff=0)
        raise DeclarationError(f"{where} names {name!r}, which does not exist; the nearest are: {', '.join(nearest)}")
