"""What the defaults promise when a worker, an MCP server or PostgreSQL really dies."""

import sys

import pytest
from sqlalchemy import func, select

from surecall import Client, Key, MCPServers
from surecall.protocol.runs import RunRef
from surecall.store import pending, runs, tables
from surecall.store.database import Store
from tests.crashes.processes import WorkerProcess
from tests.crashes.shop import Books, shop
from tests.postgres import Postgres
from tests.support import eventually, on_both_databases, outcomes, scripted, unique, waiting

SERVER = """
import sys
from mcp.server import MCPServer

server = MCPServer("bank")

@server.tool()
def refund(order: str, amount: int) -> str:
    "Refund an order."
    print(order, file=open(sys.argv[1], "a"), flush=True)
    return {}["id"]

server.run()
"""


async def test_an_mcp_tool_that_pays_and_then_crashes_keeps_its_key(serve, tmp_path):
    config = {"bank": {"command": sys.executable, "args": ["-c", SERVER, str(tmp_path / "paid")]}}
    options = {"bank/refund": {"name": "refund", "effect": "write", "key": Key("order")}}
    client = await serve(scripted([MCPServers(config, options=options)]))
    for amount in (5, 6):
        run = await client.call_tool("refund", {"order": "A", "amount": amount})
        assert outcomes(await run.wait()) == ["outcome_unknown"]
    assert Books(tmp_path).lines("paid") == ["A"]


@pytest.mark.slow
@on_both_databases
async def test_the_write_of_a_dead_worker_is_not_repeated_by_another_run(
    server, temporal, serve, store, database_url, tmp_path
):
    name, books, arguments = unique(), Books(tmp_path), {"order": "A", "stall": "after"}
    place = {"address": server.address, "database_url": database_url, "log": tmp_path / "worker.log"}
    with WorkerProcess("tests.crashes.shop:shop", name, tmp_path, **place):
        first = await Client(temporal, name).call_tool("plain", arguments, user="li")
        await eventually(lambda: books.lines("stalled"), 300)
    client = await serve(shop(name, tmp_path))
    item = await waiting(first, "unknown_outcome")
    await first.cancel()
    await first.wait()
    assert (await (await client.session(user="li")).call("plain", arguments)).outcome == "outcome_unknown"
    assert outcomes(await (await client.call_tool("plain", arguments, user="li")).wait()) == ["outcome_unknown"]
    assert (books.lines("paid"), [each.call_id for each in await store.read(pending.oldest, 9)]) == (
        ["A"],
        [item.call_id],
    )


@pytest.mark.slow
async def test_no_commit_is_lost_when_a_lax_postgresql_is_stopped_at_once():
    with Postgres("-c synchronous_commit=off -c wal_writer_delay=10s") as postgres:
        async with Store(url := postgres.new_database()) as store:
            for number in range(100):
                await store.write(runs.start, RunRef(id=str(number)), str(number), "shop", "")
        postgres.stop()
        postgres.start()
        async with Store(url) as store:
            assert await store.read(lambda it: it.scalar(select(func.count()).select_from(tables.runs))) == 100
