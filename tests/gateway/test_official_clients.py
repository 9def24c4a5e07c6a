"""The official TypeScript client, and the MCP conformance suite."""

import base64
import json
import os
import sys
from pathlib import Path

import pytest

from surecall import Agent, Tool, ToolError, tool
from tests.cli.commands import program
from tests.gateway.serving import over_http
from tests.gateway.test_command import SHOP
from tests.node import installed
from tests.support import unique

pytestmark = [pytest.mark.interop, pytest.mark.timeout(600)]

CALLS = [["whoami", {}], ["refund", {"order_id": "ORD7"}], ["refund", {"order_id": "ORD7"}]]
# The suite's other scenarios need prompts, resources, logging, completion, progress, sampling, elicitation or audio.
OFFERED = [
    *("server-initialize", "ping", "tools-list", "json-schema-2020-12", "dns-rebinding-protection"),
    *(f"tools-call-{kind}" for kind in ("simple-text", "image", "embedded-resource", "mixed-content", "error")),
]


@pytest.fixture(scope="module")
def node():
    return installed(Path(__file__).with_name("node"))


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_typescript_client(node, gateway, server, effects, transport, mode, version):
    environment = {**os.environ, "TEMPORAL_ADDRESS": server.address, "SHOP_NAME": unique()}
    async with gateway() as served:
        place = {"url": served.url, "token": await served.token()}
        if transport == "stdio":
            place = {"command": [sys.executable, "-m", "surecall", "mcp", SHOP, "--user", "li", "--wait", "0"]}
        plan = json.dumps({**place, "calls": CALLS, "mode": mode})
        got = json.loads(await program("node", node / "client.mjs", plan, env=environment))
    assert got["version"] == version
    assert [each["name"] for each in got["tools"] if each["annotations"]["destructiveHint"]] == ["refund"]
    who, first, second = got["results"]
    assert who["structuredContent"]["user"] == "li"
    assert first["isError"] and first["_meta"]["surecall/outcome"] == "waiting"
    assert first["_meta"]["surecall/call_id"] == second["_meta"]["surecall/call_id"]
    assert effects() == []


def conformance_tools():
    """As the suite's scenarios describe them."""
    image = {"type": "image", "mime_type": "image/png", "data": base64.b64encode(b"\x89PNG\r\n\x1a\n1234").decode()}
    file = {"type": "file", "mime_type": "text/plain", "data": base64.b64encode(b"A note").decode()}
    results = {
        "test_simple_text": "Some text.",
        "test_image_content": image,
        "test_embedded_resource": file,
        "test_multiple_content_types": ["Some text.", image, file],
    }
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"type": "object", "properties": {"street": {"type": "string"}}}},
        "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    }

    def returning(name, result, parameters):
        async def call(ctx, arguments):
            return result

        return Tool.from_schema(call, parameters=parameters, name=name, description="For the suite.", effect="read")

    @tool(effect="read")
    def test_error_handling() -> str:
        """Fail."""
        raise ToolError("It failed.")

    tools = [returning(name, result, {"type": "object"}) for name, result in results.items()]
    return [*tools, test_error_handling, returning("json_schema_2020_12_tool", "", schema)]


async def test_the_conformance_suite(node, gateway):
    async with gateway(Agent(name=unique(), tools=conformance_tools()), wait=30) as served:
        header = (b"authorization", f"Bearer {await served.token()}".encode())

        def with_token(app):
            """The suite has no option for a token."""
            return lambda scope, *rest: app({**scope, "headers": [*scope["headers"], header]}, *rest)

        async with over_http(served.gateway, wrap=with_token) as opened:
            for scenario in OFFERED:
                arguments = ["server", "--url", opened.url, "--scenario", scenario]
                output = await program("node", node / "conformance.mjs", *arguments)
                assert " 0 failed, 0 warnings" in output and "Passed: 0/" not in output, output
