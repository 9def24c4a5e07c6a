"""The Compose file's services as local processes, with its own commands, settings and health checks.

Host names become loopback, and ports become free ones. Temporal's dev server stands in for the server's image.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import httpx
import psycopg
import pytest
import temporalio.client
import yaml
from temporalio import activity

from surecall import Agent, Client, tool
from surecall.evaluation.ops import ops_agent
from surecall.local import temporal as dev_server
from surecall.local.process import LOOPBACK, usable_port
from surecall.local.programs import find_program
from surecall.store.database import _OUTAGE_SECONDS
from surecall.worker import _OPTIONS
from tests.postgres import Postgres
from tests.standins.providers import Call, Provider, Says
from tests.support import eventually, outcomes, unique

ROOT = Path(__file__).parent.parent
PASSWORD = "p@ss/word"  # would break a URL


def services(**variables):
    source = (ROOT / "docker-compose.yml").read_text(encoding="utf-8")
    filled = re.sub(r"\$\{(\w+):-(.*?)\}", lambda found: variables.get(*found.groups()), source)
    return yaml.safe_load(filled)["services"]


def test_the_stop_period_outlasts_every_write_that_is_shipped(tmp_path):
    longest = max(each.policy.timeout for each in ops_agent(tmp_path).tools if each.policy.effect != "read")
    grace = _OPTIONS["graceful_shutdown_timeout"].total_seconds()  # a write may begin as this ends
    assert int(services()["worker"]["stop_grace_period"].rstrip("s")) > grace + longest + _OUTAGE_SECONDS


async def test_a_stopping_worker_drains_all_its_queues_at_once(worker, temporal):
    running, all_told = [], asyncio.Barrier(2)

    @tool(effect="read")
    async def hold() -> None:
        """Wait until both queues are stopping."""
        running.append(1)
        await activity.wait_for_worker_shutdown()
        await all_told.wait()
        running.pop()

    child = Agent(name=unique(), model="ollama:unused", tools=[hold])
    parent = Agent(name=unique(), tools=[hold, child.as_tool("Helps.", name="helper")])
    async with worker(parent, graceful_shutdown_timeout=timedelta(seconds=10)):
        for agent in (parent, child):
            await Client(temporal, agent.name).call_tool("hold")
        await eventually(lambda: len(running) == 2)
    assert running == []


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_the_services_serve_a_run_and_outlive_a_worker(tmp_path, monkeypatch):
    def turn(body):
        return "noon" if body["messages"][-1]["role"] == "tool" else Says(calls=[Call("current_time")])

    def local(word):
        for theirs, ours in places.items():
            word = str(word).replace(theirs, ours)
        return word

    def start(name, command=None):
        service = declared[name]
        environment = {key: local(value) for key, value in service["environment"].items() if value is not None}
        environment |= {"PATH": path, "SURECALL_HOME": str(tmp_path / unique())}  # they share no disk
        command = [local(word) for word in command or [*service.get("entrypoint", ()), *service["command"]]]
        process = stack.enter_context(subprocess.Popen(command, cwd=app, env=os.environ | env_file | environment))
        stack.callback(process.kill)
        return process

    async def succeeds(name, command=None):
        return await asyncio.to_thread(start(name, command).wait, 120) == 0

    def is_healthy(name):
        return succeeds(name, declared[name]["healthcheck"]["test"][1:])

    declared, image = services(POSTGRES_PASSWORD=PASSWORD), (ROOT / "Dockerfile").read_text(encoding="utf-8")
    (app := tmp_path / "app").mkdir()
    for file in re.search(r"WORKDIR /app\nCOPY (.*) \./", image)[1].split():
        shutil.copy(ROOT / file, app)
    dynamic = yaml.safe_load((ROOT / "deploy/temporal.yaml").read_bytes())
    monkeypatch.setattr(dev_server, "DYNAMIC_CONFIG", [f"{k}={json.dumps(v['value'])}" for k, (v,) in dynamic.items()])
    path = f"{Path(sys.executable).parent}:{(await find_program('temporal')).parent}:{os.environ['PATH']}"

    async with contextlib.AsyncExitStack() as stack:
        password, port = declared["postgres"]["environment"]["POSTGRES_PASSWORD"], str(usable_port(0))
        postgres = stack.enter_context(Postgres(" ".join(declared["postgres"]["command"][1:]), password))
        login = {"host": LOOPBACK, "port": postgres.port, "user": "surecall", "password": password}
        with psycopg.connect(dbname="postgres", autocommit=True, **login) as connection:
            connection.execute("CREATE DATABASE surecall")  # as the image does, after POSTGRES_USER
        server = await stack.enter_async_context(dev_server.DevServer(tmp_path / "temporal", ui=False))
        provider = stack.enter_context(Provider(turn, repeat=True))
        env_file = {**provider.environment, "SURECALL_MODEL": provider.model}
        places = {"8800": port, "0.0.0.0": LOOPBACK, "temporal:7233": server.address}
        places |= {"@postgres/": f"@{LOOPBACK}:{postgres.port}/", "/deploy/": f"{ROOT}/deploy/"}

        assert await succeeds("temporal-namespace")
        assert not await is_healthy("console")
        workers = [start("worker", json.loads(re.search(r"^CMD (.*)", image, re.MULTILINE)[1])) for _ in range(2)]
        start("console")
        client = Client(await temporalio.client.Client.connect(server.address), "assistant")
        assert outcomes(await (await client.start("What time is it?")).wait()) == ["ok"]
        assert await is_healthy("worker") and await eventually(lambda: is_healthy("console"))
        assert httpx.get(f"http://{LOOPBACK}:{port}/api/inbox", trust_env=False).status_code == 401
        workers[0].terminate()
        await eventually(lambda: workers[0].poll() is not None)
        assert (await (await client.start("And now?")).wait()).answer == "noon"
        assert workers[1].poll() is None
