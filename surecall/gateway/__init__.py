"""Serving an agent's tools over MCP, so that any client's calls pass the same guards."""
