"""What MCP's listing says of a tool, besides its name, its description and its parameters."""

from typing import Any

from surecall._utils.text import size
from surecall.tools.declaration import AnyTool, ChildRunTool
from surecall.tools.schema.parameters import SignatureParameters

_MOST_BYTES = 100_000  # of one field, since a page of tools must fit in a payload


def mcp_fields(tool: AnyTool) -> dict[str, Any]:
    """The hints about effects come from the declaration that the guards enforce. The rest is the tool's server's."""
    policy, parameters = tool.policy, tool.parameters
    fields = {name: value for name, value in (tool.as_listed or {}).items() if size(value) <= _MOST_BYTES}
    own = fields.get("annotations", {})
    reads = policy.effect == "read" and not isinstance(tool, ChildRunTool)
    # To MCP, idempotent means that the same arguments do no more. With a key, only the same call does.
    has_no_key = tool.as_listed is not None or (isinstance(parameters, SignatureParameters) and not parameters.context)
    fields["annotations"] = own | {
        "readOnlyHint": reads,
        "destructiveHint": not reads and not (policy.effect == "write" and own.get("destructiveHint") is False),
        "idempotentHint": reads or (policy.idempotent and has_no_key),
    }
    return fields
