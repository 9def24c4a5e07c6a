"""A write in the ledger, under orders of events that whole runs cannot be made to show at will."""

import asyncio
import random
from decimal import Decimal

import pytest
from sqlalchemy import event, text

from surecall._utils.text import digest
from surecall.core import write as events
from surecall.core.reservations import Reservation
from surecall.core.write import Caller, Write
from surecall.protocol import records
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.runs import RunRef
from surecall.store import audit, database, ledger, runs
from surecall.store.unit_of_work import UnitOfWork
from tests.support import on_both_databases

RUN, FAILED = RunRef(id="run"), CallResult(outcome="failed")


def new(name="write"):
    return Write(call=Call(id=name, tool="pay", effect="write", write_id=name, intent=name), run=RUN, agent="shop")


def caller_of(write):
    return Caller(call_id=write.id, workflow_id="workflow", execution="1")


def start(token, write=None, **more):
    write = write or new()
    return events.Start(token=token, caller=caller_of(write), call=write.call, run=RUN, **more)


@pytest.fixture
async def apply(store):
    await store.write(runs.start, RUN, "workflow", "shop", "Pay")
    return lambda event, write=None: store.write(ledger.apply, write or new(), event)


@on_both_databases
async def test_of_many_attempts_at_once_one_starts(apply):
    steps = await asyncio.gather(*(apply(start(f"attempt {number}")) for number in range(16)))
    assert sum(step.is_accepted for step in steps) == 1


@on_both_databases
async def test_a_finding_about_an_old_start_does_not_free_its_renewal(apply):
    await apply(start("old"))
    assert (await apply(start("renewed", replaces="old", is_renewal=True))).write.attempt.sends == 1
    await apply(events.NotSent(token="old"))
    assert not (await apply(start("second attempt", replaces="old", key_life=60))).is_accepted


@on_both_databases
async def test_an_attempt_that_wakes_after_it_was_replaced_can_only_add_that_it_happened(apply):
    await apply(start("frozen"))
    await apply(start("second attempt", replaces="frozen", key_life=60))
    assert not (await apply(start("renewed", replaces="frozen", is_renewal=True))).is_accepted
    assert (await apply(events.Refused(token="frozen", result=FAILED))).write.state.type == "Running"
    assert (await apply(events.Succeeded(result=CallResult(text="receipt")))).write.known.text == "receipt"


@pytest.mark.parametrize("is_renewal", [False, True])
async def test_a_worker_that_stalls_until_the_service_has_forgotten_the_key_does_not_send_again(
    apply, store, is_renewal
):
    await apply(start("first"))
    await apply(events.Lost(token="first", cause=FAILED.reason))
    if is_renewal:
        assert (await apply(start("second", replaces="first", key_life=3600))).is_accepted
    store.skip_time(3600)
    late = start("late", replaces="second" if is_renewal else "first", is_renewal=is_renewal, key_life=3600)
    assert not (await apply(late)).is_accepted


@on_both_databases
async def test_of_the_versions_of_one_call_that_start_at_once_one_makes_a_write(apply):
    versions = [new().with_(call=new().call.model_copy(update={"write_id": f"edit {n}"})) for n in range(16)]
    steps = await asyncio.gather(*(apply(start("attempt", each), each) for each in versions))
    assert sum(step.is_accepted for step in steps) == 1


async def test_a_run_that_another_release_opens_again_has_one_start_in_its_journal(apply, store):
    for tools in (["pay"], ["pay", "refund"]):
        work = UnitOfWork(RUN, "shop", once="opening")
        work.record(records.Routed(offered=dict.fromkeys(tools, "all tools fit")))
        await store.write(work.save)
    assert len(await store.read(audit.records, RUN.id)) == 1


@on_both_databases
async def test_no_attempt_starts_once_its_call_was_given_up(apply):
    assert (await apply(events.CallEnded(caller=caller_of(new())))).write.known is None
    assert not (await apply(start("late"))).is_accepted


async def test_a_start_whose_commit_was_not_acknowledged_is_found_again(apply):
    assert await apply(start("once")) == await apply(start("once"))


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_transaction_that_loses_its_connection_is_made_again(apply, store):
    def cut_the_line(connection):
        connection.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))

    event.listen(store._engine, "commit", cut_the_line, once=True)
    assert (await apply(start("once"))).write == await store.read(ledger.get, "write")


@on_both_databases
async def test_no_order_of_parallel_writes_deadlocks_shares_a_lock_or_passes_a_limit(apply, monkeypatch):
    """The store would try a deadlocked transaction again, so the database's errors are counted."""
    dice, held, errors, happened = random.Random(1), set(), [], []
    monkeypatch.setattr(database, "is_outage", errors.append)

    def some(kind, names, **more):
        return [
            Reservation(kind=kind, resource=digest(name), **more) for name in dice.sample(names, dice.randint(0, 2))
        ]

    async def attempt(write, locks, others, succeeds):
        token = write.id if locks else ""
        while locks and not (await apply(events.Lock(token=token, seconds=60, reservations=locks), write)).is_accepted:
            await asyncio.sleep(0.05)
        if not (await apply(start("t", write, reservations=locks + others, lock_token=token), write)).is_accepted:
            await apply(events.Unlock(token=token), write)
            return
        names = {each.resource for each in locks}
        assert held.isdisjoint(names)
        held.update(names)
        await asyncio.sleep(0.005)
        held.difference_update(names)
        await apply(events.Succeeded(result=CallResult()) if succeeds else events.NotSent(token="t"), write)
        happened.extend(others if succeeds else ())

    def plan(number):
        shares = some("limit", ["daily", "ever"], amount=Decimal(dice.choice("0127")), capacity=Decimal(25))
        return new(str(number)), some("lock", "abcde"), shares + some("key", "klmnopqrstuvwxyz"), dice.random() < 0.6

    await asyncio.gather(*(attempt(*plan(number)) for number in range(60)))
    assert (errors, len(happened) > 10) == ([], True)
    for each in happened:
        assert sum(other.amount for other in happened if other.resource == each.resource) <= each.capacity
