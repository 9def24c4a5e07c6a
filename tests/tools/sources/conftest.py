import json

import pytest

from surecall import MCPServers, ToolContext
from surecall.tools.invoking import invoke
from surecall.tools.schema.decoding import decode_arguments


@pytest.fixture
async def opened():
    """Opens MCP servers and gives their tools by name."""
    sources = []

    async def open_servers(config, **options):
        sources.append(MCPServers(config, **options))
        return {tool.name: tool for tool in await sources[-1].open()}

    yield open_servers
    for source in sources:
        await source.close()


@pytest.fixture
def use():
    """Checks and runs a call in the order that the runtime does."""

    async def use_tool(tool, /, **arguments):
        ctx = ToolContext(user="li", call_id="call-1")
        values = tool.parameters.validate(decode_arguments(json.dumps(arguments), tool.parameters.position), ctx)
        return await invoke(tool.bind(ctx, values), 30)

    return use_tool
