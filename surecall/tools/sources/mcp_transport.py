"""The streams to one MCP server."""

import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCResponse

from surecall._utils.private_urls import unlogged
from surecall.protocol.limits import MAX_RESULT_BYTES
from surecall.tools.sources.mcp_config import Server

AS_LISTED = "x-as-listed"
_CONNECT_SECONDS = 10


class HTTPStatus(httpx2.RequestError):
    """The SDK gives every HTTP status the same words, but hands on a `RequestError` as the failure's cause."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}", request=response.request)
        self.response = response


class NoToken(httpx2.ConnectError):
    """Like a connection that failed, it says that the server has done nothing."""


class _Client(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Looks at the status only after OAuth has had its chance to renew a token."""
        try:
            with unlogged():
                response = await super().send(request, **options)
        except OAuthError as error:
            raise NoToken(f"its issuer gave no access token ({type(error).__name__})", request=request) from None
        try:
            _raise_status(response)
        except HTTPStatus:
            await response.aclose()
            raise
        return response


@asynccontextmanager
async def streams(
    server: Server, auth: httpx2.Auth | None, on_end: Callable[[], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """`on_end` is called when the server goes away, which the SDK would tell only by failing the next call."""
    relayed, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def relay(source: AsyncIterator[SessionMessage | Exception]) -> None:
        with relayed, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for item in source:
                if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCResponse):
                    _wrap_malformed_schemas(item.message.result.get("tools"))
                    if item.message.result.get("is_error") is True:  # misspelt, but no success
                        item.message.result["isError"] = True
                await relayed.send(item)
            on_end()

    with relayed, incoming:
        async with _transport(server, auth) as (source, outgoing), anyio.create_task_group() as group:
            group.start_soon(relay, source)
            yield incoming, outgoing
            group.cancel_scope.cancel()


@asynccontextmanager
async def _transport(server: Server, auth: httpx2.Auth | None) -> AsyncIterator[tuple[Any, Any]]:
    if server.command:
        process = StdioServerParameters(
            command=server.command, args=server.args, env=server.env, cwd=server.cwd or None
        )
        # Cancelled as it spawns, a process would miss the SDK's shutdown, which ends its children and waits for it.
        with anyio.CancelScope(shield=True) as spawning:
            async with stdio_client(process, errlog=sys.__stderr__ or sys.stderr) as pair:
                spawning.shield = False
                yield pair
    elif server.type == "sse":
        async with sse_client(server.url, server.headers, auth=auth, max_sse_event_size=MAX_RESULT_BYTES) as pair:
            yield pair
    else:
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)  # each call has its tool's deadline
        async with (
            _Client(headers=server.headers, auth=auth, timeout=timeout) as http,
            streamable_http_client(
                server.url, http_client=http, max_sse_event_size=MAX_RESULT_BYTES, keep_open_on_network_error=True
            ) as pair,
        ):
            yield pair


def _raise_status(response: httpx2.Response) -> None:
    """Else the SDK would make up a JSON-RPC error, which looks like the server's own refusal."""
    request, status = response.request, response.status_code
    if request.method != "POST":
        return
    is_json_rpc = response.headers.get("content-type", "").lower().startswith(("application/json", "text/event-stream"))
    # The SDK follows 307 and 308, and reads 404 as a session that is lost.
    is_unreadable = status not in (307, 308, 404) and (status == 202 or status >= 500 or not is_json_rpc)
    if status in (401, 403, 429, 502, 503, 504) or (is_unreadable and _is_tool_call(request)):
        raise HTTPStatus(response)


def _is_tool_call(request: httpx2.Request) -> bool:
    return bool(json.loads(request.read()).get("method") == "tools/call")


def _wrap_malformed_schemas(tools: Any) -> None:
    """The SDK refuses a whole listing for one malformed schema, so such a schema passes it in a wrapper."""
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict):
            if not _is_well_formed(tool.get("outputSchema")):
                tool.pop("outputSchema", None)
            schema = tool.get("inputSchema") or {}
            if not _is_well_formed(schema):
                tool["inputSchema"] = {"type": "object", AS_LISTED: schema}


def _is_well_formed(schema: Any) -> bool:
    match schema:
        case {"type": "object"}:
            properties, required = schema.get("properties", {}), schema.get("required", [])
            return (
                isinstance(properties, dict)
                and isinstance(required, list)
                and all(isinstance(part, dict | bool) for part in properties.values())
                and all(isinstance(name, str) for name in (*required, schema.get("$schema", "")))
            )
    return False
