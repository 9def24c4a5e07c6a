import pytest
from sqlalchemy import event, func, select, text, union

from surecall import SurecallError
from surecall.protocol.payloads import Waiting
from surecall.protocol.runs import RunRef
from surecall.store import accounts, audit, inbox, journal, pending, runs, tables
from surecall.store.journal import Entry
from surecall.store.tenants import TenantStore, Unscoped
from tests.support import on_both_databases

TENANTS = ("", "acme", "Acme", "acme ", "ａｃｍｅ")


def add_run(connection, run_id, tenant):
    runs.start(connection, RunRef(id=run_id, tenant=tenant, user="ann"), "order-1", "shop", "")
    journal.append(connection, run_id, [Entry(0, "started", "", "", {})])
    call = {"call_id": f"c_{run_id}", "kind": "approval", "tool": "refund", "arguments": {}, "digest": "d"}
    where = {"run_id": run_id, "agent": "shop", "user": "ann", "request": "", "tenant": tenant}
    pending.put(connection, Waiting(**call, **where, approvers=["finance"]))


@pytest.fixture
async def acme(store):
    """Its run is r1."""
    for number, tenant in enumerate(TENANTS):
        await store.write(add_run, f"r{number}", tenant)
    return TenantStore(store, "acme")


def values(connection, query):
    return connection.execute(query).scalars().all()


@on_both_databases
async def test_a_query_that_names_no_tenant_sees_only_its_own(acme, store):
    ids, other = select(tables.runs.c.id), tables.runs.alias()
    for query in (
        ids,
        select(tables.journal.c.run_id),
        select(other.c.id).select_from(tables.runs.join(other, other.c.agent == tables.runs.c.agent)),
        select(ids.subquery().c.id),
        select(ids.cte().c.id),
        select(select(func.max(other.c.id)).scalar_subquery()),
        union(ids, select(tables.pending.c.run_id)),
        ids.with_for_update(),
    ):
        assert await acme.read(values, query) == ["r1"], query
    assert await acme.read(values, select(func.count()).select_from(tables.recipients)) == [1]
    assert await acme.read(values, ids.where(select(other.c.id).where(other.c.id == "r0").exists())) == []
    assert (await acme.read(runs.find, "order-1")).id == "r1"
    assert len(await TenantStore(store, None).read(values, ids)) == len(TENANTS)


@on_both_databases
async def test_a_change_that_names_no_tenant_touches_only_its_own(acme, store):
    def change(connection, statement):
        return connection.execute(statement).rowcount

    assert await acme.write(change, tables.journal.update().values(once="changed")) == 1
    assert await acme.write(change, tables.pending.delete()) == 1
    for run_id in ("r0", "r1"):
        await acme.write(runs.delete_family, run_id)
    assert sorted(await store.read(values, select(tables.journal.c.run_id))) == ["r0", "r2", "r3", "r4"]


async def test_what_cannot_be_held_to_a_tenant_is_refused(acme):
    for query in (text("SELECT id FROM surecall_runs"), select(tables.rate_apis)):
        with pytest.raises(Unscoped):
            await acme.read(values, query)
    with pytest.raises(Unscoped):
        acme.within("")


@on_both_databases
async def test_one_name_is_another_account_in_each_tenant(store):
    stores, secrets = {tenant: TenantStore(store, tenant) for tenant in TENANTS}, {}
    for tenant, own in stores.items():
        await own.write(accounts.add, accounts.person("Li", ["finance"], tenant))
        secrets[tenant] = (await own.write(accounts.issue, "li"))[1]
    with pytest.raises(SurecallError, match="no account"):
        await stores[""].write(accounts.issue, "acme\nli")
    await stores["acme"].write(accounts.set_roles, accounts.person("li", ["admin"], "acme"))
    await stores["Acme"].write(accounts.revoke, "li")
    await stores["acme "].write(accounts.remove, "li")

    holders = [await store.read(accounts.holder, secret) for secret in secrets.values()]
    assert [each and each.tenant for each in holders] == ["", "acme", None, None, "ａｃｍｅ"]
    assert [each.roles for each in holders if each] == [["finance"], ["admin"], ["finance"]]
    ((person, tokens),) = await stores["acme"].read(accounts.everyone)
    assert person.tenant == "acme"
    assert len(tokens) == 1


@pytest.mark.parametrize("tenant", ["acme", None])
async def test_the_inbox_and_a_run_are_found_by_an_index_that_narrows_them(acme, store, tenant):
    def plans(connection, work, *arguments):
        sent = []
        event.listen(connection, "after_cursor_execute", lambda *given: sent.append(given[2:4]))
        work(connection, *arguments)
        explained = [connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", given) for sql, given in list(sent)]
        return [row.detail for rows in explained for row in rows if "surecall_" in row.detail]

    li, own = accounts.person("li", ["finance"], tenant or "", tenant is None), TenantStore(store, tenant)
    wide = ("(tenant=?)", "recipient=?)")
    for work, *arguments in (
        (inbox.page, li),
        (inbox.was_asked, li, "r1"),
        (inbox.run_of_call, "c_r1"),
        (inbox.of_run, "r1"),
        (runs.find, "order-1"),
        (runs.family, "r1"),
        (audit.records, "r1"),
    ):
        steps = await own.read(plans, work, *arguments)
        assert steps
        assert not [step for step in steps if step.startswith("SCAN") or step.endswith(wide)], work
    walks = [step for step in await own.read(plans, inbox.page, li) if "recipients" in step]
    assert all("recipient=? AND waits=?" in step and ("tenant=?" in step or not tenant) for step in walks)
