"""What was written against a release, or stored by it, still works."""

import re
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from surecall import RunResult, earlier_releases
from surecall.activities.window import Windows
from surecall.core.call import Progress, Tries
from surecall.store import accounts, audit, erasing, ledger, pending, runs, sealed_rows, tables
from surecall.store.database import Store
from surecall.store.tenants import TenantStore
from surecall.workflows.served import WORKFLOWS
from tests.compatibility import agents, sandboxed
from tests.compatibility.fixtures import recorded_database, replay_failures, restore
from tests.compatibility.history_names import history_names
from tests.compatibility.surface import surface
from tests.support import in_a_new_namespace, on_both_databases, outcomes

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/api.txt"))
HISTORIES = [path for release in RELEASES for path in sorted(release.glob("histories/*.json"))]
REMOVED = ("surecall free-call",)  # each has its upgrade step in the changelog
NO_LONGER_READ = ("once", "doubt", "any_tenant")
STRICTER = {"activity surecall.find_resumable input.tenant defaults to null"}  # it is now the default tenant
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture
async def temporal(server):
    return await in_a_new_namespace(server.address)


def test_there_are_releases_to_check():
    assert RELEASES
    assert len(HISTORIES) > 10


@each_release
def test_the_api_has_lost_nothing_and_demands_nothing_new(release):
    then, now = set((release / "api.txt").read_text(encoding="utf-8").splitlines()), surface()
    assert {line for line in then - now if " requires " not in line and not line.startswith(REMOVED)} == set()
    assert {line for line in now - then if line.partition(" requires ")[0] in then} == set()


@each_release
def test_each_name_in_temporals_history_is_unchanged_or_converted(release):
    then = set((release / "history-names.txt").read_text(encoding="utf-8").splitlines())
    lost = then - history_names(as_before=True) - STRICTER
    new = history_names(then, as_before=True) - then
    demanded = {line for line in new if line.endswith(" is required") and _holder(line) in then}
    assert {line for line in lost | demanded if not _is_converted(line)} == set()


def _is_converted(line):
    """Whether `earlier_releases` reads the field, or one that holds it."""
    source = Path(earlier_releases.__file__).read_text(encoding="utf-8")
    converted = {*re.findall(r'"(\w+)"', source), *Tries.model_fields, *Progress.model_fields, *NO_LONGER_READ}
    path = re.sub(" (defaults to|is required|can be).*", "", line).split(" ")[-1].split(".")[1:]
    is_open_call = not {"open_calls", "undelivered"}.isdisjoint(path)
    return not (converted if is_open_call else converted - {"call"}).isdisjoint(path)


def _holder(line):
    return line.removesuffix(" is required").rpartition(".")[0]


@each_release
@pytest.mark.parametrize(
    "workflows",
    [
        pytest.param(WORKFLOWS, id="as-served"),
        pytest.param(sandboxed.WORKFLOWS, id="sandboxed", marks=pytest.mark.slow),
    ],
)
async def test_the_recorded_histories_replay(release, workflows):
    # The sandbox imports the workflows anew for each history. Their plain data would take most of that time.
    restrictions = SandboxRestrictions.default.with_passthrough_modules("surecall.protocol")
    replayer = Replayer(workflows=workflows, workflow_runner=SandboxedWorkflowRunner(restrictions=restrictions))
    assert await replay_failures(replayer, release) == {}


@each_release
@on_both_databases
async def test_a_recorded_database_opens_whole(release, database_url, serve):
    recorded = recorded_database(release)
    result = RunResult(**recorded["result"])
    has_tenants = recorded["revision"] != "0001"
    await restore(database_url, recorded)
    async with Store(database_url, migrate=True) as whole:
        for row in recorded["tables"]["surecall_runs"]:
            store = TenantStore(whole, row.get("tenant", ""))
            assert (await store.read(runs.get, row["id"])).workflow_id == row["workflow_id"]
            assert (
                await store.read(audit.verify, row["id"], result.seal if row["id"] == result.run_id else None)
            ).problem is None
        for entry in recorded["tables"]["surecall_entries"]:
            window, _ = await Windows(whole).take(entry["run_id"], entry["id"], [], 100_000)
            assert window.depth == entry["depth"]
        (refund,) = await whole.read(ledger.all_of, result.run_id)
        assert refund.approved_by == ["ann", "wu"]
        of_acme = ["ask_user", "pay_out", "transfer"] if has_tenants else []
        for tenant, tools in {"": ["refund"] * 3 + ["send"], "acme": of_acme}.items():
            assert sorted(each.tool for each in await TenantStore(whole, tenant).read(pending.oldest, 9)) == tools
    agents.EFFECTS.clear()
    client = await serve(agents.shop())
    assert outcomes(await (await client.undo(result.run_id)).wait()) == ["ok"]
    assert (outcomes(await (await client.undo("undone")).wait()), agents.EFFECTS) == ([], [-4])
    if has_tenants:  # its keys and its limits' totals still hold
        client = await serve(agents.bank())
        for order, outcome in (("#ord7", "duplicate"), ("ORD9", "over_limit")):
            run = await client.call_tool("pay_out", {"order_id": order, "amount": 50}, user="li", tenant="acme")
            assert outcomes(await run.wait()) == [outcome]


@on_both_databases
async def test_an_account_of_the_first_release_signs_in_to_the_default_tenant(database_url):
    token = {"hash": accounts.hashed("secret"), "id": "t1", "is_session": False, "created_at": 1, "expires_at": 0}
    rows = {
        "surecall_accounts": [{"id": "ann", "name": "Ann", "roles": '["finance"]'}],
        "surecall_tokens": [token | {"account": "ann"}],
    }
    await restore(database_url, {"revision": "0001", "tables": rows})
    async with Store(database_url, migrate=True) as store:
        person = await store.read(accounts.holder, "secret")
        assert (person.name, person.roles, person.tenant, person.all_tenants) == ("Ann", ["finance"], "", False)
        assert [await TenantStore(store, name).read(accounts.find, "ANN") for name in ("", "acme")] == [person, None]


@on_both_databases
async def test_the_migrations_make_the_tables_that_the_code_uses(store):
    def differences(connection):
        declared = {"include_name": lambda name, *_: not (name or "").startswith(tables.TEXT_INDEX)}
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE, **declared})
        return compare_metadata(context, tables.metadata)

    assert await store.read(differences) == []


@each_release
async def test_a_recorded_run_loses_its_words_and_still_verifies(release, database_url):
    recorded = recorded_database(release)
    result = RunResult(**recorded["result"])
    await restore(database_url, recorded)
    async with Store(database_url, migrate=True) as store:
        before = await store.read(audit.records, result.run_id)
        members = dict.fromkeys((each.id for each in await store.read(runs.family, result.run_id)), True)
        await store.write(erasing.erase_run, result.run_id, erasing.Subject("x", is_user=True), "dpo", members)
        *after, _ = await store.read(audit.records, result.run_id)
        assert [(each.kind, each.data.get("outcome")) for each in after] == [
            (each.kind, each.data.get("outcome")) for each in before
        ]
        assert result.answer in repr(before) and result.answer not in repr(after) and "arguments" not in repr(after)
        assert (await store.read(audit.verify, result.run_id, result.seal)).problem is None
        assert await store.read(sealed_rows.check, result.run_id) == sealed_rows.Checked([], [])
        changed = tables.journal.update().where(tables.journal.c.seq == 2).values(at=1.0)
        await store.write(lambda connection: connection.execute(changed))
        assert (await store.read(audit.verify, result.run_id, result.seal)).problem
