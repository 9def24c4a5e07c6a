import asyncio
import os
import signal
import socket
import sys

import httpx
import pytest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest, SetWorkerDeploymentCurrentVersionRequest
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.worker import WorkerDeploymentConfig

from surecall import Agent
from surecall.cli import COMMANDS
from surecall.cli.connection import serving_workers
from surecall.cli.going_live import CHECKS
from tests.cli.commands import program, request
from tests.support import eventually, outcomes, unique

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
    assert {check["check"] for check in checks if check["ok"]} == {
        "agent",
        "temporal",
        "store",
        "ledger",
        "model",
        "worker",
    }
    sick = await place.run("doctor", "shop:agent", code=1, OPENAI_API_KEY=None, OPENAI_BASE_URL=None)
    model, worker = [line for line in sick.out.splitlines() if line.startswith("FAILED")]
    assert "OPENAI_API_KEY" in model and "surecall worker" in worker


@pytest.mark.slow
async def test_doctor_checks_an_agent_for_going_live(place, temporal, postgres_url):
    async def failed(*arguments, **settings):
        checks = (await place.run("doctor", *arguments, "--live", "--json", code=1, **settings)).json
        assert {each["check"] for each in checks} >= CHECKS.keys() - set(arguments)
        return {each["check"] for each in checks if not each["ok"]} & CHECKS.keys()

    assert await failed("shop:agent", SURECALL_MODEL="local") == CHECKS.keys()
    assert "rules" not in await failed("shop:agent", "--ignore", "rules")
    await place.start("doctor", "--live").refused("module:agent")
    await place.start("doctor", "shop:agent", "--live", "--ignore", "all").refused("retention")

    (place.folder / "ready.py").write_text(
        "from shop import *\nagent = Agent(name=name, tools=[credit], notify=[print])", encoding="utf-8"
    )
    week = RegisterNamespaceRequest(namespace=unique(), workflow_execution_retention_period={"seconds": 7 * 86400})
    await temporal.workflow_service.register_namespace(week)
    settings = {
        "TEMPORAL_NAMESPACE": week.namespace,
        "SURECALL_DATABASE_URL": postgres_url,
        "SURECALL_CODEC_KEYS": f"first:{'A' * 43}=",
        "SURECALL_CONSOLE_URL": "https://approve.example.com",
    }
    assert await failed("ready:agent", **settings) == set()  # it exits with 1 only for want of a worker


async def test_doctor_reads_variables_from_a_file_with_crlf(shop):
    crlf = {name: f"{value}\r" for name, value in shop.environment.items() if name.startswith(("SURECALL", "TEMPORAL"))}
    assert (await shop.run("doctor", "--json", **crlf)).json[:2] == (await shop.run("doctor", "--json")).json[:2]


async def test_doctor_says_that_a_worker_whose_version_is_not_current_serves_nothing(place, serve, temporal):
    name, version = place.environment["SHOP_NAME"], WorkerDeploymentVersion(unique(), "v2")
    config = WorkerDeploymentConfig(version, True, VersioningBehavior.PINNED)
    await serve(Agent(name=name), deployment_config=config)

    async def until(words):
        async def look():
            (said,) = await asyncio.gather(serving_workers(temporal, name), return_exceptions=True)
            return words in repr(said)

        await eventually(look)

    await until("no worker has the current version")
    worker = (await place.run("doctor", "shop:agent", "--json", code=1)).json[-1]
    assert (worker["ok"], version.to_canonical_string() in worker["detail"]) == (False, True)
    request = SetWorkerDeploymentCurrentVersionRequest(namespace=temporal.namespace, **vars(version))
    await temporal.workflow_service.set_worker_deployment_current_version(request)
    await until("['")  # a list of workers
