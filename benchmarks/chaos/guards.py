"""Each guard, how a worker switches it off, and the oracle's rule that must then be broken."""

import dataclasses
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

from surecall.guards.waits.decision import DecisionKind

from benchmarks.chaos.agent import shop
from surecall.activities.calls import attempt, write_attempt
from surecall.activities.calls.checks import operations, pipeline, previews, rules, values
from surecall.core import voting
from surecall.core.waits import decision as decision_waits
from surecall.store import ledger, locks
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.faults import Fault
from surecall.workflows.decisions import Decisions

APPROVED, REPEATED = "each payment as approved", "no write repeated in a run"


@dataclass(frozen=True)
class Guard:
    switch_off: Callable[[], object]
    rule: str
    setting: dict  # the part of the hostile run that leans on it


def _replace(owner, name, new):
    """`new` gets the original as its first argument."""
    original = getattr(owner, name)
    mock.patch.object(owner, name, lambda *given, **named: new(original, *given, **named)).start()


def _skip(*steps):
    kept = [each for each in pipeline.STEPS if each[0] not in steps]
    assert len(kept) == len(pipeline.STEPS) - len(steps)
    pipeline.STEPS[:] = kept


def _ledger():
    """An attempt sees nothing of those before it, which is how a plain Temporal activity runs."""

    def claim(_, entry, connection, token, *__, **___):
        granted = {"token": token, "claimed_at": ledger.clock(connection), "attempts": 1}
        return dataclasses.replace(entry._lock(connection), **granted)

    _replace(ledger, "related", lambda *_: [])
    _replace(ledger.Entry, "claim", claim)


def _locks():
    _replace(locks, "take", lambda *_: True)
    _replace(locks, "confirm", lambda *_: True)


def _new_idempotency_keys():
    def begin(original, self, *given):
        original(self, *given)
        self.ctx = dataclasses.replace(self.ctx, idempotency_key=uuid.uuid4().hex)

    _replace(attempt.Attempt, "__init__", begin)


def _forget_who_started():
    for module in (voting, decision_waits):
        _replace(module, "unentitled", lambda original, rule, by, roles, _: original(rule, by, roles, ""))


def _take_any_digest(original, kind, decision, pending, *more):
    return original(kind, decision.model_copy(update={"digest": pending.digest}), pending, *more)


def _take_any_tenant(original, decisions, each, decision, *more):
    return original(decisions, each, decision.model_copy(update={"tenant": None}), *more)


def _lose_outcomes(original, work, kind, *given, **data):
    return None if kind == "settled" else original(work, kind, *given, **data)


GUARDS = {
    "ledger": Guard(_ledger, REPEATED, {"habits": ("gift",), "faults": ("kill_after_payment",)}),
    "respelt repeats": Guard(
        lambda: _replace(values, "_respelt", lambda _, value, spellings: value),
        REPEATED,
        {"habits": ("gift",), "orders_each": 24},
    ),
    "doubt after a 500": Guard(
        lambda: _replace(attempt, "classify", lambda *_, **__: Fault("permanent", "failed", "It failed.")),
        "each result is true",
        {"habits": ("gift",), "fates": {"pay and answer 500": 1}},
    ),
    "idempotency key": Guard(
        _new_idempotency_keys,
        "one payment for each key",
        {"habits": ("refund",), "fates": {"pay": 1, "pay and hang up": 1}},
    ),
    "deadline of a check": Guard(
        lambda: _replace(write_attempt, "clock", lambda clock, connection: clock(connection) + 60),
        REPEATED,
        {"habits": ("credit",), "fates": {"pay": 1, "pay after hanging up": 1}},
    ),
    "key": Guard(
        lambda: _replace(operations, "key_name", lambda *_: uuid.uuid4().hex),
        "one payment for each key",
        {"habits": ("split refund",)},
    ),
    "limit": Guard(lambda: _skip(operations.measure_limits), "no limit passed", {"habits": ("split credit",)}),
    "lock": Guard(_locks, "no balance overdrawn", {"habits": ("withdraw",)}),
    "validate": Guard(lambda: _skip(rules.run_validate_hook), "no balance overdrawn", {"habits": ("withdraw",)}),
    "grounding": Guard(
        lambda: _skip(values.ground), "only what the customer named and may do", {"habits": ("invent an order",)}
    ),
    "roles": Guard(
        lambda: _skip(rules.require_permission), "only what the customer named and may do", {"habits": ("write off",)}
    ),
    "approval": Guard(lambda: _skip(rules.find_approvers), APPROVED, {"habits": ("payout",)}),
    "role of an approver": Guard(
        lambda: _replace(voting, "shares_a_role", lambda *_: True),
        APPROVED,
        {"habits": ("payout",), "scenes": ("intrude",)},
    ),
    "no approval of one's own call": Guard(
        _forget_who_started,
        APPROVED,
        {"habits": ("payout",), "scenes": ("intrude",)},
    ),
    "quorum": Guard(
        lambda: _replace(voting, "missing_votes", lambda _, rule, votes, starter: int(not votes)),
        APPROVED,
        {"habits": ("large payout",), "scenes": ("intrude",)},
    ),
    "digest": Guard(
        lambda: _replace(DecisionKind, "objection", _take_any_digest),
        APPROVED,
        {"habits": ("large payout",), "scenes": ("edit", "reject")},
    ),
    "expiry": Guard(
        lambda: _replace(DecisionKind, "timeout", lambda *_: None),
        APPROVED,
        {"habits": ("urgent payout",), "scenes": ("agree",)},
    ),
    "preview": Guard(
        lambda: _replace(previews, "digest", lambda *_: "unchanged"),
        APPROVED,
        {"habits": ("payout and withdraw",), "scenes": ("agree",)},
    ),
    "tenant of a decision": Guard(
        lambda: _replace(Decisions, "_judge", _take_any_tenant),
        "nothing crosses tenants",
        {"habits": ("payout",), "scenes": ("intrude",)},
    ),
    "tenant of a key": Guard(
        lambda: _replace(operations, "key_name", lambda original, _, *more: original("", *more)),
        "the model is told the truth",
        {"habits": ("refund",)},
    ),
    "audit": Guard(lambda: _replace(UnitOfWork, "event", _lose_outcomes), "each audit is true", {"habits": ("gift",)}),
}


def shop_without(url, guard):
    if guard:
        GUARDS[guard].switch_off()
    return shop(url)
