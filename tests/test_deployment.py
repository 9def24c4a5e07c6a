"""The compose file's arrangement as plain processes: PostgreSQL, Temporal, two workers and the console."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import httpx

from surecall import Client
from surecall.local.process import usable_port
from tests.standins.providers import Call, Provider, Says
from tests.support import eventually, outcomes

ROOT = Path(__file__).parent.parent


async def test_the_arrangement_serves_a_run_and_outlives_a_worker(server, temporal, postgres_url, tmp_path):
    def turn(body):
        return "noon" if body["messages"][-1]["role"] == "tool" else Says(calls=[Call("current_time")])

    def answer_to(path):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}{path}").status_code

    port = usable_port(0)
    with Provider(turn, repeat=True) as provider, contextlib.ExitStack() as stack:
        settings = {"TEMPORAL_ADDRESS": server.address, "SURECALL_DATABASE_URL": postgres_url}
        settings |= {**provider.environment, "SURECALL_MODEL": provider.model}

        def start(home, *arguments):
            environment = {**os.environ, **settings, "SURECALL_HOME": str(tmp_path / home)}  # they share no disk
            process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=environment))
            stack.callback(process.kill)
            return process

        workers = [start(home, "worker.py") for home in "ab"]
        start("c", "-m", "surecall", "console", "--port", str(port))
        client = Client(temporal, "assistant")
        assert outcomes(await (await client.start("What time is it?")).wait()) == ["ok"]
        assert (await eventually(lambda: answer_to("/healthz")), answer_to("/api/inbox")) == (200, 401)
        workers[0].terminate()
        await eventually(lambda: workers[0].poll() is not None)
        assert (await (await client.start("And now?")).wait()).answer == "noon"
        assert workers[1].poll() is None
