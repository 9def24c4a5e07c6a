"""A gateway on loopback, and the official Python client."""

import contextlib
from dataclasses import dataclass

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from surecall._utils.web_server import listen, serving_app, url_of
from surecall.gateway.http import PATH, http_app
from surecall.gateway.server import Caller, Gateway
from surecall.store import accounts


@dataclass
class Served:
    gateway: Gateway
    url: str

    async def token(self, name="li", roles=(), tenant=""):
        def make(connection):
            if not accounts.find(connection, name):
                accounts.add(connection, accounts.person(name, roles, tenant))
            return accounts.issue(connection, name)[1]

        return await self.gateway.store.within(tenant).write(make)

    async def call(self, tool, /, token=None, **arguments):
        """On a new connection each time."""
        async with connected(self.url, token or await self.token()) as client:
            return await client.call_tool(tool, arguments)

    async def decide(self, waiting, verdict="approve", **options):
        session = await self.gateway.session(Caller("li"))
        assert (await session.decide(call_id(waiting), verdict, by="wang", roles=["finance"], **options)).accepted


@contextlib.asynccontextmanager
async def over_http(gateway, public_urls=(), wrap=lambda app: app):
    with listen("the gateway", "127.0.0.1", 0) as listener:
        url = url_of("127.0.0.1", listener)
        async with http_app(gateway, url, public_urls) as app, serving_app(wrap(app), listener):
            yield Served(gateway, url + PATH)


@contextlib.asynccontextmanager
async def connected(url, token, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, verify=False) as http,
        mcp.Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


def outcome(result):
    assert result.is_error == (result.meta["surecall/outcome"] != "ok")
    return result.meta["surecall/outcome"]


def call_id(result):
    return result.meta["surecall/call_id"]


def text(result):
    return result.content[0].text
