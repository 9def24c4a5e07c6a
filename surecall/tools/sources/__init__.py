"""Tools that users already have: on MCP servers, or written for LangChain."""
