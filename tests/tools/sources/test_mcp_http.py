import asyncio
from contextlib import asynccontextmanager

import pytest
from mcp.server import MCPServer
from starlette.responses import Response

from surecall import OutcomeUnknown, SurecallError, ToolError
from surecall.tools.faults import classify
from tests.standins.asgi import served


class Shop:
    """The SDK's own server, behind a gateway that wants a token and can be told to fail."""

    def __init__(self, protocol="modern"):
        self.protocol = protocol
        self.port = 0
        self.gateway_answer = None
        self.paying = asyncio.Event()

    def entry(self, token="t0ken", kind="streamable-http"):
        url = f"http://127.0.0.1:{self.port}/{'sse' if self.protocol == 'sse' else 'mcp'}?key=s3cret"
        return {"shop": {"type": kind, "url": url, "headers": {"Authorization": f"Bearer {token}"}}}

    def _app(self):
        server = MCPServer("shop", log_level="WARNING")

        @server.tool()
        def repeat(word: str, times: int) -> str:
            return word * times

        @server.tool()
        async def pay() -> str:
            self.paying.set()
            await asyncio.Event().wait()

        app = server.sse_app() if self.protocol == "sse" else server.streamable_http_app()

        async def gateway(scope, receive, send):
            headers = dict(scope.get("headers", ()))
            answer = self.gateway_answer
            if self.protocol == "sessions" and headers.get(b"mcp-method") == b"server/discover":
                answer = Response(status_code=400)
            if headers.get(b"authorization") != b"Bearer t0ken":
                answer = Response(status_code=401)
            await (answer if answer and scope["type"] == "http" else app)(scope, receive, send)

        return gateway

    @asynccontextmanager
    async def serving(self):
        async with served(self._app(), self.port) as self.port:
            yield self


@pytest.mark.parametrize(("protocol", "kind"), [("modern", None), ("sessions", "streamableHttp"), ("sse", "sse")])
async def test_a_large_result_arrives(opened, use, protocol, kind):
    async with Shop(protocol).serving() as shop:
        tools = await opened(shop.entry(kind=kind))
        assert await use(tools["shop__repeat"], word="好", times=400_000) == "好" * 400_000


@pytest.mark.parametrize("protocol", ["modern", "sessions"])
async def test_an_exit_is_unknown_during_a_call_and_harmless_before_one(opened, use, protocol):
    async with Shop(protocol).serving() as shop:
        tools = await opened(shop.entry())
        payment = asyncio.create_task(use(tools["shop__pay"]))
        await shop.paying.wait()
    with pytest.raises(OutcomeUnknown):
        await payment
    async with shop.serving():
        assert await use(tools["shop__repeat"], word="a", times=2) == "aa"
    with pytest.raises(ToolError) as failed:
        await use(tools["shop__pay"])
    assert failed.value.retryable
    assert "s3cret" not in str(failed.value)


async def test_a_gateway_s_answers_are_told_apart(opened, use):
    async with Shop().serving() as shop:
        with pytest.raises(SurecallError, match="MCP server shop: it answered HTTP 401"):
            await opened(shop.entry(token="wrong"))
        pay = (await opened(shop.entry()))["shop__pay"]
        shop.gateway_answer = Response(status_code=429, headers={"Retry-After": "7"})
        with pytest.raises(ToolError) as throttled:
            await use(pay)
        shop.gateway_answer = Response(status_code=403)
        with pytest.raises(ToolError, match="403") as forbidden:
            await use(pay)
        shop.gateway_answer = Response(status_code=504)
        with pytest.raises(OutcomeUnknown):
            await use(pay)
    assert (throttled.value.retry_after, forbidden.value.retryable) == (7, False)


@pytest.mark.parametrize("protocol", ["modern", "sessions"])
async def test_a_write_is_in_doubt_unless_the_reply_refuses_it(opened, use, protocol):
    refusal = '{"jsonrpc": "2.0", "id": null, "error": {"code": -32602, "message": "no"}}'
    async with Shop(protocol).serving() as shop:
        for code, body, media_type, kind in [
            *((code, "<html>", "text/html", "in_doubt") for code in (200, 202, 302, 500, 520, 524)),
            (200, "<html>", "application/json", "in_doubt"),
            (200, "", "text/event-stream", "in_doubt"),
            (500, refusal, "application/json", "in_doubt"),
            (400, refusal, "application/json", "permanent"),
            (413, "<html>", "text/html", "permanent"),
        ]:
            pay = (await opened(shop.entry()))["shop__pay"]
            shop.gateway_answer = Response(body, code, media_type=media_type)
            with pytest.raises((ToolError, OutcomeUnknown)) as failed:
                await use(pay)
            assert classify(failed.value, writes=True).kind == kind, (code, media_type)
            shop.gateway_answer = None
