"""Serving a web application in the caller's event loop."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp

from surecall.protocol.errors import SurecallError

_EVERY_ADDRESS = ("0.0.0.0", "::", "")


def listen(what: str, host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SurecallError(f"{what} cannot listen on {host}:{port} ({error}): choose another port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms
    return listener


def url_of(host: str, listener: socket.socket) -> str:
    name, port = "127.0.0.1" if host in _EVERY_ADDRESS else host, listener.getsockname()[1]
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@contextlib.asynccontextmanager
async def serving_app(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Leaves the caller's signal handlers alone."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a sign-in link holds a secret
        proxy_headers=False,  # a proxy is trusted by its real address
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    server = _Server(config)
    served = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await asyncio.wait([served])
