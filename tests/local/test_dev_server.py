import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import httpx
import psutil
import pytest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, PollWorkflowTaskQueueRequest
from temporalio.client import Client

import surecall
from surecall.local import temporal as dev
from surecall.local.process import Child, start_server, usable_port
from surecall.local.temporal import DevServer
from surecall.protocol.errors import SurecallError
from tests.support import eventually, unique

PARENT = """
import os, pathlib, signal, sys, time
from surecall.local.process import Child
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
child = Child("Sleeper", ["sh", "-c", "sleep 60 & echo up; wait"], pathlib.Path(sys.argv[1]), os.environ)
while child.last_line() != "up":
    time.sleep(0.01)
print("started", flush=True)
time.sleep(60)
"""


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_a_restart_keeps_the_ports_and_the_runs(tmp_path):
    before = set(psutil.Process().children())
    async with DevServer(tmp_path / "a new folder") as server:
        client = await Client.connect(server.address)
        await client.start_workflow("Anything", id="kept", task_queue="nobody")
        assert {each.laddr.ip for each in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        where = server.address, server.ui_url
        with pytest.raises(SurecallError, match="Another Temporal dev server"):
            await DevServer(server.folder).start()

        os.kill(server.pid, signal.SIGKILL)
        await server.start()
        assert (server.address, server.ui_url) == where
        assert httpx.get(server.ui_url, trust_env=False).status_code == 200
        assert (await (await Client.connect(server.address)).get_workflow_handle("kept").describe()).id == "kept"
    assert server.pid is None
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("which", ["port", "ui_port"])
async def test_a_busy_port_is_named(tmp_path, which):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(SurecallError, match=f"Port {port}, .* is in use. Stop"):
            await DevServer(tmp_path, **{which: port}).start()


@pytest.mark.parametrize("taken", [0, 1], ids=["port", "ui_port"])
async def test_a_picked_port_that_is_taken_before_the_server_listens_is_picked_again(tmp_path, monkeypatch, taken):
    picked = []

    def pick(port):
        picked.append(usable_port(port))
        if len(picked) == taken + 1:
            rivals.enter_context(socket.create_server(("127.0.0.1", picked[-1])))
        return picked[-1]

    monkeypatch.setattr(dev, "usable_port", pick)
    with contextlib.ExitStack() as rivals:
        async with DevServer(tmp_path) as server:
            assert picked[2:] == [server.port, server.ui_port]
            assert httpx.get(server.ui_url, trust_env=False).status_code == 200
            await (await Client.connect(server.address)).count_workflows()


async def test_a_server_that_always_loses_a_port_is_given_up(tmp_path):
    launched = []

    def launch():
        launched.append(Child("Loser", ["echo", "bind: address already in use"], tmp_path / "log", os.environ))
        return launched[-1]

    async def never():
        return False

    with pytest.raises(SurecallError, match="Loser stopped: bind: address already in use"):
        await start_server(launch, never)
    assert len(launched) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="other systems hand ports out in turn")
def test_a_picked_port_is_not_handed_out_again():
    picked = [usable_port() for _ in range(600)]  # unreserved, a dozen of these would be alike
    assert len(set(picked)) == len(picked)


async def test_a_server_that_cannot_start_says_why(tmp_path):
    (tmp_path / "temporal.db").write_text("not a database" * 100)
    with pytest.raises(SurecallError, match=r"Temporal stopped: .*database.*temporal\.log"):
        await DevServer(tmp_path, ui=False).start()


async def test_a_child_that_never_gets_ready_is_ended(tmp_path):
    async def never():
        return False

    child = Child("Sleeper", ["sleep", "60"], tmp_path / "log", os.environ)
    with pytest.raises(SurecallError, match="not ready"):
        await child.wait_until(never, 0.05)
    assert not psutil.pid_exists(child.pid)


def test_children_miss_ctrl_c_and_die_with_their_parent(tmp_path):
    command = [sys.executable, "-c", PARENT, tmp_path / "log"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as parent:
        try:
            assert parent.stdout.readline() == "started\n"
            family = psutil.Process(parent.pid).children(recursive=True)
            os.killpg(parent.pid, signal.SIGINT)  # as a terminal does
            assert parent.stdout.readline() == "interrupted\n"
            assert len(family) == 3 and all(map(alive, family))
        finally:
            parent.kill()
    deadline = time.monotonic() + 10
    while any(map(alive, family)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
async def test_one_tenants_burst_does_not_hold_up_another(temporal):
    client, service = surecall.Client(temporal, name := unique()), temporal.workflow_service
    queue = {"namespace": temporal.namespace, "task_queue": TaskQueue(name=name)}
    burst = [await client.start("go", tenant="busy") for _ in range(32)]
    quiet = [await client.start("go", tenant=f"quiet {number}") for number in range(6)]

    async def all_are_queued():
        described = await service.describe_task_queue(DescribeTaskQueueRequest(**queue, report_stats=True))
        return described.stats.approximate_backlog_count == len(burst + quiet)

    await eventually(all_are_queued)
    served = [await service.poll_workflow_task_queue(PollWorkflowTaskQueueRequest(**queue)) for _ in range(12)]
    for run in burst + quiet:
        await temporal.get_workflow_handle(run.id).terminate()
    assert {task.workflow_execution.workflow_id for task in served} & {run.id for run in quiet}
