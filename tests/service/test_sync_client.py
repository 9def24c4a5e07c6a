"""The synchronous client, on a real server."""

import asyncio
import inspect
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from surecall import Agent, Client, Run, Session, SurecallError, SyncClient, SyncRun, SyncSession, tool
from surecall.local.process import usable_port
from surecall.testing import call
from tests.support import scripted, unique


@tool(effect="read")
def double(number: int) -> int:
    """Double a number."""
    return 2 * number


@tool(effect="dangerous")
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"


@pytest.fixture
async def client(serve, server):
    await serve(agent := Agent(name=unique(), tools=[double, refund]))
    return SyncClient(agent.name, target_host=server.address)


@pytest.mark.parametrize(("blocking", "original"), [(SyncClient, Client), (SyncRun, Run), (SyncSession, Session)])
def test_it_has_every_method_of_the_async_client(blocking, original):
    def public(kind):
        return {name for name, _ in inspect.getmembers(kind, callable) if not name.startswith("_")}

    assert public(blocking) == public(original) - {"langchain_tools"}  # those tools are async


async def test_a_run_is_started_waited_for_decided_and_read(serve, server, database_url, monkeypatch):
    await serve(agent := scripted([refund], call("refund", order="7"), "Done."))
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)

    def use():
        client = SyncClient(agent.name)
        run = client.start("Refund 7.", user="li", tenant="acme")
        pending = run.next_pending(timeout=30)
        with pytest.raises(TimeoutError):
            run.wait(timeout=0.05)
        with pytest.raises(SurecallError, match="does not exist"):
            client.run(run.id).status()
        assert next(run.updates()).kind != "end"  # and it is left unfinished
        assert client.run(run.id, tenant="acme").decide(pending.call_id, "approve", by="li").accepted
        assert (run.wait().answer, [each.kind for each in run.updates()][-1]) == ("Done.", "end")
        assert [each.state for each in client.writes(tenant="acme", database_url=database_url)] == ["happened"]

    await asyncio.to_thread(use)


async def test_threads_share_one_client_and_one_session(client):
    def use():
        with ThreadPoolExecutor(6) as threads:
            runs = threads.map(lambda number: client.call_tool("double", {"number": number}).wait().output, range(6))
            assert list(runs) == [0, 2, 4, 6, 8, 10]
            session = client.session()
            calls = threads.map(lambda number: session.call("double", {"number": number}).result, range(3))
            assert list(calls) == [0, 2, 4]
        assert len(client._made) == 1

    await asyncio.to_thread(use)


async def test_lazy_arguments_are_read_in_the_callers_thread(client):
    readers = []

    def lazily(*values):
        readers.append(threading.current_thread())
        yield from values

    def use():
        run = client.call_many("double", lazily({"number": 1}, {"number": 2}), roles=lazily("ops"))
        assert (run.wait().counts, readers) == ({"ok": 2}, [threading.current_thread()] * 2)

    await asyncio.to_thread(use)


def test_a_failed_connection_is_explained_and_tried_again(server, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{usable_port()}")
    run = SyncClient("shop").run(unique())
    with pytest.raises(SurecallError, match="no Temporal server answers"):
        run.status()
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    with pytest.raises(SurecallError, match="does not exist"):
        run.status()


FORKING = """
import gc, json, os, signal, sys
from surecall import SyncClient

client = SyncClient(sys.argv[1], target_host=sys.argv[2])
run, session = client.call_tool("double", {"number": 1}), client.session()
waiting = client.call_tool("refund", {"order": "7"})

def use():
    try:
        waiting.wait(timeout=0.2)  # which leaves a request under way, at the fork and at the exit
    except TimeoutError:
        again = client.call_tool("double", {"number": 2}).wait().output
        print(json.dumps([run.wait().output, again, session.call("double", {"number": 3}).result]), flush=True)

use()
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
signal.alarm(90)  # so that a child that hangs is not left behind
use()
del client, run, session, waiting
gc.collect()
"""


async def test_a_client_and_its_runs_work_on_both_sides_of_a_fork(serve, server):
    await serve(agent := Agent(name=unique(), tools=[double, refund]))
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    script = await asyncio.create_subprocess_exec(
        sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, agent.name, server.address, **pipes
    )
    out, errors = await script.communicate()
    assert (script.returncode, errors, list(map(json.loads, out.splitlines()))) == (0, b"", [[2, 4, 6]] * 3)
