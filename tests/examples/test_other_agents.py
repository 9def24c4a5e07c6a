"""The example projects, run as their READMEs say, on a scripted model that speaks OpenAI's protocols."""

import asyncio
import contextlib
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from temporalio.client import Client as Temporal

from surecall import Agent
from surecall.admin.loading import load_agent
from surecall.local.process import usable_port
from surecall.local.temporal import DevServer
from surecall.testing import ScriptedModel, call
from tests.cli.commands import program
from tests.node import installed
from tests.standins.providers import Call, Provider, Says
from tests.support import eventually, unique, waiting

EXAMPLES = Path(__file__).parents[2] / "examples"
FRAMEWORKS = ["langgraph", "pydantic_ai", "openai_agents"]


def proposing(tool, **arguments):
    """Proposes the call, under a new id each time, and then says what it was told."""

    def turn(body):
        last = (body.get("messages") or body["input"])[-1]
        if last.get("role") == "user":
            return Says(calls=[Call(tool, arguments)])
        return f"I was told: {last.get('content') or last['output']}"

    return Provider(turn, repeat=True)


@pytest.fixture
async def server(tmp_path):
    """Each example's agent is `shop`, in the default namespace, and has a store of its own."""
    async with DevServer(tmp_path / "temporal", ui=False) as server:
        yield server


@pytest.fixture
async def temporal(server):
    return await Temporal.connect(server.address)


@pytest.fixture
def shop_tools(tmp_path, monkeypatch):
    """The tools of an example's `shop.py`, which then write into `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def load(project):
        monkeypatch.delitem(sys.modules, "shop", raising=False)
        return load_agent(f"{EXAMPLES / project / 'shop.py'}:agent").tools

    yield load
    sys.modules.pop("shop", None)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_agent_needs_at_most_ten_lines_of_surecall(framework):
    source = (EXAMPLES / f"frameworks/with_{framework}.py").read_text()
    before, function, after = re.split(r"(?s)(async def guarded_tools.*?)\n\n\n", source)
    lines = [*re.findall(r"import (?:surecall|temporalio)", before), *filter(None, function.splitlines())]
    assert len(lines) + after.count("guarded_tools") <= 10 and "surecall" not in after


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_killed_agent_starts_again_and_the_refund_is_paid_once(framework, server, serve, shop_tools, tmp_path):
    client, ticket = await serve(Agent(name="shop", tools=shop_tools("frameworks"))), unique()
    session = await client.session(ticket, user="li")
    with proposing("refund", order_id="ORD7") as model, contextlib.ExitStack() as cleanup:
        environment = {**os.environ, **model.environment, "TEMPORAL_ADDRESS": server.address, "DO_NOT_TRACK": "1"}
        command = [sys.executable, EXAMPLES / f"frameworks/with_{framework}.py", ticket, "m1", "Please refund ORD7."]

        async def start():
            process = await asyncio.create_subprocess_exec(*command, stdout=-1, env=environment)
            cleanup.callback(lambda: process.returncode is None and process.kill())
            return process

        first = await start()
        item = await asyncio.wait_for(session.next_pending(), 240)
        first.kill()
        await first.wait()
        second = await start()
        await eventually(lambda: len(model.requests) == 2, 240)
        assert (await waiting(session)).call_id == item.call_id and not (tmp_path / "payments.txt").exists()
        await session.decide(item.call_id, "approve", by="wang", roles=["finance"])
        output, _ = await second.communicate()
    assert b"I was told: Refunded ORD7." in output
    assert (tmp_path / "payments.txt").read_text() == "ORD7\n"
    await session.close()
    assert sorted(each.repeat_of for each in (await session.wait()).calls) == ["", item.call_id]


@pytest.mark.interop
@pytest.mark.timeout(600)
async def test_an_existing_agent_behind_the_gateway(tmp_path):
    folder = shutil.copytree(EXAMPLES / "behind_gateway", tmp_path / "project")
    with proposing("payments__refund", order_id="ORD7", amount=80) as model:
        settings = {"SURECALL_HOME": str(tmp_path), "SURECALL_DEV_PORT": str(usable_port())}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        here = {"cwd": folder, "env": {**os.environ, **model.environment, **settings, "PATH": path}}
        ask = ["python", "agent.py", "Refund 80 euros on ORD7."]

        assert "WAITING" in await program(*ask, **here)
        call_id = re.search(r"c_\w+", await program("surecall", "approvals", **here))[0]
        approve = ["surecall", "approve", call_id, "--by", "wang", "--role", "finance"]
        assert await (await asyncio.create_subprocess_exec(*approve, **here)).wait() == 3
        assert "Refunded 80 EUR on ORD7." in await program(*ask, **here)
    assert (folder / "payments.txt").read_text() == "ORD7 80 EUR\n"


@pytest.mark.interop
@pytest.mark.timeout(600)
async def test_a_typescript_caller(server, serve, shop_tools, tmp_path):
    project = await asyncio.to_thread(installed, EXAMPLES / "typescript_caller")
    await program("npm", "run", "build", cwd=project)
    model = ScriptedModel(*[call("refund", order_id="ORD7"), "Done."] * 2)
    await serve(Agent(name="shop", model=model, tools=shop_tools("typescript_caller")))
    first, second = unique(), unique()

    async def ask(ticket):
        command = ["node", project / "build/caller.js", ticket, "Please refund ORD7."]
        return await program(*command, input="y\n", env={**os.environ, "TEMPORAL_ADDRESS": server.address})

    paid = 'Done.\nrefund {"order_id":"ORD7"}: ok\n'
    assert await ask(first) == 'Approve refund {"order_id":"ORD7"}? [y/n]\nThe decision is counted.\n' + paid
    assert await ask(first) == paid
    assert (await ask(second)).endswith(": duplicate\n")
    assert (tmp_path / "payments.txt").read_text() == "ORD7\n"
