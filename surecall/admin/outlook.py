"""What would become of the calls that wait now, if another release were deployed."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sqlalchemy import Connection, select

from surecall.activities.deployment import silent_renames, tools_in_use
from surecall.admin.rechecking import runtimes
from surecall.admin.review import review
from surecall.admin.waiting_calls import waiting_calls, why_unfit
from surecall.agent import Agent
from surecall.core.releases import Description, Lineage
from surecall.protocol.payloads import Waiting
from surecall.store import releases, tables
from surecall.store.database import Store

Prediction = Literal["goes_on", "asked_again", "lost", "unknown"]
_PREDICTIONS: dict[str, Prediction] = {"refused": "lost", "not_checked": "unknown"}


@dataclass(frozen=True)
class WaitingCall:
    call_id: str
    run: str
    tool: str
    arguments: Any
    prediction: Prediction = "goes_on"
    reason: str = ""


@dataclass
class Outlook:
    refusals: list[str]  # why its worker would not start
    store: str = ""  # empty if there is none
    calls: list[WaitingCall] = field(default_factory=list)


async def outlook(agent: Agent, before: Description, after: Description) -> Outlook:
    old, new, store = before.family(), after.family(), Store()
    lineages = {name: Lineage().including(each) for name, each in old.items()}
    if store.is_absent:
        return Outlook([it for name in new.keys() & old for it in silent_renames(lineages[name], new[name])])
    async with store:
        found = Outlook([], store.location)
        for name, description in new.items():
            current = await store.read(releases.current, name)
            lineage = current.lineage if current else lineages.get(name, Lineage())
            found.refusals += silent_renames(lineage, description, await store.read(tools_in_use, name))
            lineages[name] = lineage.including(description)
        fitting = []
        for _, call in await store.read(waiting_calls, list(old | new)):
            unfit = why_unfit(call, new[call.agent], lineages[call.agent]) if call.agent in new else "its agent is gone"
            why = f"It could not run, since {unfit}."
            found.calls += [WaitingCall(call.id, call.workflow_id, call.tool, call.shown, "lost", why)] if unfit else []
            fitting += [] if unfit else [call]
        changes = {}
        if fitting:  # only then is the agent's lifespan entered
            async with runtimes(agent, store) as family:
                changes = {each.call.id: each for each in await review(family, fitting)}
        for call in fitting:
            waiting, change = WaitingCall(call.id, call.workflow_id, call.tool, call.shown), changes.get(call.id)
            if change and change.needs_more:
                waiting = replace(waiting, prediction="asked_again", reason=change.reason)
            elif change and change.verdict in _PREDICTIONS:
                waiting = replace(waiting, prediction=_PREDICTIONS[change.verdict], reason=change.reason)
            found.calls.append(waiting)
        found.calls += await store.read(_started, list(old | new))
    return found


def _started(connection: Connection, agents: list[str]) -> list[WaitingCall]:
    """Any release can take a completion, a verdict or an answer."""
    query = select(tables.pending.c.body).where(tables.pending.c.agent.in_(agents), tables.pending.c.wait != "approval")
    waiting = (Waiting(**body) for body in connection.scalars(query.order_by(tables.pending.c.asked_at)))
    return [WaitingCall(each.call_id, each.workflow_id, each.tool, each.arguments) for each in waiting]
