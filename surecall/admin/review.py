"""Trying today's rules on stored calls. No tool runs, and nothing is written."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from surecall._utils.text import dumps
from surecall.activities.calls.checks.candidate import Batch, Candidate
from surecall.activities.calls.checks.pipeline import check
from surecall.activities.runtime import Runtime
from surecall.admin.past_calls import PastCall, past_calls
from surecall.admin.simulated_holds import SimulatedHolds
from surecall.agent import BUILT_IN_TOOLS, Agent
from surecall.guards.operations import Obstacle, Operation, obstacles, plain_number
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import ApprovalRule, Call
from surecall.store.database import Store
from surecall.store.runs import StoredRun
from surecall.store.unit_of_work import UnitOfWork

Verdict = Literal["refused", "approval", "not_checked"]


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
    operation: Operation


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
    batch = Batch(runtime, UnitOfWork(past.run, past.agent), secrets=set(past.secrets))
    call = Call(id=past.id, tool=tool.name, effect=tool.policy.effect, shows_input=True)
    ctx = runtime.context(past.run, past.id)
    candidate = Candidate(batch, "review", call, tool, ctx, dumps(past.input), made_at=past.made_at)
    try:
        await check(candidate)
    except Refusal as refusal:
        message = scrub(refusal.message, batch.secrets)
        if refusal.error_type == "unavailable":
            return Change(past, "not_checked", message)
        return Change(past, "refused", message, refusal.error_type)
    return _Checked(past, [*filter(None, [candidate.rule]), *candidate.demands.values()], candidate.operation)


def _replay(calls: list[_Checked]) -> Iterator[Change]:
    """A write that would have been refused takes nothing. One that would have gone to people is taken as approved."""
    holds = SimulatedHolds()
    steps: list[tuple[float, str, _Checked]] = [(each.call.ended_at, "claim", each) for each in calls]
    steps += [(at, freed, each) for each in calls for at, freed in each.call.releases]
    for at, step, each in sorted(steps, key=lambda step: step[0]):
        past, operation = each.call, each.operation
        if step != "claim":
            holds.release(past.id, operation, limits_too=step == "all")
            continue
        found = list(obstacles(operation, holds.usage(operation, at)))
        if refusing := next((obstacle for obstacle in found if not obstacle.approval), None):
            yield Change(past, "refused", _in_words(refusing), refusing.kind)
            continue
        if past.may_have_happened:
            holds.take(past.id, operation, at, in_doubt=past.outcome == "outcome_unknown")
        rules = _distinct([*each.rules, *(obstacle.approval for obstacle in found if obstacle.approval)])
        roles = {role for rule in rules for role in rule.approvers}
        if roles - set(past.approvers) or sum(rule.quorum for rule in rules) > past.quorum:
            people = " and by ".join(map(_who, rules))
            yield Change(past, "approval", " ".join([f"It needs approval by {people}.", *map(_in_words, found)]))


def _distinct(rules: list[ApprovalRule]) -> list[ApprovalRule]:
    by_content: dict[Any, ApprovalRule] = {(frozenset(rule.approvers), rule.quorum): rule for rule in rules}
    return list(by_content.values())


def _who(rule: ApprovalRule) -> str:
    return f"{rule.quorum} with the role {' or '.join(rule.approvers)}" if rule.approvers else "the user"


def _in_words(obstacle: Obstacle) -> str:
    if charge := obstacle.charge:
        return f"Its {plain_number(charge.amount)} passes the limit {charge.name}, of {plain_number(charge.most)}."
    return f"An earlier write with the same key {'had happened' if obstacle.kind == 'duplicate' else 'was in doubt'}."
