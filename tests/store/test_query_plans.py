"""What a write costs must not grow with the ledger."""

import re

from sqlalchemy import Engine, event

from benchmarks.operations.costs import fill
from surecall.store import statements
from surecall.store.statements import send
from tests.operations.shop import Shop, start
from tests.support import on_both_databases, outcomes

SCAN = re.compile(r"(SCAN|Seq Scan on) surecall_(writes|reservations)")


@on_both_databases
async def test_the_guard_against_repeats_is_one_indexed_look_up_and_no_write_scans_the_ledger(
    serve, store, monkeypatch
):
    def note(connection, statement, *values):
        if re.match(r"SELECT.*surecall_(writes|reservations)", statement, re.S):
            queries.append((statement, *values))
        return send(connection, statement, *values)

    def plan_of(connection, statement, values):
        explain = "EXPLAIN QUERY PLAN" if connection.dialect.name == "sqlite" else "EXPLAIN"
        return "\n".join(row[-1] for row in connection.exec_driver_sql(f"{explain} {statement}", values))

    await fill(store, 3000)
    client, queries = await serve(Shop("write").agent()), []

    def note_compiled(_, __, statement, values, *___):
        queries.extend([(statement, values)] * statement.startswith("SELECT"))

    with monkeypatch.context() as patch:
        patch.setattr(statements, "send", note)
        event.listen(Engine, "before_cursor_execute", note_compiled)
        try:
            assert outcomes(await (await start(client)).wait()) == ["ok"]
        finally:
            event.remove(Engine, "before_cursor_execute", note_compiled)
    plans = [await store.read(plan_of, *each) for each in queries]
    assert [plan for plan in plans if SCAN.search(plan)] == []
    look_ups = [plan for plan in plans if "surecall_reservations" in plan]
    assert len(look_ups) == 3  # at the proposal, at the last check, and at the start
    assert all(re.search(r"\(+resource ?= ?", plan) for plan in look_ups)
