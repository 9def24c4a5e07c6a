"""Real processes, really killed and frozen."""

import asyncio
import subprocess
import sys
import threading

import pytest
import temporalio.client

from surecall import Client, NotSent, RunFailed, Worker
from surecall.local.temporal import DevServer
from surecall.store import audit, pending
from tests.crashes.processes import WorkerProcess
from tests.crashes.shop import KINDS, Books, shop
from tests.support import eventually, history, on_both_databases, outcomes, scheduled, unique, waiting

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture
def books(tmp_path):
    return Books(tmp_path)


@pytest.fixture
def agent(tmp_path):
    return shop(unique(), tmp_path)


@pytest.fixture
def process(agent, tmp_path, database_url):
    def start(server, **options):
        place = {"address": server.address, "database_url": database_url, "log": tmp_path / "worker.log"}
        return WorkerProcess("tests.crashes.shop:shop", agent.name, tmp_path, **place, **options)

    return start


async def stalled_payments(client, books, *places):
    """A run for each kind of write, stalled at each of those places."""
    orders = {f"{kind}-{stall}": (kind, stall) for kind in KINDS for stall in places}
    runs = {
        order: await client.call_tool(kind, {"order": order, "stall": stall}) for order, (kind, stall) in orders.items()
    }
    await eventually(lambda: books.lines("stalled") == sorted(runs))
    return runs


async def settle(run, verdict):
    assert (await run.decide((await waiting(run, "unknown_outcome")).call_id, verdict, by="ann")).accepted


@pytest.mark.slow
async def test_an_approval_outlives_the_worker_and_the_server(agent, process, books, database_url, tmp_path):
    async def approve(run):
        return (await run.decide(call_ids[run.id], "approve", by="ann", wait=0.2)).state

    async with DevServer(tmp_path, ui=False) as server:
        temporal = await temporalio.client.Client.connect(server.address)
        with process(server) as worker:
            await worker.serving()
            runs = [await Client(temporal, agent.name).call_tool("dangerous", {"order": order}) for order in "abc"]
            call_ids = {run.id: (await waiting(run)).call_id for run in runs}
        before, during, after = runs
        assert await approve(before) == "queued"
        await server.stop()
        with pytest.raises(NotSent):
            await approve(during)
        await server.start()
        temporal = await temporalio.client.Client.connect(server.address)
        before, during, after = (Client(temporal, agent.name).run(run.id) for run in runs)
        assert (await approve(after), books.lines("paid")) == ("queued", [])
        async with Worker(temporal, agent, database_url=database_url):
            assert [outcomes(await run.wait()) for run in (before, after)] == [["ok"]] * 2
            assert (await waiting(during)).votes == []
    assert books.lines("paid") == ["a", "c"]


async def test_a_decision_that_left_the_inbox_outlives_the_server(agent, books, database_url, tmp_path, monkeypatch):
    """Temporal keeps an update only in memory until a workflow task has ended, so the inbox must not change before."""
    leaving, crashed, remove = threading.Event(), threading.Event(), pending.remove
    async with DevServer(tmp_path, ui=False) as server:
        temporal = await temporalio.client.Client.connect(server.address)
        async with Worker(temporal, agent, database_url=database_url):
            run = await Client(temporal, agent.name).call_tool("dangerous", {"order": "a"})
            item = await waiting(run)
            monkeypatch.setattr(pending, "remove", lambda *args: (leaving.set(), crashed.wait(30), remove(*args)))
            deciding = asyncio.create_task(run.decide(item.call_id, "approve", by="ann"))
            await eventually(leaving.is_set)
            deciding.cancel()  # or the client would send it again
            await server.start()  # kills the one that is running
            crashed.set()
            await eventually(lambda: books.lines("paid"), 25)
            assert (outcomes(await run.wait()), books.lines("paid")) == (["ok"], ["a"])
    await asyncio.gather(deciding, return_exceptions=True)


@pytest.mark.slow
async def test_a_worker_killed_just_before_or_after_a_write_pays_once(agent, process, books, server, temporal, serve):
    with process(server) as worker:
        await worker.serving()
        runs = await stalled_payments(Client(temporal, agent.name), books, "before", "after")
    await serve(agent)
    await settle(runs["plain-before"], "not_happened")
    await settle(runs["plain-after"], "happened")
    assert [outcomes(await run.wait()) for run in runs.values()] == [["ok"]] * 6
    assert books.lines("paid") == sorted(runs)


@on_postgres
@pytest.mark.slow
async def test_a_frozen_worker_that_wakes_late_pays_nothing_twice(
    agent, process, books, server, temporal, serve, store
):
    async def has_recorded(order):
        run_id = (await temporal.get_workflow_handle(runs[order].id).describe()).run_id
        return any(record.kind == "returned" for record in await store.read(audit.records, run_id))

    async def both_plain_ones_ask():
        return len(await store.read(pending.oldest, 10)) == 2  # a query could be handed to the frozen worker

    async def nobody_is_asked():
        return not await store.read(pending.oldest, 10)

    # With its places full it polls for no further call, each of which would be lost for a heartbeat timeout.
    with process(server, max_concurrent_activities=6, max_concurrent_workflow_task_polls=2) as worker:
        await worker.serving()
        runs = await stalled_payments(Client(temporal, agent.name), books, "before", "after")
        worker.freeze()
        await serve(agent)
        await eventually(lambda: len(books.lines("ended")) == 3)  # the second attempts
        await eventually(both_plain_ones_ask)
        books.add("go", "now")
        worker.thaw()
        for order in ("plain-before", "plain-after"):
            await eventually(lambda order=order: has_recorded(order))
        await eventually(lambda: len(books.lines("ended")) == 3 + 6)
        await eventually(nobody_is_asked)
    for order in ("plain-before", "plain-after"):
        assert (await runs[order].wait()).output == "receipt of attempt 1"  # so its question was withdrawn
    assert [outcomes(await run.wait()) for run in runs.values()] == [["ok"]] * 6
    assert books.lines("paid") == sorted(runs)


OPEN_THE_STORE = """
import asyncio, sys
from surecall.store.database import Store

store = Store(sys.argv[1])
print("ready", flush=True)
input()
asyncio.run(store.open())
print("migrated" if "alembic" in sys.modules else "waited")
"""


@on_both_databases
@pytest.mark.slow
def test_workers_that_start_together_migrate_once(database_url):
    command, pipes = [sys.executable, "-c", OPEN_THE_STORE, database_url], subprocess.PIPE
    starters = [subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True) for _ in range(3)]
    assert [starter.stdout.readline() for starter in starters] == ["ready\n"] * 3
    for starter in starters:
        print(file=starter.stdin, flush=True)
    assert sorted(starter.communicate(timeout=60)[0].strip() for starter in starters) == ["migrated", *["waited"] * 2]


@pytest.mark.slow
async def test_a_worker_on_the_wrong_database_names_the_setting_and_writes_nothing(agent, books, temporal, tmp_path):
    """The first worker takes no call, so the approved one is left for the second."""

    async def has_a_call(run):
        return scheduled((await history(temporal, run)).events)

    async with Worker(temporal, agent, database_url=f"sqlite:///{tmp_path}/right.db", no_remote_activities=True):
        run = await Client(temporal, agent.name).call_tool("dangerous", {"order": "a"})
        decision = {"call_id": (await waiting(run)).call_id, "verdict": "approve", "by": "ann"}
        await temporal.get_workflow_handle(run.id).signal("decide", decision)
        await eventually(lambda: has_a_call(run))
    async with Worker(temporal, agent, database_url=f"sqlite:///{tmp_path}/wrong.db"):
        with pytest.raises(RunFailed, match=r"wrong\.db.*SURECALL_DATABASE_URL"):
            await asyncio.wait_for(run.wait(), 60)
    assert books.lines("paid") == []
