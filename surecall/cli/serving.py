"""`surecall worker` and `surecall dev`."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import temporalio.client
import typer

from surecall import console, telemetry
from surecall._utils.settings import Settings
from surecall.admin.loading import load_agent
from surecall.agent import Agent
from surecall.cli.connection import connect
from surecall.cli.output import note, say, say_text
from surecall.cli.stopping import stoppable
from surecall.cli.tenants import checked, flag
from surecall.cli.terminal import login_name
from surecall.client.connection import configured, local_address
from surecall.local.process import listens
from surecall.local.temporal import DevServer
from surecall.protocol.errors import SurecallError
from surecall.store.recipients import ADMIN
from surecall.worker import Worker

if TYPE_CHECKING:
    from surecall.demo import Received

UI_PORT = 8233


def worker(agent: Annotated[str, typer.Argument(help="module:agent, such as shop:agent for shop.py.")]) -> None:
    """Serve an agent. Ctrl-C or SIGTERM lets running calls finish; a second one ends the worker at once."""
    loaded = _load(agent)
    with telemetry.configured():
        _serve(loaded)


def dev(
    agent: Annotated[str | None, typer.Argument(help="module:agent. The demo's agent by default.")] = None,
    port: Annotated[int | None, typer.Option(help="Temporal's port: 7233 by default, and 0 takes a free one.")] = None,
    ui_port: Annotated[int, typer.Option(help="The port of Temporal's web UI.")] = UI_PORT,
    console_port: Annotated[int, typer.Option(help="The console's port. A free one by default.")] = 0,
    roles: Annotated[list[str] | None, typer.Option("--role", help="Yours in the console. May be repeated.")] = None,
    tenant: Annotated[
        str | None, typer.Option(callback=checked, help="Yours in the console. Left out, you see every tenant.")
    ] = None,
) -> None:
    """Run a Temporal dev server with its web UI, a worker and the console, until stopped."""
    loaded = _load(agent) if agent else None
    port = Settings().dev_port if port is None else port
    with telemetry.configured():
        _develop(loaded, DevServer(Settings().home, port, ui_port), console_port, tenant, roles or [])


def _load(spec: str) -> Agent:
    agent = load_agent(spec)
    if not (agent.model or Settings().model):  # it can still serve `call_tool`
        note(f"warning: agent {agent.name} has no model, so requests fail: give Agent(model=…), or set SURECALL_MODEL")
    return agent


@stoppable
async def _serve(agent: Agent) -> None:
    await Worker(await connect(), agent).run()


@stoppable
async def _develop(
    agent: Agent | None, server: DevServer, console_port: int, tenant: str | None, roles: Sequence[str]
) -> None:
    with contextlib.suppress(asyncio.CancelledError):
        async with server, contextlib.AsyncExitStack() as stack:
            temporal, received, flags = await connect(server.address), [], ""
            if agent is None:
                from surecall.demo import demo_agent

                demo = await stack.enter_async_context(demo_agent())
                agent, received, flags = demo.agent, demo.received, "".join(f" --role {role}" for role in demo.roles)
                roles = [*roles, *demo.roles]
            user, agents = login_name(), [agent.name]
            link = await open_console(stack, temporal, server.ui_url, user, tenant, roles, console_port, agents)
            await stack.enter_async_context(Worker(temporal, agent))
            stack.callback(note, "Stopping: calls that are running will finish.")
            say(f"Temporal:  {server.address}")
            say(f"Web UI:    {server.ui_url}")
            say(f"Console:   {link}")
            is_found = configured().get("target_host", local_address()) == server.address
            flags += flag(tenant or "")
            setting = "" if is_found else f"TEMPORAL_ADDRESS={server.address} "
            say(f'Serving {agent.name}. In another terminal: {setting}surecall run {agent.name} "…"{flags}')
            while await listens(server.port):
                await asyncio.sleep(0.5)
                while received:
                    say_received(received.pop(0))
            raise SurecallError(f"Temporal has stopped: see {server.folder / 'temporal.log'}, and start again")


async def open_console(
    stack: contextlib.AsyncExitStack,
    temporal: temporalio.client.Client,
    ui_url: str | None,
    user: str,
    tenant: str | None,
    roles: Sequence[str] = (),
    port: int = 0,
    agents: Sequence[str] = (),
) -> str:
    """Gives the link that signs this user in."""
    if ui_url:
        os.environ.setdefault("SURECALL_TEMPORAL_UI_URL", ui_url)  # for the console's links
    running = console.running(temporal, port=port, sign_in=(user, [ADMIN, *roles]), tenant=tenant, agents=agents)
    served = await stack.enter_async_context(running)
    os.environ.setdefault("SURECALL_CONSOLE_URL", served.url)  # for notifications' links
    return served.sign_in_url


def say_received(message: "Received") -> None:
    heading = f" for {', '.join(message.to)}, with the subject {message.subject}" if message.to else ""
    say(f"The {message.channel} receiver on this machine got{heading}:")
    say_text(message.text)
