"""Faults that the simulator must catch: each guard switched off, and each hole of release 0.2 put back in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

from benchmarks.chaos.guards import GUARDS, new_each_time, wrap
from surecall.activities import bookkeeping
from surecall.activities.calls import outcomes
from surecall.activities.calls.checks import reserving
from surecall.activities.deployment import Deployment
from surecall.admin import keys_and_limits, pruning
from surecall.core import reservations
from surecall.core.write import Write
from surecall.earlier_releases import Changes
from surecall.protocol.payloads import DecisionReply
from surecall.protocol.reasons import reason
from surecall.store import behind, deferrals, journal, ledger, pauses, runs, tables
from surecall.workflows.decisions import Decisions

ONCE, APPROVED, TRUE = "each request once", "as entitled people approved", "the ledger agrees with the bank"
REPEATED, LISTED = "no repeat unless confirmed", "an undo takes back each write once or lists it"


@dataclass(frozen=True)
class Mutation:
    apply: Callable[[], object]
    rule: str  # which the oracle must then find broken
    events: tuple = ()  # those of which its scenarios are made. By default, all
    scopes: tuple = ("system",)


def _without_change(name):
    return lambda: wrap(Changes, "apply", lambda original, self, change: change != name and original(self, change))


async def _refuse_the_second(original, self, decision, *more):
    if decision.id in self._unjudged:
        return self._state.replies.setdefault(decision.id, DecisionReply.refused(reason("not_waiting")))
    return await original(self, decision, *more)


def _no_guard_against_repeats():
    wrap(reserving, "repeat_resource", new_each_time)


def _prune_writes_too(original, connection, root_id, **more):
    connection.execute(tables.writes.delete().where(tables.writes.c.root_id == root_id))
    return original(connection, root_id, **more)


def _prune_only_writes(_, connection, root_id, **__):
    for write in ledger.all_of(connection, root_id):
        connection.execute(tables.reservations.delete().where(tables.reservations.c.write_id == write.id))
    return connection.execute(tables.writes.delete().where(tables.writes.c.root_id == root_id)).rowcount >= 0


def _free_behind_the_writes_back(_, connection, resource, *__, **___):
    holder = keys_and_limits.look_up_key(connection, resource)[0]
    connection.execute(tables.reservations.delete().where(tables.reservations.c.write_id == holder.write_id))


async def _one_total_for_each_list(original, candidate, *more):
    shares = await original(candidate, *more)
    whole = reserving.digest(candidate.arguments.normalised) if candidate.call.tool == "credit" else None
    return [each.model_copy(update={"resource": whole or each.resource}) for each in shares]


def _any_completion_will_do():
    wrap(outcomes, "reference_reservation", lambda original, tenant, _: original(tenant, new_each_time()))
    wrap(deferrals, "is_of_another_call", lambda *_: False)


def _resume_and_undo_both_win():
    wrap(runs, "begin_undo", lambda *_: True)


def _the_first_end_stands():
    first = {}
    wrap(runs, "end", lambda original, connection, id, *end: original(connection, id, *first.setdefault(id, end)))


def _old_rules_go_on():
    async def nothing(*_):
        pass

    mock.patch.object(Deployment, "require_current", nothing).start()
    wrap(ledger, "_with_switches", lambda original, *given: ledger.replace(original(*given), release_number=0))


def _guard(name, rule, *events):
    return Mutation(GUARDS[name].switch_off, rule, events)


MUTATIONS = {
    "doubt after a lost attempt": _guard("doubt after a lost attempt", ONCE),
    "doubt after a 500": _guard("doubt after a 500", "told the truth"),
    "idempotency key": Mutation(
        lambda: mock.patch.object(Write, "idempotency_key", property(new_each_time)).start(), ONCE
    ),
    "deadline of a check": _guard("deadline of a check", ONCE, "batch", "kill"),
    "key": _guard("key", "each key once"),
    "guard against repeats": Mutation(_no_guard_against_repeats, REPEATED),
    "limit": _guard("limit", "within limits"),
    "lock": _guard("lock", "within the balance unless a person was warned", "rush"),
    "validate": _guard("validate", "within the balance unless a person was warned", "rush"),
    "approval": _guard("approval", APPROVED),
    "role of an approver": _guard("role of an approver", APPROVED, "large refund"),
    "no approval of one's own call": _guard("no approval of one's own call", APPROVED),
    "quorum": _guard("quorum", APPROVED),
    "digest": _guard("digest", APPROVED, "large refund"),
    "tenant of a decision": _guard("tenant of a decision", APPROVED, "large refund"),
    "sweep": _guard("sweep", "every write ends or is in an inbox"),
    "pause": Mutation(
        lambda: wrap(pauses, "covering", lambda original, _, *more: original(["nobody"], *more)),
        "no write starts in a pause",
    ),
    "store that is behind": Mutation(
        lambda: wrap(behind, "shortfall", lambda *_: ""), "each key once", ("rush", "restore")
    ),
    "current release": Mutation(_old_rules_go_on, APPROVED, ("conversation", "release")),
    "one decision sent twice": Mutation(
        lambda: wrap(Decisions, "take", _refuse_the_second), APPROVED, ("large refund", "kill", "freeze")
    ),
    "a refused message uses its id": Mutation(_without_change("refusals-use-no-id"), "each message counts once"),
    "a write in doubt is pruned": Mutation(
        lambda: wrap(pruning, "delete_run", _prune_writes_too), "no reservation leaks"
    ),
    "a key is freed behind its write": Mutation(
        lambda: wrap(keys_and_limits, "free_key", _free_behind_the_writes_back),
        "no reservation leaks",
        ("rush", "free key"),
    ),
    "a session ends, and its call comes again": Mutation(_no_guard_against_repeats, REPEATED, ("session",)),
    "a pruned run is reset": Mutation(lambda: wrap(pruning, "delete_run", _prune_only_writes), ONCE, ("direct call",)),
    "resume and undo both win": Mutation(_resume_and_undo_both_win, "resume or undo", ("conversation",)),
    "an undo stops without a word": Mutation(lambda: wrap(bookkeeping, "not_reached", lambda *_: []), LISTED),
    "a parent's pause misses its child": Mutation(
        lambda: wrap(pauses, "covering", lambda original, agents, *more: original(list(agents)[-1:], *more)),
        "no write starts in a pause",
        ("conversation", "pause"),
    ),
    "an old completion settles a new write": Mutation(_any_completion_will_do, TRUE, ("payout",)),
    "each list has a total of its own": Mutation(
        lambda: wrap(reserving, "_shares", _one_total_for_each_list), "within limits", ("rush",)
    ),
    "a retry stores its records twice": Mutation(
        lambda: wrap(journal, "append", lambda original, *given, once="", **more: original(*given, **more)),
        "the journal verifies and has each start once",
    ),
    "the store does not follow Temporal": Mutation(
        _the_first_end_stands,
        "the store follows temporal",
        ("direct call",),
    ),
}
_ALSO_IN_THE_CORE = (
    *("idempotency key", "lock", "role of an approver", "no approval of one's own call", "quorum", "digest"),
    *("tenant of a decision", "sweep", "pause", "a key is freed behind its write"),
)
MUTATIONS |= {name: replace(MUTATIONS[name], scopes=("system", "core")) for name in _ALSO_IN_THE_CORE}
MUTATIONS |= {
    name: Mutation(apply, rule, scopes=("core",))
    for name, apply, rule in (
        ("no total is passed", lambda: wrap(reservations, "_of_total", lambda *_: ()), "within limits"),
        ("nothing is ever taken", lambda: wrap(reservations, "_of_single", lambda *_: ()), "each key once"),
        (
            "an ended call may still start",
            lambda: wrap(Write, "bar_of", lambda *_: -1),
            "a rejection that counted holds",
        ),
    )
}
