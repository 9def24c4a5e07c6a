"""`surecall demo`: one request, with everything started for it."""

import asyncio
import contextlib
import functools
import logging
import secrets
import sys
import tempfile
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import temporalio.client
import typer
from temporalio.service import RPCError

from surecall._utils.settings import Settings
from surecall.cli.connection import connect
from surecall.cli.output import AsJson, note, say, say_json
from surecall.cli.questions import ask, send
from surecall.cli.serving import UI_PORT, open_console, say_received
from surecall.cli.steps import as_plain_data, report_of, say_ending
from surecall.cli.tenants import Tenant, flag
from surecall.cli.terminal import is_attended, login_name, read_line
from surecall.cli.watching import Watch, ending_of, exit_as
from surecall.client import Client, Run, RunFailed
from surecall.client.connection import configured
from surecall.demo import Demo, demo_agent
from surecall.local.process import usable_port
from surecall.local.temporal import DevServer
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import Pending, RunResult
from surecall.worker import Worker

REQUEST = "查一下2023-10-01到2023-10-07的订单总额，并发钉钉通知告诉管理员"
_CANCEL_SECONDS = 10


async def demo(
    request: Annotated[str, typer.Argument(help="What to do.")] = REQUEST, tenant: Tenant = "", as_json: AsJson = False
) -> None:
    """Run one request against a sample shop. Starts Temporal unless TEMPORAL_ADDRESS is set, a worker and the model.

    The model is SURECALL_MODEL, or else a small one on this machine.
    """
    if not request.strip():
        raise SurecallError("the request is empty: say what to do, or give none for the sample request")
    logging.getLogger("temporalio").setLevel(logging.ERROR)  # the steps tell of what it warns of
    with contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.redirect_stderr(sys.stdout):
        ending = await _run_demo(request, tenant, stays_up=not as_json)
    if as_json:
        say_json(as_plain_data(ending))
    exit_as(ending)


async def _run_demo(request: str, tenant: str, stays_up: bool) -> RunResult | RunFailed:
    async with contextlib.AsyncExitStack() as stack:
        temporal, ui_url = await _temporal(stack)
        name = f"demo-{secrets.token_hex(4)}"  # a queue of its own: no later demo can pick up what this one leaves
        shop = await stack.enter_async_context(demo_agent(name=name))
        say(f"Starting a worker, with the model {shop.agent.model}…")
        await stack.enter_async_context(Worker(temporal, shop.agent))
        say(f"In the console: {await open_console(stack, temporal, ui_url, shop.user, tenant)}")
        if ui_url:
            say(f"In Temporal's web UI: {ui_url.rstrip('/')}/namespaces/{quote(temporal.namespace)}/workflows/{name}")
        say(f"Request: {request}")
        try:
            run = await Client(temporal, name).start(request, id=name, user=shop.user, roles=shop.roles, tenant=tenant)
            async with Watch(run, tenant, functools.partial(_answer, shop=shop)) as watch:
                ending = await watch.end()
        except BaseException:
            await _end(temporal, name)
            raise
        say_ending(ending)
        for message in shop.received:
            say_received(message)
        say(f"The record of it all: surecall audit {name}{flag(tenant)}")
        if (report := report_of(ending)) and any(write.tool == "refund_order" for write in report.writes):
            say("Run this command again to see a second refund being stopped.")
        if stays_up and is_attended():
            with contextlib.suppress(asyncio.CancelledError):
                await read_line("The links above work until you press Enter. ")
        return ending


async def _temporal(stack: contextlib.AsyncExitStack) -> tuple[temporalio.client.Client, str | None]:
    settings = Settings()
    if configured().get("target_host"):
        return await connect(), settings.temporal_ui_url
    say("Starting Temporal's dev server…")
    try:
        server = await stack.enter_async_context(
            DevServer(settings.home, _if_free(settings.dev_port), _if_free(UI_PORT))
        )
    except SurecallError:  # `surecall dev` or another demo has the folder, or has just taken a port
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="surecall-"))
        server = await stack.enter_async_context(DevServer(Path(folder)))
    if server.port != settings.dev_port:
        say(f"It took a free port. For other commands: export TEMPORAL_ADDRESS={server.address}")
    return await connect(server.address), server.ui_url


def _if_free(port: int) -> int:
    try:
        return usable_port(port)
    except OSError:
        return 0


async def _answer(run: Run, item: Pending, shop: Demo) -> None:
    """The person at the terminal plays every approver. Without a terminal, the demo does, if that is safe."""
    votes, roles = range(len(item.votes) + 1, item.quorum + 1), item.approvers[:1]
    if is_attended():
        for vote in votes:
            reply = await ask(run, item, item.confirmer or f"{login_name()} (demo approver {vote})", roles)
            if reply is None or reply.follows != "more_votes":
                return
    elif shop.stays_local and item.kind == "approval":
        note("No terminal to ask in, and every effect stays on this machine: the demo approves by itself.")
        for vote in votes:
            await send(run, item, "approve", item.confirmer or f"demo auto-approver {vote}", roles)
    else:
        why = "only a person can tell" if shop.stays_local else "SURECALL_OPS_* settings point beyond the sample data"
        note(f"No terminal to ask in, and {why}: the demo approves nothing, and stops. Run it in a terminal.")
        await run.cancel()


async def _end(temporal: temporalio.client.Client, run_id: str) -> None:
    """No worker will serve this run again, so it must not stay open."""
    run = Run(temporal, run_id)
    with contextlib.suppress(RPCError, SurecallError):  # it never started, it has ended, or the server is gone
        await run.cancel()
        note("Cancelling the run…")
        try:
            say_ending(await asyncio.wait_for(ending_of(run), _CANCEL_SECONDS))
        except TimeoutError:
            await temporal.get_workflow_handle(run_id).terminate(reason="the demo was interrupted")
