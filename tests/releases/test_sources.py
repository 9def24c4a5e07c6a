"""An approved call outlasts an outage of its MCP server."""

import asyncio
import os
import signal
import sys

import pytest

from surecall import Agent, Client, Key, MCPServers
from surecall.gateway.serving import serving
from surecall.store import releases
from surecall.testing import approve
from surecall.tools.sources import mcp_servers
from tests.gateway.test_transparency import Relay
from tests.releases.test_rollouts import held_for
from tests.support import outcomes, unique, waiting

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_down_at_start", [True, False])
async def test_an_approved_call_waits_for_its_server(
    temporal, store, database_url, tmp_path, monkeypatch, is_down_at_start
):
    monkeypatch.setattr(mcp_servers, "_FIRST_PAUSE", 0.1)
    pay = {"name": "pay", "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}}}
    sound, bank, down, name = (
        Relay(tmp_path / "s", {"name": "t"}),
        Relay(tmp_path / "b", pay),
        tmp_path / "down",
        unique(),
    )
    bank.answers()
    script = f'test -e {down} && exit 1; echo $$ > {tmp_path}/pid; exec "$0" "$@"'
    servers = {"sound": sound.entry, "bank": {"command": "sh", "args": ["-c", script, sys.executable, *bank.args]}}

    def gateway():
        source = MCPServers(servers, options={"bank/pay": {"key": Key("id"), "retries": 0}})
        return serving(temporal, Agent(name=name, tools=[source]), lambda: asyncio.sleep(0), database_url=database_url)

    async def approve_and_wait():
        await approve(run)
        await held_for(run, "MCP server")
        down.unlink()
        assert outcomes(await run.wait()) == ["ok"]

    async with gateway():
        await waiting(run := await Client(temporal, name).call_tool("bank__pay", {"id": "A"}))
        down.touch()
        if not is_down_at_start:
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
            await asyncio.sleep(0.5)
            await approve_and_wait()
    if is_down_at_start:
        async with gateway():
            await approve_and_wait()
    assert (await store.read(releases.current, name)).number == 1
