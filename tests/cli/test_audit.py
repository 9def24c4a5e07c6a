import contextlib
import csv
import io
import json
import re
import sqlite3

import pytest

from surecall.store import audit, journal, runs, tables
from surecall.store.journal import Entry
from tests.cli.commands import request, temporal_cli
from tests.support import waiting


async def finished(shop):
    asked = request(("book", {"room": "七号"}), ("clerk", {"request": request(("look", {"text": "x"}))}))
    run = await shop.client.start(asked)
    return run.id, (await run.wait()).run_id


def execute(shop, statement, *values):
    with contextlib.closing(sqlite3.connect(shop.database, timeout=30)) as connection, connection:
        assert connection.execute(statement, values).rowcount


@pytest.mark.slow
async def test_each_calls_four_stages_show_with_those_of_child_agents(shop):
    id, run_id = await finished(shop)
    shown = (await shop.run("audit", run_id)).out
    stages = r"\n +proposed .*\n +validated .*\n +returned .*\n +settled .*\n +told .*"
    assert re.search(rf"call +book \(c_\w+\){stages}booked", shown) and "七号" in shown
    assert re.search(rf"call +look \(c_\w+\){stages}", shown.partition("Child run")[2])
    findings = (await shop.run("audit", id, "--verify", "--json")).json
    assert [finding["sealed"] == finding["records"] > 0 for finding in findings] == [True, True]
    await shop.start("audit", "nobody").refused("no run nobody")


async def change_a_record(shop, id, run_id):
    execute(shop, "UPDATE surecall_journal SET words = '[]' WHERE run_id = ? AND seq > 2", run_id)


async def rewrite_the_chain(shop, id, run_id):
    def forge(connection):
        kept = [Entry(r.at, r.kind, r.call_id, r.tool, {}) for r in audit.records(connection, run_id)]
        connection.execute(tables.journal.delete().where(tables.journal.c.run_id == run_id))
        connection.execute(
            tables.runs.update().where(tables.runs.c.id == run_id), {"audit_length": 0, "audit_hash": ""}
        )
        journal.append(connection, run_id, kept)
        journal.seal(connection, run_id)
        assert audit.verify(connection, run_id, None).problem is None

    async with shop.store() as store:
        await store.write(forge)


async def rewrite_and_have_an_undo_seal_it(shop, id, run_id):
    await rewrite_the_chain(shop, id, run_id)
    await (await shop.client.undo(id)).wait()


async def remove_the_child(shop, id, run_id):
    """It is listed as pruned, or the worker would find its store behind, and pause the writes of later tests."""
    children = "FROM surecall_runs WHERE root_id = ? AND id != root_id"
    execute(shop, f"INSERT INTO surecall_pruned_runs SELECT id, agent, tenant {children}", run_id)
    execute(shop, f"DELETE {children}", run_id)


@pytest.mark.parametrize(
    "tamper", [change_a_record, rewrite_the_chain, rewrite_and_have_an_undo_seal_it, remove_the_child]
)
@pytest.mark.slow
async def test_tampering_shows(shop, tamper):
    id, run_id = await finished(shop)
    await tamper(shop, id, run_id)
    assert "TAMPERED WITH" in (await shop.run("audit", id, "--verify", code=1)).out


async def test_a_failed_run_has_a_seal_and_an_open_one_has_none(shop):
    failed = await shop.client.start("hello", tool_choice="no_such_tool")
    await shop.run("run", shop.name, "hello", "--id", failed.id, code=1)
    assert "verified. The seal" in (await shop.run("audit", failed.id, "--verify")).out
    run = await shop.client.start(request(("pay", {"account": "a"})))
    await waiting(run)
    assert "no seal could be had (the run is still open)" in (await shop.run("audit", run.id, "--verify", code=3)).out
    await run.cancel()


async def test_exports_are_whole_and_hold_no_formula(shop):
    run = await shop.client.start(request(("=HYPERLINK(1)", {"text": "订单\n\x1b"})))
    await run.wait()
    records = [json.loads(line) for line in (await shop.run("audit", run.id, "--export", "jsonl")).out.splitlines()]
    rows = list(csv.DictReader(io.StringIO((await shop.run("audit", run.id, "--export", "csv")).out)))
    assert [json.loads(row["data"]) for row in rows] == [record["data"] for record in records]
    assert {record["tool"] for record in records} == {"", "=HYPERLINK(1)"}
    assert {row["tool"] for row in rows} == {"", "'=HYPERLINK(1)"}
    assert "订单" in rows[1]["request"]


@pytest.mark.slow
async def test_prune_deletes_only_what_temporal_says_has_ended(place, temporal):
    worker = await place.serve()
    (ended, _), (undoing, _) = await finished(place), await finished(place)
    open_run, reset, terminated = [await place.client.start(request(("pay", {"account": "a"}))) for _ in range(3)]
    _, call, _ = [await waiting(run) for run in (open_run, reset, terminated)]
    await reset.decide(call.call_id, "reject", by="li")
    await reset.wait()
    await temporal.get_workflow_handle(terminated.id).terminate()
    worker.close()  # so that the reset run and the undo stay open, and the store hears of neither
    await temporal_cli(place, "reset", "-w", reset.id, "--type", "FirstWorkflowTask", "--reason", "test")
    await place.client.undo(undoing)
    columns = "agent, user, roles, request, salt, status, started_at, ended_at, audit_length, audit_hash"
    copy = f"INSERT INTO surecall_runs (id, root_id, workflow_id, {columns}) SELECT ?1, ?1, ?1, {columns}"
    execute(place, f"{copy} FROM surecall_runs WHERE workflow_id = ?2", "elsewhere", open_run.id)

    assert (await place.run("prune", "--older-than", "90 Days", "--json")).json["pruned"] == 0
    assert "Would prune: 2" in (await place.run("prune", "--older-than", "0s", "--dry-run")).out
    fates = (await place.run("prune", "--older-than", "0s", "--json")).json
    assert fates == {"dry_run": False, "pruned": 2, "in_doubt": 0, "open": 3, "recent": 0, "unknown": 1}
    assert "Pruned: 1." in (await place.run("prune", "--older-than", "0s", "--unknown-too")).out
    async with place.store() as store:
        everyone = (ended, terminated.id, undoing, open_run.id, reset.id)
        assert [id for id in everyone if await store.read(runs.find, id)] == [undoing, open_run.id, reset.id]
    await place.start("prune", "--older-than", "6m").refused("not an age", "90d")
