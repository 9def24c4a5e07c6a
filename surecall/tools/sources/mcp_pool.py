"""The connections to one MCP server: one for each set of headers, so that no two users share a session."""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import httpx2
from mcp import types
from mcp.client.oauth import ClientCredentialsAuth

from surecall.guards.secrets import scrub
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import OutcomeUnknown, SourceDown, SurecallError, ToolError
from surecall.tools.sources.headers import credentials_in, headers_for
from surecall.tools.sources.mcp_config import Server
from surecall.tools.sources.mcp_connection import Connection
from surecall.tools.sources.mcp_results import plain_result
from surecall.tools.sources.originals import masked

MOST_CONNECTIONS = 100


class Pool:
    def __init__(self, name: str, server: Server) -> None:
        self._name, self._server, self._auth = name, server, _auth_of(server)
        self._connections = OrderedDict[frozenset[tuple[str, str]], Connection]()  # the one used last comes last
        self._ending: list[Connection] = []
        self._closed = False

    async def list_tools(self) -> list[types.Tool]:
        headers = self._server.headers
        with suppress(ToolError):  # a function that needs a user leaves the listing to the fixed headers
            headers = await self._headers(ToolContext())
        return await self._connection(headers).list_tools()

    async def call(
        self, tool: str, arguments: dict[str, Any], timeout: float, ctx: ToolContext, original: dict[str, Any] | None
    ) -> Any:
        """Leaves the result as it came in `original`."""
        headers = await self._headers(ctx)
        secrets = credentials_in(headers)
        if self._closed:
            raise SourceDown(f"MCP server {self._name} is not available: the connection is closed")
        try:
            result = await self._connection(headers).call(tool, arguments, timeout)
            if original is not None:
                original["result"] = masked(result.model_dump(mode="json", by_alias=True, exclude_none=True), secrets)
            return scrub(plain_result(result), secrets)
        except (ToolError, OutcomeUnknown) as error:
            error.args = (scrub(str(error), secrets),)
            raise

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(each.close() for each in (*self._connections.values(), *self._ending)))

    async def _headers(self, ctx: ToolContext) -> dict[str, str]:
        function = self._server.headers_function
        return self._server.headers | (await headers_for(function, ctx) if function else {})

    def _connection(self, headers: dict[str, str]) -> Connection:
        key = frozenset(headers.items())
        if key not in self._connections:
            server = self._server.model_copy(update={"headers": headers})
            self._connections[key] = Connection(self._name, server, self._auth)
        self._connections.move_to_end(key)
        if len(self._connections) > MOST_CONNECTIONS:
            _, oldest = self._connections.popitem(last=False)
            oldest.retire()
            self._ending = [each for each in (*self._ending, oldest) if not each.has_ended]
        return self._connections[key]


def _auth_of(server: Server) -> httpx2.Auth | None:
    try:
        return ClientCredentialsAuth(server.url, **server.oauth.model_dump()) if server.oauth else None
    except ValueError as error:
        raise SurecallError(f'its "oauth" cannot be used: {scrub(str(error), [server.url])}') from None
