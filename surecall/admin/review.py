"""Trying today's rules on stored calls. No tool runs, and nothing is written."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection

from surecall._utils.text import dumps
from surecall.activities.calls.checks.candidate import Candidate, Checking
from surecall.activities.calls.checks.pipeline import check
from surecall.activities.runtime import Runtime
from surecall.admin.past_calls import PastCall, past_calls
from surecall.agent import BUILT_IN_TOOLS, Agent
from surecall.core import write as events
from surecall.core.reservations import Conflict, Reservation
from surecall.core.write import Write
from surecall.guards.amounts import plain_number
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import ApprovalRule, Call, CallResult
from surecall.protocol.reasons import verbatim
from surecall.protocol.runs import RunRef
from surecall.store import ledger, runs
from surecall.store.database import Store, scratch
from surecall.store.runs import StoredRun
from surecall.store.unit_of_work import UnitOfWork

Verdict = Literal["refused", "approval", "not_checked"]
_RUN = RunRef(id="review")


@dataclass(frozen=True)
class Change:
    """A call that today's rules treat more strictly than it was treated, or that they cannot be tried on."""

    call: PastCall
    verdict: Verdict
    reason: str
    outcome: str = ""  # of a refusal


@dataclass(frozen=True)
class _Checked:
    call: PastCall
    rules: list[ApprovalRule]
    reservations: list[Reservation]


@contextlib.asynccontextmanager
async def runtimes(agent: Agent, store: Store) -> AsyncIterator[dict[str, Runtime]]:
    """The agent and those that work for it, with their lifespans and tools, and with no model."""
    family, agents = dict[str, Runtime](), [agent]
    async with contextlib.AsyncExitStack() as cleanup:
        for each in agents:
            if each.name not in family:
                family[each.name] = Runtime(each, store, family)
                await family[each.name].open_tools(cleanup)
                agents += family[each.name].children
        yield family


async def review(family: dict[str, Runtime], roots: Sequence[StoredRun]) -> tuple[int, list[Change]]:
    """The number of calls that were looked at, and the changes, oldest first."""
    results: list[Change | _Checked] = []
    for root in roots:
        for call in await family[root.agent].store.read(past_calls, root):
            if call.tool not in BUILT_IN_TOOLS:
                results.append(await _check(family.get(call.agent), call))
    changes = [each for each in results if isinstance(each, Change)]
    changes += _replay([each for each in results if isinstance(each, _Checked)])
    return len(results), sorted(changes, key=lambda change: change.call.made_at)


async def _check(runtime: Runtime | None, past: PastCall) -> Change | _Checked:
    tool = runtime.find(past.tool) if runtime else None
    if runtime is None or tool is None:
        return Change(past, "refused", f"The agent {past.agent} no longer has this tool.", "unknown_tool")
    if past.input is None:
        return Change(past, "not_checked", "Its arguments hold a secret, which the audit does not keep.")
    checking = Checking(runtime, UnitOfWork(past.run, past.agent), secrets=set(past.secrets))
    call = Call(id=past.id, tool=tool.name, effect=tool.policy.effect)
    ctx = runtime.context(past.run, past.id)
    candidate = Candidate(checking, "review", call, tool, ctx, dumps(past.input), made_at=past.made_at)
    try:
        await check(candidate)
    except Refusal as refusal:
        message = scrub(refusal.message, checking.secrets)
        if refusal.error_type == "unavailable":
            return Change(past, "not_checked", message)
        return Change(past, "refused", message, refusal.error_type)
    return _Checked(past, candidate.rules, [each for each in candidate.reservations if each.kind in ("key", "limit")])


def _replay(calls: list[_Checked]) -> Iterator[Change]:
    """A write that would have been refused takes nothing. One that would have gone to people is taken as approved."""
    steps: list[tuple[float, str, _Checked]] = [(each.call.ended_at, "start", each) for each in calls]
    steps += [(at, freed, each) for each in calls for at, freed in each.call.releases]
    with scratch() as ledger_copy:
        runs.start(ledger_copy, _RUN, "", "", "")
        for at, step, each in sorted(steps, key=lambda step: step[0]):
            past = each.call
            write = Write(call=Call(id=past.id, tool=past.tool, write_id=past.id), run=_RUN, agent=past.agent)
            if step != "start":
                ledger.apply(ledger_copy, write, events.FreeKey(by="", reason="", happened=step == "key"), at)
                continue
            found = _start(ledger_copy, write, each, at) if each.reservations else []
            rules = _distinct([*each.rules, *(it.reservation.approval for it in found if it.reservation.approval)])
            roles = {role for rule in rules for role in rule.approvers}
            if refusing := next((conflict for conflict in found if not conflict.can_be_approved), None):
                outcome = (
                    "outcome_unknown"
                    if refusing.kind == "in_doubt"
                    else "duplicate"
                    if refusing.holder
                    else "over_limit"
                )
                yield Change(past, "refused", _in_words(refusing), outcome)
            elif roles - set(past.approvers) or sum(rule.quorum for rule in rules) > past.quorum:
                people = " and by ".join(map(_who, rules))
                yield Change(past, "approval", " ".join([f"It needs approval by {people}.", *map(_in_words, found)]))


def _start(connection: Connection, write: Write, checked: _Checked, at: float) -> list[Conflict]:
    """Starts the write with every approval that it turns out to need, and ends it as it ended."""
    caller, past = events.Caller(call_id=write.id, workflow_id="", execution=""), checked.call
    start = events.Start(token=write.id, caller=caller, call=write.call, run=_RUN, reservations=checked.reservations)
    if found := ledger.apply(connection, write, start, at).conflicts:
        start.call.reasons = [each.reason for each in found]
        if not ledger.apply(connection, write, start, at).is_accepted:
            return found
    ending: events.Outcome = (
        events.Succeeded(result=CallResult()) if past.may_have_happened else events.NotSent(token=write.id)
    )
    ledger.apply(
        connection,
        write,
        events.Lost(token=write.id, cause=verbatim("")) if past.outcome == "outcome_unknown" else ending,
        at,
    )
    return found


def _distinct(rules: list[ApprovalRule]) -> list[ApprovalRule]:
    by_content: dict[Any, ApprovalRule] = {(frozenset(rule.approvers), rule.quorum): rule for rule in rules}
    return list(by_content.values())


def _who(rule: ApprovalRule) -> str:
    return f"{rule.quorum} with the role {' or '.join(rule.approvers)}" if rule.approvers else "the user"


def _in_words(conflict: Conflict) -> str:
    if (limit := conflict.reservation).kind == "limit":
        return f"Its {plain_number(limit.amount)} passes the limit {limit.name}, of {plain_number(limit.capacity)}."
    return f"An earlier write with the same key {'had happened' if conflict.kind == 'taken' else 'was in doubt'}."
