"""Any order of claims and their ends, on the real tables, against a simple model of keys, limits and locks."""

import asyncio
import itertools
import random
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from sqlalchemy import event

from surecall._utils.text import digest
from surecall.guards.operations import Charge, Operation, OperationKey
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.runs import RunRef
from surecall.store import holds, ledger, locks, runs
from tests.support import on_both_databases

RUN, HOUR = RunRef(id="run"), 3600
KEY_HOURS = {"once": None, "hourly": 1}
LIMITS = {"daily": (Decimal("1.0"), 2), "ever": (Decimal("2.5"), None)}  # the ceiling, and the window in hours
AMOUNTS = [Decimal(each) for each in ("0", "0.1", "0.2", "0.7")]
_numbers = itertools.count()


@dataclass
class Write:
    space: int  # keeps one example's names from the next one's
    key: str | None
    limits: list
    locks: list
    amount: Decimal
    state: str = "new"
    hours_ago: float = 0

    def __post_init__(self):
        self.name = digest(next(_numbers))
        self.entry = entry_for(self.name)
        self.operation = Operation(
            self.key and OperationKey(digest(self.space, self.key), seconds(KEY_HOURS[self.key])),
            [charge(self.space, name, self.amount) for name in self.limits],
            [digest(self.space, name) for name in self.locks],
            lock_token=self.name,
        )

    def counts(self, window):
        return self.state in ("running", "in doubt") or (self.state == "done" and self.hours_ago < (window or 1e9))

    def lock(self, connection):
        owner = {"effect_key": self.name, "token": self.name, "tenant": ""}
        return not self.locks or locks.take(connection, self.operation.locks, owner, 60)

    def claim(self, connection):
        if self.entry.claim(connection, self.name, "", is_renewal=False, operation=self.operation):
            return True
        locks.abandon(connection, self.name, self.name)
        return False


def entry_for(name, undoes=""):
    return ledger.Entry(RUN, "shop", Call(id=name, tool="pay", effect="write", key=name, undoes=undoes), name)


def seconds(hours):
    return hours and hours * HOUR


def charge(space, name, amount):
    return Charge(digest(space, name), name, {}, amount, LIMITS[name][0], seconds(LIMITS[name][1]))


class Operations(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.do, self.space, self.writes = store.write_now, next(_numbers), []

    def having(self, *states):
        return [write for write in self.writes if write.state in states]

    def used(self, name):
        return sum(write.amount for write in self.writes if name in write.limits and write.counts(LIMITS[name][1]))

    @rule(
        key=st.sampled_from([None, *KEY_HOURS]),
        limits=st.lists(st.sampled_from(list(LIMITS)), unique=True),
        locked=st.lists(st.sampled_from("abc"), unique=True, max_size=2),
        amount=st.sampled_from(AMOUNTS),
    )
    def claim(self, key, limits, locked, amount):
        write = Write(self.space, key, limits, locked, amount)
        is_free = not any(set(locked) & set(other.locks) for other in self.having("running"))
        is_new = not any(key and other.key == key and other.counts(KEY_HOURS[key]) for other in self.writes)
        fits = all(self.used(name) + amount <= LIMITS[name][0] for name in limits)
        assert self.do(write.lock) == is_free
        if is_free:
            assert self.do(write.claim) == (is_new and fits)
            write.state = "running" if is_new and fits else "refused"
            self.writes.append(write)

    @precondition(lambda self: self.having("running", "in doubt"))
    @rule(data=st.data(), end=st.sampled_from(["done", "done", "failed", "released", "in doubt"]))
    def end(self, data, end):
        write = data.draw(st.sampled_from(self.having("running", "in doubt")))
        if end == "done":
            self.do(write.entry.record_done, CallResult())
        elif end == "failed":
            self.do(write.entry.record_failed, write.name, CallResult(outcome="failed"))
        elif end == "released":
            self.do(write.entry.release, write.name)
        else:  # nobody settled it, and its run has gone on
            self.do(write.entry.end_lease, write.name)
            self.do(write.entry.give_up)
        write.state = end

    @precondition(lambda self: self.having("released"))
    @rule(data=st.data())
    def land_after_all(self, data):
        write = data.draw(st.sampled_from(self.having("released")))
        self.do(write.entry.record_done, CallResult())
        write.state = "done"

    @precondition(lambda self: self.having("done", "undone"))
    @rule(data=st.data())
    def undo(self, data):
        write = data.draw(st.sampled_from(self.having("done", "undone")))
        self.do(entry_for(digest(next(_numbers)), undoes=write.name).record_done, CallResult())
        write.state = "undone"

    @precondition(lambda self: self.having("done"))
    @rule()
    def pass_time(self):
        self.do(holds.backdate, 0.7 * HOUR)
        for write in self.having("done"):
            write.hours_ago += 0.7

    @invariant()
    def the_totals_are_the_sums_of_what_counts(self):
        charges = [charge(self.space, name, Decimal(0)) for name in LIMITS]
        used = self.do(holds.usage, Operation(charges=charges)).used
        assert [used.get(each.scope, 0) for each in charges] == [self.used(name) for name in LIMITS]


@on_both_databases
@pytest.mark.slow
async def test_keys_limits_and_locks_agree_with_a_simple_model(store):
    await store.write(runs.start, RUN, "workflow", "shop", "")
    options = settings(derandomize=True, database=None, deadline=None, max_examples=15, stateful_step_count=30)
    run_state_machine_as_test(lambda: Operations(store), settings=options)


@on_both_databases
async def test_no_order_of_parallel_writes_deadlocks_or_shares_a_lock(store):
    """The store would try a deadlocked transaction again, so the database's errors are counted."""
    await store.write(runs.start, RUN, "workflow", "shop", "")
    dice, held, errors, space = random.Random(1), set(), [], next(_numbers)
    event.listen(store._engine, "handle_error", lambda context: errors.append(context.original_exception))

    async def attempt(write, succeeds):
        while not await store.write(write.lock):
            await asyncio.sleep(0.05)
        if await store.write(write.claim):
            assert held.isdisjoint(write.locks)
            held.update(write.locks)
            await asyncio.sleep(0.005)
            held.difference_update(write.locks)
            await (
                store.write(write.entry.record_done, CallResult())
                if succeeds
                else store.write(write.entry.release, write.name)
            )
            write.state = "done" if succeeds else "released"

    def some(names):
        return dice.sample(list(names), dice.randint(0, 2))

    writes = [
        Write(space, dice.choice([None, None, *KEY_HOURS]), some(LIMITS), some("abcde"), dice.choice(AMOUNTS))
        for _ in range(60)
    ]
    await asyncio.gather(*(attempt(write, dice.random() < 0.6) for write in writes))
    done = [write for write in writes if write.state == "done"]
    assert (errors, len(done) > 10) == ([], True)
    assert all(sum(write.key == key for write in done) <= 1 for key in KEY_HOURS)
    assert all(
        sum(write.amount for write in done if name in write.limits) <= most for name, (most, _) in LIMITS.items()
    )
