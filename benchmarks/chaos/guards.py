"""Each guard, how a worker switches it off, and the oracle's rule that must then be broken."""

import asyncio
import functools
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

from benchmarks.chaos.agent import shop
from surecall.activities import dispatch, keys
from surecall.activities.calls import attempt, write_attempt
from surecall.activities.calls.checks import pipeline, previews, repeats, reserving, rules, values
from surecall.admin.sweeping import WriteSweep
from surecall.core import call, reservations, voting, waits, write
from surecall.protocol.messages import ACTIVITY_NAMES, PlanUndo
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools import arguments
from surecall.tools.faults import Fault

APPROVED, REPEATED = "each payment as approved", "no write repeated in a run"


@dataclass(frozen=True)
class Guard:
    switch_off: Callable[[], object]
    rule: str
    setting: dict  # the part of the hostile run that leans on it


def wrap(owner, name, new):
    """`new` gets the original as its first argument."""
    original = getattr(owner, name)
    mock.patch.object(owner, name, lambda *given, **named: new(original, *given, **named)).start()


def _skip(*steps):
    kept = [each for each in pipeline.STEPS if each[0] not in steps]
    assert len(kept) == len(pipeline.STEPS) - len(steps)
    mock.patch.object(pipeline, "STEPS", kept).start()


def new_each_time(*_):
    return uuid.uuid4().hex


def _send_again_blindly():
    """An attempt whose end is not known is repeated, which is how a plain Temporal activity runs."""
    wrap(write, "_is_key_remembered", lambda *_: True)


def _forget_at_a_reset():
    wrap(repeats, "digest", new_each_time)
    wrap(repeats, "_repeated", lambda *_: asyncio.sleep(0))
    wrap(reserving, "repeat_resource", new_each_time)


def _keep_quiet_about_what_is_left():
    async def plan(original, *given):
        return (await original(*given)).model_copy(update={"impossible": None})

    kind, original = dispatch._HANDLERS[name := ACTIVITY_NAMES[PlanUndo]]
    mock.patch.dict(dispatch._HANDLERS, {name: (kind, functools.partial(plan, original))}).start()


def _ignore_locks(original, wanted, *more):
    return () if wanted.kind == "lock" else original(wanted, *more)


def _forget_who_started():
    for module in (voting, call):
        wrap(module, "unentitled", lambda original, rule, by, roles, _: original(rule, by, roles, ""))


def _take_any(field):
    """A decision is taken to have the value that the waiting call has."""

    def objection(original, decision, pending, *more):
        return original(decision.model_copy(update={field: getattr(pending, field, "")}), pending, *more)

    return lambda: wrap(waits, "objection", objection)


def _lose_outcomes(original, work, kind, *more):
    return None if kind == "settled" else original(work, kind, *more)


GUARDS = {
    "doubt after a lost attempt": Guard(
        _send_again_blindly, REPEATED, {"habits": ("gift",), "faults": ("kill_after_payment",)}
    ),
    "respelt repeats": Guard(
        lambda: wrap(arguments, "_respelt", lambda _, value, spellings: value),
        REPEATED,
        {"habits": ("gift",), "orders_each": 24},
    ),
    "doubt after a 500": Guard(
        lambda: wrap(attempt, "classify", lambda *_, **__: Fault("permanent", "failed", "It failed.")),
        "each result is true",
        {"habits": ("gift",), "behaviours": {"pay and answer 500": 1}},
    ),
    "idempotency key": Guard(
        lambda: mock.patch.object(write.Write, "idempotency_key", property(new_each_time)).start(),
        "one payment for each key",
        {"habits": ("refund",), "behaviours": {"pay": 1, "pay and hang up": 1}},
    ),
    "deadline of a check": Guard(
        lambda: wrap(write_attempt, "clock", lambda clock, connection: clock(connection) + 60),
        REPEATED,
        {"habits": ("credit",), "behaviours": {"pay": 1, "pay after hanging up": 1}},
    ),
    "key": Guard(
        lambda: wrap(keys, "key_resource", new_each_time),
        "one payment for each key",
        {"habits": ("split refund",)},
    ),
    "limit": Guard(lambda: _skip(reserving.reserve_limits), "no limit passed", {"habits": ("split credit",)}),
    "lock": Guard(
        lambda: wrap(reservations, "_of_single", _ignore_locks), "no balance overdrawn", {"habits": ("withdraw",)}
    ),
    "validate": Guard(lambda: _skip(rules.run_validate_hook), "no balance overdrawn", {"habits": ("withdraw",)}),
    "grounding": Guard(
        lambda: _skip(values.ground), "only what the customer named and may do", {"habits": ("invent an order",)}
    ),
    "roles": Guard(
        lambda: _skip(rules.require_permission), "only what the customer named and may do", {"habits": ("write off",)}
    ),
    "approval": Guard(lambda: _skip(rules.find_approvers), APPROVED, {"habits": ("payout",)}),
    "role of an approver": Guard(
        lambda: wrap(voting, "shares_a_role", lambda *_: True),
        APPROVED,
        {"habits": ("payout",), "scenes": ("intrude",)},
    ),
    "no approval of one's own call": Guard(
        _forget_who_started,
        APPROVED,
        {"habits": ("payout",), "scenes": ("intrude",)},
    ),
    "quorum": Guard(
        lambda: wrap(voting, "missing_votes", lambda _, rule, votes, starter: int(not votes)),
        APPROVED,
        {"habits": ("large payout",), "scenes": ("intrude",)},
    ),
    "digest": Guard(
        _take_any("digest"),
        APPROVED,
        {"habits": ("large payout",), "scenes": ("edit", "reject")},
    ),
    "expiry": Guard(
        lambda: wrap(call, "_expiry", lambda *_: None),
        APPROVED,
        {"habits": ("urgent payout",), "scenes": ("agree",)},
    ),
    "preview": Guard(
        lambda: wrap(previews, "digest", lambda *_: "unchanged"),
        APPROVED,
        {"habits": ("payout and withdraw",), "scenes": ("agree",)},
    ),
    "tenant of a decision": Guard(
        _take_any("tenant"),
        "nothing crosses tenants",
        {"habits": ("payout",), "scenes": ("intrude",)},
    ),
    "tenant of a key": Guard(
        lambda: wrap(keys, "key_resource", lambda original, _, *more: original("", *more)),
        "the model is told the truth",
        {"habits": ("refund",)},
    ),
    "ledger after a reset": Guard(
        _forget_at_a_reset,
        REPEATED,
        # Only a reset to before the model's reply makes it propose a write anew, and few go so far back.
        {"habits": ("credit",), "ways": ("agent", "child agent"), "interruptions": ("reset",), "customers": 12},
    ),
    "sweep": Guard(
        lambda: wrap(WriteSweep, "step", lambda *_: asyncio.sleep(0)),
        "every write is settled",
        {
            "habits": ("gift",),
            "interruptions": ("terminate",),
            "behaviours": {"pay and hang up": 1},
            "ways": ("agent",),
        },
    ),
    "list of what is not undone": Guard(
        _keep_quiet_about_what_is_left, "each undo is true", {"habits": ("gift", "credit"), "share_undone": 1}
    ),
    "audit": Guard(lambda: wrap(UnitOfWork, "record_as", _lose_outcomes), "each audit is true", {"habits": ("gift",)}),
}


def shop_without(url, guard):
    if guard:
        GUARDS[guard].switch_off()
    return shop(url)
