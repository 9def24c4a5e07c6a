from dataclasses import replace

import pytest
from sqlalchemy import select

from surecall import ToolError, tool
from surecall.models import AssistantMessage, Reply
from surecall.store import audit, journal, tables
from surecall.store.journal import Entry
from surecall.testing import call
from tests.support import on_both_databases, scripted, waiting


@pytest.fixture
async def finished(serve):
    tries = []

    @tool(effect="dangerous")
    def pay(amount: int) -> str:
        """Pay."""
        tries.append(amount)
        if len(tries) == 1:
            raise ToolError("busy", retryable=True)
        return "a\x00b"

    proposal = Reply(AssistantMessage("", (replace(call("pay", amount="5"), id="1"),)), False, 30, 4, confidence=0.75)
    run = await (await serve(scripted([pay], proposal, "ok"))).start("pay")
    await run.decide((await waiting(run)).call_id, "approve", by="li", reason="fine")
    return await run.wait()


@on_both_databases
async def test_the_audit_has_each_stage_of_a_call(store, finished):
    records = await store.read(audit.records, finished.run_id)
    stages = [(each.kind, each.data) for each in records if each.call_id == finished.calls[0].call_id]
    assert [kind for kind, _ in stages] == [
        "proposed",
        "validated",
        "asked",
        "decision",
        "returned",
        "returned",
        "settled",
        "told",
    ]
    data = dict(stages)
    assert (data["proposed"]["arguments"], data["validated"]["arguments"]) == ({"amount": "5"}, {"amount": 5})
    assert (data["decision"]["by"], data["decision"]["reason"]) == ("li", "fine")
    assert (data["returned"]["attempt"], data["returned"]["result"], data["told"]["text"]) == (2, "a\x00b", "a\x00b")
    reply = next(each.data for each in records if each.kind == "replied")
    assert (reply["input_tokens"], reply["output_tokens"], reply["confidence"]) == (30, 4, 0.75)
    assert await store.read(audit.verify, finished.run_id, finished.seal) == audit.Verification(
        len(records), len(records), None
    )


async def test_changing_or_removing_a_record_shows(store, finished):
    async def problem_after(statement):
        await store.write(lambda connection: connection.execute(statement).close())
        return str((await store.read(audit.verify, finished.run_id, finished.seal)).problem)

    rows = tables.journal
    ends = await store.read(lambda connection: connection.execute(select(rows.c.seq).order_by("seq")).scalars().all())
    assert f"after {ends[4]} were removed" in await problem_after(rows.delete().where(rows.c.seq > ends[4]))
    assert "was changed" in await problem_after(rows.update().where(rows.c.seq == ends[3]).values(words="[]"))
    assert f"record {ends[1] + 1}" in await problem_after(rows.update().where(rows.c.seq == ends[2]).values(data="[]"))
    assert f"record {ends[0] + 1}" in await problem_after(rows.delete().where(rows.c.seq == ends[1]))


async def test_rewriting_the_whole_chain_shows_against_the_seal(store, finished):
    def rewrite(connection):
        records = audit.records(connection, finished.run_id)
        connection.execute(tables.journal.delete())
        connection.execute(tables.runs.update().values(audit_length=0, audit_hash=""))
        forged = [
            Entry(r.at, r.kind, r.call_id, r.tool, r.data | ({"by": "wu"} if "by" in r.data else {})) for r in records
        ]
        journal.append(connection, finished.run_id, forged)

    await store.write(rewrite)
    assert (await store.read(audit.verify, finished.run_id, None)).problem is None
    assert "do not match the run's seal" in str(
        (await store.read(audit.verify, finished.run_id, finished.seal)).problem
    )
