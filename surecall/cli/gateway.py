"""`surecall mcp`."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import temporalio.client
import typer
from pydantic import HttpUrl, ValidationError

from surecall import console, telemetry
from surecall._utils.settings import Settings
from surecall._utils.web_server import listen, serving_app, url_of
from surecall.admin.loading import load_agent
from surecall.agent import Agent
from surecall.cli.connection import connect
from surecall.cli.options import Context, DryRun, ReadOnly, read_context, split_roles
from surecall.cli.output import note
from surecall.cli.stopping import stoppable
from surecall.cli.tenants import Tenant
from surecall.cli.terminal import login_name
from surecall.client import Client
from surecall.client.connection import configured
from surecall.gateway.guards_file import GuardsFile
from surecall.gateway.http import PATH, http_app
from surecall.gateway.server import Caller, Gateway
from surecall.gateway.serving import serving
from surecall.gateway.stdio import Stdio
from surecall.local.process import LOOPBACK
from surecall.local.sharing import shared
from surecall.local.temporal import DevServer
from surecall.protocol.errors import SurecallError
from surecall.store.tenants import TenantStore


def mcp(
    agent: Annotated[str | None, typer.Argument(help="module:agent, or /path/to/shop.py:agent.")] = None,
    config: Annotated[Path | None, typer.Option(help="An mcpServers file, whose servers are guarded.")] = None,
    guards: Annotated[Path | None, typer.Option(help="A YAML or JSON file of guards for those servers.")] = None,
    name: Annotated[str, typer.Option(help="With --config, the agent's name. Left out, it comes from the paths.")] = "",
    user: Annotated[str, typer.Option(help="On stdio, who is calling. Your login name by default.")] = "",
    roles: Annotated[list[str] | None, typer.Option("--role", help="That user's. May be repeated.")] = None,
    tenant: Tenant = "",
    context: Context = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve HTTP, to holders of the console's tokens.")
    ] = None,
    host: Annotated[str, typer.Option(help="With --port, the address to listen on.")] = LOOPBACK,
    public_urls: Annotated[
        list[str] | None, typer.Option("--public-url", help="Another address that clients use. May be repeated.")
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, max=86400, help="Seconds before a call answers that it is still waiting.")
    ] = 25,
    read_only: ReadOnly = False,
    dry_run: DryRun = False,
    console_port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port of the console that runs beside the local dev server.")
    ] = 8800,
) -> None:
    """Serve an agent's tools, or other MCP servers' tools, over MCP with every guard. A worker runs inside.

    Without TEMPORAL_ADDRESS, it also runs the local dev server and the console, unless they are running already.
    """
    if (agent is None) == (config is None):
        raise SurecallError("give either module:agent or --config mcp.json")
    if agent and (guards or name):
        raise SurecallError("--guards and --name go with --config: an agent declares its own guards and name")
    if port is not None and (roles or tenant or context):
        raise SurecallError("with --port, each token says who is calling: drop --role, --tenant and --context")
    if port is not None and user:
        note("warning: --user has no effect with --port, since each token says who is calling")
    if port is None and (public_urls or host != LOOPBACK):
        raise SurecallError("--host and --public-url go with --port")
    caller = Caller(user.strip() or login_name(), split_roles(roles), tenant, read_context(context or []))
    transport = Stdio() if port is None else _Http(host, port, public_urls or ())
    rules = GuardsFile(guards and guards.expanduser())
    loaded = rules.agent(config.expanduser(), name) if config else load_agent(str(agent))
    dry_run |= loaded.dry_run  # so that its sessions end with the trial
    with telemetry.configured():
        _serve(loaded, rules, transport, caller, console_port, wait=wait, read_only=read_only, dry_run=dry_run)


class _Http:
    def __init__(self, host: str, port: int, public_urls: Sequence[str]) -> None:
        try:
            self._public_urls = [str(HttpUrl(each)) for each in public_urls]
        except ValidationError:
            raise SurecallError("--public-url takes a whole address, such as https://mcp.example.com") from None
        self._listener = listen("the gateway", host, port)
        self._url = url_of(host, self._listener)

    async def serve(self, gateway: Gateway) -> None:
        async with http_app(gateway, self._url, self._public_urls) as app, serving_app(app, self._listener):
            note(f"Serving {gateway.name} at {self._url}{PATH}, to holders of a token from `surecall accounts add`.")
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()


@stoppable
async def _serve(
    agent: Agent, rules: GuardsFile, transport: Stdio | _Http, caller: Caller, console_port: int, **options: Any
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        temporal = await stack.enter_async_context(_temporal(console_port))
        store = await stack.enter_async_context(TenantStore.open(None))
        gateway = Gateway(Client(temporal, agent.name), store, agent.name, **options)
        stack.enter_context(rules.locating_mistakes())
        await stack.enter_async_context(serving(temporal, agent, gateway.tools_changed))
        if isinstance(transport, _Http):
            await transport.serve(gateway)
        else:
            await gateway.session(caller)  # a name or a context that cannot be used is refused now
            note(f"Serving {agent.name} to {caller.user} on stdio. `surecall approvals` lists the calls that wait.")
            with contextlib.suppress(asyncio.CancelledError):
                await transport.serve(gateway, caller)


@contextlib.asynccontextmanager
async def _temporal(console_port: int) -> AsyncIterator[temporalio.client.Client]:
    if configured().get("target_host"):
        yield await connect()
        return
    settings = Settings()
    server = DevServer(settings.home, settings.dev_port, ui=False)
    async with shared(server.port, lambda: server):
        await server.wait_until_ready()
        temporal = await connect(server.address)
        os.environ["SURECALL_CONSOLE_URL"] = settings.console_url or f"http://{LOOPBACK}:{console_port}"  # for links
        async with shared(console_port, lambda: console.running(temporal, port=console_port)):
            yield temporal
