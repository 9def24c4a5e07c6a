"""`surecall mcp` as a real process."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

from surecall.local.process import listens, usable_port
from tests.cli.commands import Command, start_forking
from tests.gateway.test_transparency import Relay
from tests.support import eventually, unique

SHOP = f"{Path(__file__).with_name('shop.py')}:agent"
REFUND = {"name": "refund", "arguments": {"order_id": "ORD7"}}


class Desktop:
    """Speaks to the gateway line by line, so that anything else on its standard output fails the test."""

    @classmethod
    @contextlib.asynccontextmanager
    async def start(cls, environment, *arguments, serves=SHOP):
        self, command = cls(), [sys.executable, "-m", "surecall", "mcp", serves, *arguments]
        self.process = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, env=environment, cwd="/")
        try:
            hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "d", "version": "1"}}
            await self.ask("initialize", hello)
            self._send(method="notifications/initialized")
            yield self
        finally:
            with contextlib.suppress(ProcessLookupError):
                self.process.kill()
            await self.process.wait()

    def _send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\r\n")

    async def ask(self, method, params):
        self._send(id=unique(), method=method, params=params)
        return json.loads(await self.process.stdout.readline())["result"]


@pytest.fixture
def environment(tmp_path, effects):
    start_forking()
    return {
        **os.environ,
        "SURECALL_HOME": str(tmp_path),
        "SURECALL_DEV_PORT": str(usable_port()),
        "SHOP_NAME": unique(),
    }


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_with_no_set_up_a_waiting_call_outlives_every_gateway(environment, effects, tmp_path):
    options = ["--user", "li", "--console-port", str(usable_port())]
    async with (
        Desktop.start(environment, *options, "--wait", "0") as first,
        Desktop.start(environment, *options, "--wait", "60") as second,
    ):
        facts = (await first.ask("tools/call", REFUND))["_meta"]
        assert facts["surecall/outcome"] == "waiting"
        first.process.kill()  # it ran the dev server and the console, which the second now takes over
        await first.process.wait()
        assert (await second.ask("tools/call", {"name": "whoami"}))["structuredContent"]["user"] == "li"
        await eventually(lambda: listens(int(options[-1])))
        async with httpx2.AsyncClient() as http:
            assert (await http.get(facts["surecall/link"])).headers["location"].startswith("/sign-in")
        children = psutil.Process(second.process.pid).children(recursive=True)
        second.process.send_signal(signal.SIGTERM)
        assert await second.process.wait() == 0
        assert children and not any(each.is_running() for each in children)

    approve = ["approve", facts["surecall/call_id"], "--by", "wang", "--role", "finance", "--json"]
    assert (await Command(approve, tmp_path, environment).ended(3)).json["state"] == "queued"
    async with Desktop.start(environment, *options) as third:
        assert (await third.ask("tools/call", REFUND))["content"][0]["text"] == "refunded ORD7 10"
        third.process.stdin.close()
        assert (await third.process.stdout.read(), await third.process.wait()) == (b"", 0)
    assert effects() == ["refunded ORD7 10"]


@pytest.mark.slow
async def test_a_desktop_is_told_when_a_server_has_started_and_no_number_is_rounded(environment, server, tmp_path):
    sound, late = Relay(tmp_path / "sound", {"name": "t"}), Relay(tmp_path / "late")
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"sound": sound.entry, "late": late.entry}}))
    environment["TEMPORAL_ADDRESS"] = server.address
    async with Desktop.start(environment, str(tmp_path / "mcp.json"), serves="--config") as desktop:
        assert [each["name"] for each in (await desktop.ask("tools/list", {}))["tools"]] == ["sound__t", "read_result"]
        late.lists({"name": "t"})
        assert json.loads(await desktop.process.stdout.readline())["method"] == "notifications/tools/list_changed"
        assert "late__t" in str(await desktop.ask("tools/list", {}))
        call = b'"method": "tools/call", "params": {"name": "late__t", "arguments": {"a": 1.234567890123456789}}'
        desktop.process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, %s}\n' % call)
        assert b"would be rounded" in await desktop.process.stdout.readline()
        desktop.process.send_signal(signal.SIGTERM)
        assert await desktop.process.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "either module:agent or --config"),
        ([SHOP, "--guards", "guards.yaml"], "go with --config"),
        ([SHOP, "--port", "0", "--role", "finance"], "each token says"),
        (["--config", "mcp.json", "--guards", "missing.yaml"], "missing.yaml"),
    ],
)
@pytest.mark.slow
async def test_options_that_cannot_work_are_refused(environment, tmp_path, arguments, words):
    await Command(["mcp", *arguments], tmp_path, environment).refused(words)
