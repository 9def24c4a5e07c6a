"""Trying today's rules on stored calls, in the order in which they ended. No tool runs, and nothing is written."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, get_args

from sqlalchemy import Connection, select

from surecall.activities.covering import Covering
from surecall.activities.runtime import Runtime
from surecall.admin.past_calls import BY_A_RULE, PastCall
from surecall.admin.rechecking import Rechecked, Rechecker
from surecall.agent import BUILT_IN_TOOLS
from surecall.core.reservations import Conflict, Reservation, conflicts
from surecall.core.write import Contradicted, Failed, FreeKey, Unsettled, Write
from surecall.guards.amounts import plain_number
from surecall.protocol.calls import ApprovalRule, Call, CallResult
from surecall.protocol.runs import RunRef
from surecall.releases.comparing import covers
from surecall.store import ledger, releases, runs, tables, trials
from surecall.store.database import clock, scratch
from surecall.store.reservations import UNSETTLED

Verdict = Literal["unasked", "other_approval", "refused", "approval", "not_checked"]
LOOSER: tuple[Verdict, ...] = ("unasked", "other_approval")
_FOR_ROOM = ("duplicate", "over_limit")
_PAGE = 500


@dataclass(frozen=True)
class Change:
    """A call that today's rules treat otherwise than it was treated, or that they cannot be tried on."""

    call: PastCall
    verdict: Verdict
    reason: str
    outcome: str = ""  # of a refusal
    needs_more: bool = False  # some approval that it did not need


@dataclass(frozen=True)
class _Other:
    """What a write that is not under review has reserved."""

    call_id: str
    root_id: str
    at: float
    is_in_doubt: bool
    reservations: list[Reservation]


def is_reviewable(call: PastCall) -> bool:
    """Not if a pause, a budget or an outage stopped it. Before 0.3, an invalid call may just have been cut off."""
    by_a_rule = BY_A_RULE if call.release else ("permission", *_FOR_ROOM)
    is_readable = isinstance(call.shown, dict) or not call.refusal
    return call.tool not in BUILT_IN_TOOLS and call.refusal in ("", *by_a_rule) and is_readable


async def review(family: Mapping[str, Runtime], calls: Sequence[PastCall]) -> list[Change]:
    """The looser changes come first, and then the oldest."""
    store, lineage = next(iter(family.values())).store, [it for call in calls for it in (call, call.parent) if it]
    known = {id: await store.read(releases.get, id) for id in {each.release for each in lineage}}
    rechecker = Rechecker(family, known)
    checked = [await rechecker.recheck(call) for call in calls]
    changes = _replay(checked, await store.read(_other_writes, checked, family))
    return sorted(changes, key=lambda each: (get_args(Verdict).index(each.verdict), each.call.made_at))


def _other_writes(connection: Connection, checked: list[Rechecked], family: Mapping[str, Runtime]) -> list[_Other]:
    """Those before and beside the calls under review, as the ledger has them, and with the keys that they would get."""
    wanted = {
        it.resource: it
        for each in checked
        for it in (*each.reservations, *trials.scoped(each.reservations, each.call.facts.trial))
    }
    replayed = {each.call.id for each in checked if each.reservations and each.call.may_have_happened}
    held, writes, names = tables.reservations, tables.writes, iter(wanted)
    query = select(held, writes.c.call_id, writes.c.root_id, writes.c.started_at).join(
        writes, writes.c.id == held.c.write_id
    )
    found: dict[str, _Other] = {}
    while page := list(itertools.islice(names, _PAGE)):
        for row in connection.execute(query.where(held.c.resource.in_(page))):
            if row.call_id not in replayed:
                at, share = row.at if row.at < UNSETTLED else row.started_at, {"amount": Decimal(row.amount)}
                other = found.setdefault(row.call_id, _Other(row.call_id, row.root_id, at, row.at >= UNSETTLED, []))
                other.reservations.append(wanted[row.resource].model_copy(update=share))
    for name, runtime in family.items():
        covering = Covering(releases.current(connection, name), runtime.deployment.description, clock(connection))
        for write, keys in covering.all_lacking(connection):
            is_other = write.call.id not in replayed and not isinstance(write.state, Failed)
            if is_other and (new := [it for it in keys if it.resource in wanted]):
                at, is_in_doubt = (
                    getattr(write.state, "at", write.attempt.started_at),
                    isinstance(write.state, Unsettled),
                )
                other = _Other(write.call.id, write.run.root_id, at, is_in_doubt, [])
                found.setdefault(write.call.id, other).reservations.extend(new)
    return list(found.values())


def _replay(checked: list[Rechecked], others: list[_Other]) -> Iterator[Change]:
    """A write that would be refused takes nothing. One that would go to people counts as approved, if it was."""
    steps: list[tuple[float, str, Rechecked | _Other]] = [(each.at, "other", each) for each in others]
    steps += [(each.call.ended_at, "call", each) for each in checked]
    steps += [(at, what, each) for each in checked if each.reservations for at, what in each.call.freed]
    touched: set[str] = set()  # the resources whose use is no longer what it was
    with scratch() as copy:
        for at, step, each in sorted(steps, key=lambda step: step[0]):
            if isinstance(each, _Other):
                _enter(copy, each)
                continue
            past, scope = each.call, each.call.facts.trial
            if step != "call":
                if ledger.get(copy, past.id):
                    ledger.apply(copy, past.id, FreeKey(by="", reason="", happened=step == "key"), at)
                continue
            resources = {it.resource for it in each.reservations}
            was_counted = past.refusal in ("", *_FOR_ROOM) or each.is_unchanged
            found = None
            if not (each.has_same_room and was_counted) or touched & resources:
                usage = trials.usage(copy, each.reservations, scope, past.id, at)
                found = [it for it in conflicts(each.reservations, usage, past.run.root_id, at) if it.kind != "busy"]
            change, happens = _judge(each, found), past.may_have_happened
            if change and change.verdict != "not_checked":
                happens = change.verdict != "refused" and (happens or bool(past.refusal) or change.verdict == "unasked")
            if happens and resources:
                is_in_doubt, held = past.outcome == "outcome_unknown", trials.scoped(each.reservations, scope)
                _enter(copy, _Other(past.id, past.run.root_id, at, is_in_doubt, held))
            if happens != past.may_have_happened or not each.has_same_room:
                touched |= resources
            yield from [change] if change else ()


def _enter(connection: Connection, other: _Other) -> None:
    run = RunRef(id=other.root_id)
    write = Write(call=Call(id=other.call_id, tool="", write_id=other.call_id), run=run, agent="")
    trials.enter(connection, write, other.reservations, CallResult(), other.at)
    if other.is_in_doubt:
        runs.start(connection, run, "", "", "")
        ledger.apply(connection, write.id, Contradicted(), other.at)


def _judge(now: Rechecked, found: list[Conflict] | None) -> Change | None:
    """`found` is None where its keys and limits stand as they stood, so that the record says how they went."""
    past = now.call
    if now.is_unchanged and (found is None or past.refusal not in ("", *_FOR_ROOM) or now.unknown):
        return None
    if now.unknown:
        return Change(past, "not_checked", now.unknown)
    if past.outcome == "dry_run" and not past.release:
        return Change(past, "not_checked", "It is a dry run from before release 0.3, which recorded too little.")
    refusal, rules, why = _treatment(now, found)
    then = _distinct(past.facts.rule, past.facts.demands) if past.release else _as_one([*filter(None, [past.asked])])
    compared = rules if past.release else _as_one(rules)
    needs_more = not all(any(covers(theirs, ours) for theirs in then) for ours in compared)
    verdict: Verdict
    if refusal or past.refusal:
        verdict = "refused" if refusal else "other_approval" if rules else "unasked"
        if refusal and past.refusal:
            return None
    elif not all(any(covers(ours, theirs) for ours in compared) for theirs in then):
        verdict = "other_approval" if rules else "unasked"
    elif needs_more:
        verdict = "approval"
    else:
        return Change(past, "not_checked", now.unasked) if now.unasked else None
    was = f"It was refused as {past.refusal}." if past.refusal else f"It needed {_people(then)}."
    said = [why] if refusal else [*([was] if verdict in LOOSER else []), f"It needs {_people(rules)}.", why]
    reason = " ".join(filter(None, [*said, now.unasked, *dict.fromkeys(now.caveats)]))
    return Change(past, "not_checked" if now.caveats and not past.release else verdict, reason, refusal, needs_more)


def _treatment(now: Rechecked, found: list[Conflict] | None) -> tuple[str, list[ApprovalRule], str]:
    """Its refusal, or else the approvals that it needs, and the reason in words."""
    past, demands = now.call, dict(now.demands)
    if now.refusal:
        return now.refusal.error_type, [], now.refusal.message
    kept = ("doubt:", "ungrounded", "batch", *(("again:", "beyond:") if found is None else ()))
    demands |= {name: rule for name, rule in past.facts.demands.items() if name.startswith(kept)}
    if found is None and past.refusal in _FOR_ROOM:
        return past.refusal, [], ""
    for conflict in found or ():
        is_repeat = conflict.reservation.kind == "repeat"
        is_attended = past.facts.is_conversation or now.rule or any(demands.values())
        if not conflict.can_be_approved or (is_repeat and not is_attended):
            outcome = (
                "outcome_unknown" if conflict.kind == "in_doubt" else "duplicate" if conflict.holder else "over_limit"
            )
            return outcome, [], _in_words(conflict)
        demands[conflict.reason] = None if is_repeat else conflict.reservation.approval
    return "", _distinct(now.rule, demands), " ".join(dict.fromkeys(map(_in_words, found or ())))


def _distinct(rule: ApprovalRule | None, demands: Mapping[str, ApprovalRule | None]) -> list[ApprovalRule]:
    """Only who must approve, and how many of them."""
    rules = [*filter(None, [rule]), *(each or rule or ApprovalRule() for each in demands.values())]
    found = dict.fromkeys((tuple(sorted(each.approvers)), each.quorum) for each in rules)
    return [ApprovalRule(approvers=list(approvers), quorum=quorum) for approvers, quorum in found]


def _as_one(rules: list[ApprovalRule]) -> list[ApprovalRule]:
    """As a pending call shows them, which is all that was recorded before release 0.3."""
    roles = sorted({role for rule in rules for role in rule.approvers})
    return [ApprovalRule(approvers=roles, quorum=sum(rule.quorum for rule in rules))] if rules else []


def _people(rules: list[ApprovalRule]) -> str:
    each = (f"{it.quorum} with the role {' or '.join(it.approvers)}" if it.approvers else "the user" for it in rules)
    return f"approval by {' and by '.join(each)}" if rules else "no approval"


def _in_words(conflict: Conflict) -> str:
    if (wanted := conflict.reservation).kind == "limit":
        return f"Its {plain_number(wanted.amount)} passes the limit {wanted.name}, of {plain_number(wanted.capacity)}."
    same, state = (
        "key" if wanted.kind == "key" else "arguments",
        "had happened" if conflict.kind == "taken" else "was in doubt",
    )
    return f"An earlier write with the same {same} {state}."
