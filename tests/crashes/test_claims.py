"""The ledger's row under orders of events that whole runs cannot be made to show at will."""

import asyncio

import pytest
from sqlalchemy import event, text

from surecall.activities.bookkeeping import note
from surecall.activities.runtime import Runtime
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.messages import Note
from surecall.protocol.runs import RunRef
from surecall.store import audit, ledger, runs
from tests.support import on_both_databases, scripted

RUN, CALL = RunRef(id="run"), Call(id="call", tool="pay", effect="write", key="key", intent="intent")
ENTRY = ledger.Entry(RUN, "shop", CALL, fence="execution 1")


@pytest.fixture
async def claim(store):
    await store.write(runs.start, RUN, "workflow", "shop", "Pay")
    return lambda token, replaces="", is_renewal=False: store.write(ENTRY.claim, token, replaces, is_renewal=is_renewal)


@on_both_databases
async def test_of_many_attempts_at_once_one_gets_the_claim(claim):
    assert sum(map(bool, await asyncio.gather(*(claim(f"attempt {number}") for number in range(16))))) == 1


@on_both_databases
async def test_a_finding_about_an_old_claim_does_not_free_its_renewal(claim, store):
    await claim("old")
    assert (await claim("renewed", "old", is_renewal=True)).attempts == 1
    await store.write(ENTRY.release, "old")
    assert await claim("second attempt", "old") is None


@on_both_databases
async def test_an_attempt_that_wakes_after_it_was_replaced_can_only_add_that_it_happened(claim, store):
    await claim("frozen")
    await claim("second attempt", "frozen")
    assert await claim("renewed", "frozen", is_renewal=True) is None
    await store.write(ENTRY.record_failed, "frozen", CallResult(outcome="failed"))
    assert (await store.read(ledger.get, "key")).in_doubt
    await store.write(ENTRY.record_done, CallResult(text="receipt"))
    assert (await store.read(ledger.get, "key")).record.text == "receipt"


@on_both_databases
async def test_no_attempt_starts_once_its_call_was_given_up(claim, store):
    assert (await store.write(ENTRY.give_up)).known is None
    assert await claim("late") is None


async def test_a_claim_whose_commit_was_not_acknowledged_is_found_again(claim):
    assert await claim("once") == await claim("once")


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_transaction_that_loses_its_connection_is_made_again(claim, store):
    def cut_the_line(connection):
        connection.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))

    event.listen(store._engine, "commit", cut_the_line, once=True)
    assert await claim("once") == await store.read(ledger.get, "key")


async def test_a_workflow_task_that_runs_again_audits_what_is_new_and_only_that(claim, store):
    """Its notes are numbered as before, though other things may have happened meanwhile."""
    for kind in ("decision", "decision", "asked"):
        await note(Runtime(scripted([]), store, {}), Note(run=RUN, kind=kind, once="execution 1:7"))
    assert [record.kind for record in await store.read(audit.records, RUN.id)] == ["decision", "asked"]
