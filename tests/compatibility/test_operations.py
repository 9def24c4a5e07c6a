"""What operators and unlucky runs left in a store of release 0.2. `record_operations.py` has the scenes."""

import asyncio
from pathlib import Path

import psycopg
import pytest
from psycopg.errors import LockNotAvailable
from sqlalchemy import event
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from surecall.admin.keys_and_limits import limits_used
from surecall.codec import AESGCMCodec
from surecall.contract import Decision, Seal
from surecall.store import accounts, audit, ledger, pauses, pending, sealed_rows, tables
from surecall.store.database import Store
from surecall.workflows.served import WORKFLOWS
from tests.compatibility.fixtures import dump, recorded_database, replay_failures, restore
from tests.compatibility.migrating import migrate_until_killed
from tests.compatibility.record_operations import NAME, STAFF
from tests.compatibility.treasury import ENCRYPTION, lines, treasury
from tests.crashes.shop import Books
from tests.support import eventually, on_both_databases, unique

FOLDER = Path(__file__).parent / "0.2.0/operations"
RECORDED = recorded_database(FOLDER)


@pytest.fixture
async def store(database_url):
    await restore(database_url, RECORDED)
    async with Store(database_url, migrate=True) as store:
        yield store


@pytest.fixture
async def client(store, serve, tmp_path):
    """Under a new name, since the store would be behind the runs that other tests have left in Temporal."""

    def rename(connection):
        for table in (tables.runs, tables.pauses, tables.deferrals):
            connection.execute(table.update().where(table.c.agent == NAME).values(agent=name))

    name = unique()
    await store.write(rename)
    return await serve(treasury(name, tmp_path))


async def outcome(client, tool, user="someone", tenant="", **arguments):
    """Or the kind of wait."""
    run = await client.call_tool(tool, arguments, user=user, tenant=tenant)
    if item := await run.next_pending():
        await run.cancel()
    result = await run.wait()
    return item.kind if item else result.calls[0].outcome


async def used(store, name):
    return {next(iter(each.per.values())): each.used for each in await store.read(limits_used, name)}


async def test_the_encrypted_histories_replay(monkeypatch):
    for name, value in ENCRYPTION.items():
        monkeypatch.setenv(name, value)
    assert "YmluYXJ5L2VuY3J5cHRlZA" in next(FOLDER.glob("histories/*")).read_text(encoding="utf-8")  # binary/encrypted
    replayer = Replayer(workflows=WORKFLOWS, data_converter=DataConverter(payload_codec=AESGCMCodec()))
    assert await replay_failures(replayer, FOLDER) == {}


@on_both_databases
async def test_audits_accounts_pauses_and_totals_are_as_they_were(store):
    for run in RECORDED["tables"]["surecall_runs"]:
        seal = RECORDED["seals"].get(run["id"])
        found = await store.read(audit.verify, run["id"], seal and Seal(**seal))
        assert (found.problem, found.records) == (None, run["audit_length"])
        assert await store.read(sealed_rows.check, run["id"]) == sealed_rows.Checked([], [])
    people = [await store.read(accounts.holder, token) for token in RECORDED["tokens"].values()]
    assert [each and (each.name, each.roles, each.tenant, each.all_tenants) for each in people] == [
        ("Ann", ["finance"], "acme", False),
        ("root", ["admin"], "", True),
        None,
    ]
    paused = [(each.tool, each.tenant, each.reason) for each in await store.read(pauses.current)]
    assert paused == [("pay_all", "acme", "Audit."), ("refund", None, "Fraud.")]
    spenders = ["pruned-credit", "pruned-doubt", "abandoned", "freed"]
    spenders += ["deferred", "deferred-cancelled", "overdue", "completed"]
    assert await used(store, "spending") == dict.fromkeys(spenders, 60)
    # Release 0.2 kept one total for a whole list, so each of its payees is charged with all of it.
    assert await used(store, "payees") == {"Ann": 70, "Bob": 85, "Cy": 70, "Dee": 15} | dict.fromkeys(STAFF, 80)


@on_both_databases
async def test_keys_limits_locks_and_pauses_still_hold(client, store, tmp_path):
    async def is_swept():
        return len([each for each in await store.read(pending.oldest, 99) if each.has_ended]) == 6

    await eventually(is_swept)
    orders = {"PRUNED": "duplicate", "UNDONE": "ok", "freed": "ok", "ruled-out": "ok"}
    orders |= dict.fromkeys(("LOST", "ABANDONED"), "outcome_unknown")
    cases = [("credit", {"order": order}, expected) for order, expected in orders.items()] + [
        ("credit", {"order": "NEW", "amount": 41, "user": "pruned-credit"}, "over_limit"),
        ("pay_all", lines(Bob=16), "over_limit"),
        ("pay_all", lines(**{list(STAFF)[-1]: 21}), "over_limit"),
        ("pay_all", lines(Ann=30, Cy=30), "ok"),
        ("pay_all", {**lines(Ann=1), "tenant": "acme"}, "paused"),
        ("refund", {"order": "NEW"}, "paused"),
        ("transfer", {"reference": "tr_done"}, "duplicate"),
        ("transfer", {"reference": "tr_early"}, "unknown_outcome"),  # its completion is older than the write
        ("withdraw", {"account": "A1", "amount": 1, "user": "locked"}, "outcome_unknown"),
        *(("withdraw", {"account": account, "amount": 2}, "approval") for account in ("A2", "A3")),
    ]
    found = await asyncio.gather(*(outcome(client, tool, **arguments) for tool, arguments, _ in cases))
    assert [(*case[:2], each) for case, each in zip(cases, found, strict=True)] == cases
    assert Books(tmp_path).lines("paid") == ["credit:UNDONE", "credit:freed", "credit:ruled-out", "transfer:tr_early"]


@on_both_databases
async def test_each_write_that_was_left_unsettled_comes_to_the_inbox_and_can_be_settled(client, store):
    async def inbox():
        return {each.user: each for each in await store.read(pending.oldest, 99) if each.has_ended}

    async def is_swept():
        return {user: each.kind for user, each in (await inbox()).items()} == expected

    in_doubt = ("abandoned", "locked", "child", "terminated", "overdue")
    expected = dict.fromkeys(in_doubt, "unknown_outcome") | {"deferred-cancelled": "external"}
    await eventually(is_swept)
    assert (await client.complete("tr_open", "sent", wait=60)).state == "delivered"
    assert (await client.complete("tr_cancelled", error="Declined.", wait=60)).state == "delivered"
    assert (await client.complete("tr_overdue", "sent", wait=60)).state == "delivered"
    (pruned,) = {each["call_id"] for each in RECORDED["tables"]["surecall_holds"] if each["at"] > 1e14} - {
        each["call_id"] for each in RECORDED["tables"]["surecall_audit"]
    }
    for call_id in (pruned, *(each.call_id for each in (await inbox()).values())):
        verdict = Decision(call_id=call_id, verdict="not_happened", by="ops", roles=["admin"])
        assert (await store.write(ledger.settle_write, verdict)).accepted
    assert await inbox() == {}
    assert (await used(store, "spending")).keys() == {"pruned-credit", "freed", "deferred", "overdue", "completed"}
    assert await outcome(client, "withdraw", account="A1", amount=2) == "ok"


@pytest.mark.slow
@on_both_databases
async def test_a_migration_that_is_killed_changes_nothing_and_can_be_run_again(database_url):
    await restore(database_url, RECORDED)
    old = Store(database_url)
    before = await old.read(dump)
    for statement in ("INSERT INTO surecall_reservations", "DROP TABLE surecall_locks"):
        await asyncio.to_thread(migrate_until_killed, database_url, statement)
        assert await old.read(dump) == before
    await old.close()
    async with Store(database_url, migrate=True) as store:
        assert (await used(store, "spending"))["abandoned"] == 60


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_an_old_worker_cannot_start_a_write_in_a_row_that_the_migration_has_copied(database_url):
    def start_a_write(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO surecall_writes") and not tried:
            tried.append(statement)
            with psycopg.connect(database_url, options="-c lock_timeout=50") as old, pytest.raises(LockNotAvailable):
                old.execute("UPDATE surecall_effects SET state = 'claimed'")

    await restore(database_url, RECORDED)
    tried, store = [], Store(database_url, migrate=True)
    event.listen(store._engine, "after_cursor_execute", start_a_write)
    async with store:
        assert tried
