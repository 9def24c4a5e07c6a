"""Headers for each user, and OAuth client credentials, against the SDK's own server."""

import asyncio
import base64
from contextlib import asynccontextmanager

import pytest
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from surecall import Agent, DeclarationError, Key, MCPServers, SurecallError, ToolContext, ToolError
from surecall.tools.faults import classify
from tests.standins.asgi import served
from tests.support import outcomes, unique


class Shop:
    """It is its own issuer of tokens. With `tokens` set, it takes only those."""

    def __init__(self, tokens=None):
        self.tokens, self.issued, self.secret, self.gate = tokens, 0, "s3cret", asyncio.Event()
        server = MCPServer("shop", log_level="WARNING")

        @server.tool()
        async def who(ctx: Context, wait: bool = False) -> str:
            headers = ctx.request_context.request.headers
            if wait:
                await self.gate.wait()
            return f"{headers.get('x-user')} of {headers.get('x-shop')} with {headers.get('authorization')}"

        self._app = server.streamable_http_app()

    async def __call__(self, scope, receive, send):
        answer = self._answer(Request(scope)) if scope["type"] == "http" and self.tokens is not None else None
        await (answer or self._app)(scope, receive, send)

    def _answer(self, request):
        given = request.headers.get("authorization", "")
        if "well-known" in request.url.path:
            places = {"issuer": self.url, "token_endpoint": f"{self.url}/token", "authorization_endpoint": self.url}
            return JSONResponse(
                places | {"response_types_supported": ["code"], "grant_types_supported": ["client_credentials"]}
            )
        if request.url.path != "/token":
            return (
                None
                if given.removeprefix("Bearer ") in self.tokens
                else Response(None, 401, {"WWW-Authenticate": "Bearer"})
            )
        if given != "Basic " + base64.b64encode(f"worker:{self.secret}".encode()).decode():
            return JSONResponse({"error": "invalid_client"}, 401)
        self.issued += 1
        self.tokens.add(f"token-{self.issued}")
        return JSONResponse({"access_token": f"token-{self.issued}", "token_type": "Bearer", "expires_in": 3600})

    @asynccontextmanager
    async def serving(self):
        async with served(self, interface="asgi3") as port:
            self.url = f"http://127.0.0.1:{port}"
            yield self


def ask(tools, user, **arguments):
    return tools["shop__who"].bind(ToolContext(user=user), arguments)()


@pytest.mark.parametrize("where", ["entry", "keyword"])
async def test_each_user_has_their_own_headers_and_a_credential_is_masked(opened, monkeypatch, where):
    monkeypatch.setattr("surecall.tools.sources.mcp_pool.MOST_CONNECTIONS", 2)
    tokens = {user: f"token-of-{user}" for user in ("li", "bo", "al")}

    async def headers(ctx):
        return {"X-User": ctx.user, "X-Shop": "east", "Authorization": f"Bearer {tokens[ctx.user]}"}

    async with Shop().serving() as shop:
        entry = {"url": f"{shop.url}/mcp", "headers": headers if where == "entry" else {"x-shop": "west"}}
        tools = await opened({"shop": entry}, **({"headers": headers} if where == "keyword" else {}))
        await ask(tools, "li")
        slow = asyncio.create_task(ask(tools, "li", wait=True))
        for user in ("bo", "al", "li"):  # these push the slow call's connection out
            assert await ask(tools, user) == f"{user} of east with ********"
        shop.gate.set()
        assert (await slow).startswith("li of east")
        with pytest.raises(ToolError, match=r"Nothing was sent.*KeyError"):
            await ask(tools, "stranger")


async def test_each_server_gets_only_its_own_headers(opened):
    async with Shop().serving() as shop, Shop().serving() as other:
        config = {"shop": {"url": f"{shop.url}/mcp"}, "other": {"url": f"{other.url}/mcp"}}
        for headers in {"X-User": "li"}, lambda ctx: {}:
            with pytest.raises(DeclarationError, match="say whose they are"):
                MCPServers(config, headers=headers)
        with pytest.raises(DeclarationError, match="'shops'"):
            MCPServers(config, headers={"shops": lambda ctx: {}})
        tools = await opened(config, headers={"shop": lambda ctx: {"X-User": ctx.user}})
        assert await ask(tools, "li") == "li of None with None"
        assert await tools["other__who"].bind(ToolContext(user="li"), {})() == "None of None with None"


async def test_a_tool_that_pays_and_then_crashes_is_in_doubt_and_holds_its_key(serve):
    server, paid = MCPServer("bank", log_level="CRITICAL"), []

    @server.tool()
    def pay(order: str) -> str:
        paid.append(order)
        return {}["receipt"]

    async with served(server.streamable_http_app()) as port:
        options = {"bank/pay": {"effect": "write", "key": Key("order")}}
        source = MCPServers({"bank": {"url": f"http://127.0.0.1:{port}/mcp"}}, options=options)
        client = await serve(Agent(name=unique(), tools=[source]))
        first = await client.call_tool("bank__pay", {"order": "7"}, user="li")
        assert outcomes(await first.wait()) == ["outcome_unknown"]
        second = await client.call_tool("bank__pay", {"order": "7"}, user="li")
        assert (outcomes(await second.wait()) != ["ok"], paid) == (True, ["7"])


@pytest.mark.slow
async def test_client_credentials_get_a_token_and_another_when_it_is_refused(opened, monkeypatch):
    monkeypatch.setenv("SHOP_SECRET", "s3cret")
    async with Shop(tokens=set()).serving() as shop:
        oauth = {"issuer": shop.url, "clientId": "worker", "client_secret": "${SHOP_SECRET}", "scope": "read write"}
        config = {"shop": {"url": f"{shop.url}/mcp", "oauth": oauth}}
        tools = await opened(config)
        await ask(tools, "li")
        shop.tokens.clear()
        await ask(tools, "li")
        assert shop.issued == 2
        shop.secret = "changed"
        shop.tokens.clear()
        with pytest.raises(ToolError) as failed:
            await ask(tools, "li")
        assert classify(failed.value, writes=True).kind != "in_doubt"
        with pytest.raises(SurecallError, match="its issuer gave no access token"):
            await opened(config)


def test_credentials_that_cannot_work_are_refused_and_other_clients_logins_are_ignored():
    MCPServers({"shop": {"url": "https://shop.test", "oauth": {"clientId": "a", "callbackPort": 8080}}})
    with pytest.raises(DeclarationError, match="clientsecret"):
        MCPServers({"shop": {"url": "https://shop.test", "oauth": {"clientId": "a", "issuer": "https://id.test"}}})
    with pytest.raises(DeclarationError, match='for a server with a "url"'):
        MCPServers({"shop": {"command": "shop"}}, headers=lambda ctx: {})
