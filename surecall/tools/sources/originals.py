"""An MCP server's result as it came, beside the plain value that its tool returns. The gateway passes this one on."""

from collections.abc import Collection
from contextvars import ContextVar
from typing import Any

from surecall._utils.text import dumps
from surecall.guards.secrets import scrub
from surecall.tools.sources.results import as_data

wanted: ContextVar[dict[str, Any] | None] = ContextVar("wanted", default=None)
"""Whoever runs a tool sets this to a dict, in which an MCP tool leaves its `result`, and whether it `has_schema`."""


def masked(result: dict[str, Any], secrets: Collection[str]) -> dict[str, Any]:
    if not secrets:
        return result
    hidden: dict[str, Any] = scrub(result, secrets)
    for holder in (block.get("resource", block) for block in hidden["content"]):
        data = as_data(holder.get("text", ""))
        if (safe := scrub(data, secrets)) != data:  # JSON's escapes hid one
            holder["text"] = dumps(safe)
    return hidden
