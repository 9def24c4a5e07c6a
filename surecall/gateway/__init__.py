"""Serving an agent's tools over MCP, so that any client's calls pass the same guards."""

from surecall._utils.extras import needs_extra

with needs_extra("mcp", "The MCP gateway"):
    import mcp  # noqa: F401
