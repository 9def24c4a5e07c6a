"""One stored call under today's rules, as things stood then. Keys and limits are left to `review.py`."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from surecall._utils.text import dumps
from surecall.activities.calls.checks.candidate import Candidate, Checking
from surecall.activities.calls.checks.pipeline import check
from surecall.activities.runtime import Runtime
from surecall.admin.past_calls import BY_A_RULE, PastCall
from surecall.agent import Agent
from surecall.core.releases import Description, ToolDescription
from surecall.core.reservations import Reservation
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import ApprovalRule, Call
from surecall.releases.comparing import compare_tools
from surecall.store.database import Store
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.schema.fitting import misfit

_ON_VALUES = {"parameter", "allow", "deny", "guard", "validator"}
_ON_ROOM = {"key", "repeatable", "limit", "guard", "effect"}
_ON_NOTHING = {"name", "purpose", "lock", "idempotent", "check", "undo", "untrusted"}


@dataclass
class Rechecked:
    call: PastCall
    is_unchanged: bool = False  # all but its keys and limits would go as they went
    has_same_room: bool = False  # its keys and limits are declared as they were
    refusal: Refusal | None = None
    rule: ApprovalRule | None = None
    demands: dict[str, ApprovalRule | None] = field(default_factory=dict)
    reservations: list[Reservation] = field(default_factory=list)
    unknown: str = ""  # why nothing can be said
    unasked: str = ""  # a check that has changed, and cannot be made again
    caveats: list[str] = field(default_factory=list)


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
        for runtime in family.values():
            await runtime.deployment.look(anew=True)  # for the earlier names of its tools
        yield family


class Rechecker:
    def __init__(self, family: Mapping[str, Runtime], releases: Mapping[str, Description | None]) -> None:
        self._family, self._releases = family, releases
        self._changes: dict[tuple[str, str], set[str]] = {}

    async def recheck(self, past: PastCall) -> Rechecked:
        runtime, found = self._family.get(past.agent), Rechecked(past)
        if runtime is None or (tool := runtime.find(past.tool)) is None:
            found.refusal = Refusal("unknown_tool", f"The agent {past.agent} no longer has this tool.")
            return found
        now = runtime.deployment.description.by_name[tool.name]
        if (changed := self._changed(past, now)) is not None:
            found.is_unchanged, found.has_same_room = not changed, not changed & _ON_ROOM
        if past.input is None:
            found.unknown = "Its arguments hold a secret, which the audit does not keep."
            return found
        checking = Checking(runtime, UnitOfWork(past.run, past.agent), secrets=set(past.secrets))
        call = Call(id=past.id, tool=tool.name, effect=tool.policy.effect, direct=past.is_direct)
        call.owner = runtime.owner_of(tool.name, past.run)
        candidate = Candidate(checking, "review", call, tool, runtime.context(past.run, past.id), dumps(past.input))
        candidate.made_at, candidate.recorded = past.made_at, past.facts
        try:
            await check(candidate)
        except Refusal as refusal:
            found.refusal = Refusal(refusal.error_type, scrub(refusal.message, checking.secrets))
            found.unknown = "" if refusal.error_type in BY_A_RULE else found.refusal.message
        found.rule, found.demands = candidate.rule, candidate.demands
        found.reservations = [each for each in candidate.reservations if each.kind != "lock"]
        if changed is None:
            _without_facts(found, candidate, now)
        else:
            _on_recorded_values(found, candidate, changed)
            _on_recorded_answers(found, now, changed)
            found.caveats += [f"The function {it.name} was asked today, and not then." for it in candidate.asked]
        return found

    def _changed(self, past: PastCall, now: ToolDescription) -> set[str] | None:
        """The kinds of rule that matter to it, and are not what they were. None if its release is not known."""
        if (then := self._releases.get(past.release)) is None:
            return None
        if (key := (past.release, past.tool)) not in self._changes:
            old = then.by_name.get(past.tool)
            subjects = {it.subject for it in compare_tools(old, now) if it.direction != "different"} if old else None
            self._changes[key] = {"effect", "parameter", "validate"} if subjects is None else subjects - _ON_NOTHING
        changed, above = set(self._changes[key]), past
        if past.input is not None and bool(misfit(past.input, now.parameters)) != past.facts.has_bad_values:
            is_new_shape = (old := then.by_name.get(past.tool)) is None or old.parameters != now.parameters
            changed |= {"parameter"} if is_new_shape else set()
        for _ in range(len(past.run.agents) + 1):
            described, runtime = self._releases.get(above.release), self._family.get(above.agent)
            if (
                not (described and runtime)
                or described.shared_rules[1] != runtime.deployment.description.shared_rules[1]
            ):
                changed.add("policy")
            above = above.parent or above
        return changed


def _on_recorded_values(found: Rechecked, candidate: Candidate, changed: set[str]) -> None:
    """Validators and guards of the user's own may look at today's facts, and sources cannot be traced again."""
    past, is_valid = found.call, hasattr(candidate, "arguments")
    if not changed & _ON_VALUES:
        if past.facts.has_bad_values:
            found.is_unchanged = True
        elif not is_valid and not (found.refusal and found.refusal.error_type == "permission" and "roles" in changed):
            found.unknown = f"Its values passed the same checks then, and do not today: {found.refusal}"
        own = {name: rule for name, rule in found.demands.items() if not name.startswith("guard:")}
        found.demands = own | {name: rule for name, rule in past.facts.demands.items() if name.startswith("guard:")}
    if is_valid and candidate.arguments.grounded and not past.is_direct:
        if "grounded" in changed:
            found.unasked = "Where its values must come from has changed, and they cannot be traced again."
        if past.refusal == "ungrounded":
            found.is_unchanged, found.unknown = not found.unasked, found.unasked


def _on_recorded_answers(found: Rechecked, now: ToolDescription, changed: set[str]) -> None:
    """These two hooks are never run again, since the call itself has changed what they look at."""
    answers = found.call.facts.answers
    for rule in now.of_kind("validate", "preview"):
        for hook in rule.hooks:
            if (answer := answers.get(hook.fingerprint)) and answer.refusal:
                found.refusal = found.refusal or Refusal(answer.refusal, f"{hook.name} refuses it.")
            elif answer is None and rule.kind == "validate" and "validate" in changed:
                found.unasked = f"The function {hook.name} has changed, and the facts that it would read are gone."
                found.unknown = found.unknown or (found.unasked if any(it.refusal for it in answers.values()) else "")
            elif answer is None and rule.kind == "validate":
                found.caveats.append(f"The function {hook.name} was never asked, and may still refuse it.")


def _without_facts(found: Rechecked, candidate: Candidate, now: ToolDescription) -> None:
    """Before release 0.3, no answer of a hook was recorded."""
    found.reservations = [each for each in found.reservations if each.kind != "repeat"]
    has_hooks = any(rule.hooks for rule in now.of_kind("guard", "validator", "allow", "deny", "validate", "preview"))
    if candidate.asked or (has_hooks and (found.refusal or found.call.refusal)):
        found.caveats.append("It was made before its hooks' answers were recorded, and they may differ today.")
