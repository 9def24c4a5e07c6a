"""Serving many callers over streamable HTTP. Each request carries one of the console's tokens."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from urllib.parse import urlsplit

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from surecall.gateway.server import Caller, Gateway
from surecall.store import accounts

PATH = "/mcp"
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_NO_TOKEN = "Send a valid token from `surecall accounts`, in the header Authorization: Bearer TOKEN."


@contextlib.asynccontextmanager
async def http_app(gateway: Gateway, url: str, public_urls: Sequence[str] = ()) -> AsyncIterator[ASGIApp]:
    """It keeps no MCP session, so any gateway can answer any request, and a revoked token stops working at once."""
    security = _security(url, public_urls)
    server = gateway.server(lambda context: context.request.scope["caller"])  # type: ignore[union-attr]
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True, json_cancel_on_disconnect=True)

    async def refusal(request: Request) -> Response | None:
        if refused := await security.validate_request(request):
            return refused
        if request.scope["path"].rstrip("/") != PATH:
            return PlainTextResponse(f"The gateway is at {PATH}.", 404)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        person = await gateway.store.read(accounts.holder, token.strip()) if scheme.lower() == "bearer" else None
        if person and person.purpose != "agent":  # a model can often read its own client's settings
            person = await gateway.store.write(accounts.give_to_agent, token.strip())
        if person is None:
            return PlainTextResponse(_NO_TOKEN, 401, {"WWW-Authenticate": "Bearer"})
        request.scope["caller"] = Caller(person.name, person.roles, person.tenant)
        return None

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await (await refusal(Request(scope)) or manager.handle_request)(scope, receive, send)

    async with manager.run():
        yield app


def _security(url: str, public_urls: Sequence[str]) -> TransportSecurityMiddleware:
    """A page on another port of this machine is another origin, and is refused too."""
    own = [urlsplit(each) for each in (url, *public_urls)]
    hosts = [*(each.netloc for each in own), *(f"{name}{port}" for name in _LOOPBACK_NAMES for port in ("", ":*"))]
    origins = [f"{each.scheme}://{each.netloc}" for each in own]
    origins += [f"http://{name}:{own[0].port}" for name in _LOOPBACK_NAMES]
    return TransportSecurityMiddleware(TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins))
