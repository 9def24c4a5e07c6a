import os
import signal
import socket
import sys

import httpx
import pytest

from surecall.cli import COMMANDS
from tests.cli.commands import program, request
from tests.support import eventually, outcomes

FREE_PORTS = ("--port", "0", "--ui-port", "0")


async def test_help_lists_every_command_and_imports_none():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import surecall.__main__"
    words = set((await program(sys.executable, "-c", script, "--help")).split())
    assert words >= set(COMMANDS) and not words & {"temporalio", "pydantic", "sqlalchemy", "rich"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
async def test_a_signal_drains_a_worker(place, number):
    worker = await place.serve()
    await place.client.call_tool("hold")
    await eventually(place.effects)
    os.killpg(worker.pid, number)
    await worker.shows("draining")
    (place.folder / "go").touch()
    await worker.ended()
    assert place.effects() == ["holding", "held"]


@pytest.mark.slow
async def test_dev_serves_and_a_signal_leaves_no_child(place):
    dev = place.start("dev", "shop:agent", *FREE_PORTS, TEMPORAL_ADDRESS=None)
    ui, link, address = (await dev.shows(r"Web UI: +(\S+)\nConsole: +(\S+)\n.*TEMPORAL_ADDRESS=(\S+)")).groups()
    watcher = place.start("run", place.name, request(("pay", {"account": "a"})), TEMPORAL_ADDRESS=address)
    call_id = (await watcher.shows(r"surecall approve (\w+)"))[1]
    async with httpx.AsyncClient(trust_env=False, follow_redirects=True, timeout=30) as browser:
        assert (await browser.get(ui)).is_success
        chat = await browser.get(link)
        assert chat.url.path == "/chat" and f">{place.name}</option>" in chat.text
        assert call_id in (await browser.get(chat.url.join("/"))).text
    children = dev.children()
    os.kill(dev.pid, signal.SIGTERM)
    await dev.ended()
    assert children and not any(child.is_running() for child in children)


async def test_a_busy_port(place):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        await place.start("dev", "--port", port, "--ui-port", "0").refused(port, "in use", "another port")


@pytest.mark.parametrize(
    "command", [("worker", "shop:agent"), ("run", "shop", "hello"), ("runs",), ("approvals",), ("demo", "--json")]
)
async def test_no_server(place, command):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        await place.start(*command, TEMPORAL_ADDRESS=address).refused(address, "surecall dev", "TEMPORAL_ADDRESS")


@pytest.mark.parametrize(
    ("spec", "settings", "words"),
    [
        ("shop", {}, ["write module:agent"]),
        ("shpo:agent", {}, ["no module shpo", "folder"]),
        ("shop:agnet", {}, ["no Agent named agnet", "shop:agent"]),
        ("shop:agent", {"OPENAI_API_KEY": None, "OPENAI_BASE_URL": None}, ["needs a key", "OPENAI_API_KEY"]),
        ("shop:agent", {"SURECALL_MODEL": "gpt-4o"}, ["does not name a model", "openai:NAME"]),
        ("shop:agent", {"TEMPORAL_NAMESPACE": "nowhere"}, ["nowhere", "TEMPORAL_NAMESPACE"]),
        ("shop:agent", {"SURECALL_DATABASE_URL": "shop.db"}, ["SURECALL_DATABASE_URL", "sqlite:///"]),
    ],
)
async def test_a_worker_that_cannot_start(place, spec, settings, words):
    await place.start("worker", spec, **settings).refused(*words)


@pytest.mark.slow
async def test_no_worker_and_no_run_left_for_a_later_one(place, temporal):
    await place.start("run", place.name, "hello").refused(place.name, "surecall worker")
    worker = await place.serve()
    assert outcomes(await (await place.client.call_tool("look", {"text": "a"})).wait()) == ["ok"]
    worker.close()
    refused = await place.run("run", place.name, "hello", code=1)
    id = (await refused.shows(r"no worker .* run (\S+) was withdrawn"))[1]
    assert (await temporal.get_workflow_handle(id).describe()).status.name == "TERMINATED"


async def test_doctor(shop, place):
    checks = (await shop.run("doctor", "shop:agent", "--json")).json
    assert {check["check"] for check in checks if check["ok"]} == {"agent", "temporal", "store", "model", "worker"}
    sick = await place.run("doctor", "shop:agent", code=1, OPENAI_API_KEY=None, OPENAI_BASE_URL=None)
    model, worker = [line for line in sick.out.splitlines() if line.startswith("FAILED")]
    assert "OPENAI_API_KEY" in model and "surecall worker" in worker
