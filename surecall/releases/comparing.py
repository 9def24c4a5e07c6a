"""What became looser, stricter or only different. A rule is looser unless it is known to be at least as strict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal, get_args

from surecall._utils.text import fold
from surecall.core.releases import Description, Kind, Lineage, Rule, ToolDescription
from surecall.core.reservations import REPEAT_SECONDS
from surecall.protocol.calls import ApprovalRule
from surecall.releases.parameters import Parameter, parameters_of
from surecall.releases.sentences import AGENT_HOOKS, Sentences

Direction = Literal["looser", "stricter", "different"]

_ENGLISH = Sentences("en")
_PERMISSIONS = ("repeatable", "idempotent", "check", "undo")  # every other kind restricts
_GROUPS: dict[Kind, Kind] = {"repeats": "key", "undo_unasked": "undo"}


@dataclass(frozen=True)
class Change:
    direction: Direction
    subject: str  # a kind of rule, `tool`, `name`, `effect`, `purpose`, `parameter`, or an option of the agent
    before: list[str]
    after: list[str]
    agent: str = ""
    tool: str = ""


def compare(old: Description, new: Description) -> list[Change]:
    """The looser changes come first."""
    return sorted(_of_agent(old, new), key=lambda each: get_args(Direction).index(each.direction))


def _of_agent(old: Description, new: Description) -> Iterator[Change]:
    def change(direction: Direction, subject: str, before: list[str], after: list[str], tool: str = "") -> Change:
        return Change(direction, subject, before, after, new.agent, tool)

    if old.agent != new.agent:
        yield change("looser", "agent", [old.agent], [f"{new.agent}, which has none of its runs and pauses"])
    if old.dry_run != new.dry_run:
        yield change(_direction(new.dry_run, old.dry_run), "dry_run", _ENGLISH.trial(old), _ENGLISH.trial(new))
    for name in AGENT_HOOKS:
        if (hooks := (getattr(old, name), getattr(new, name)))[0] != hooks[1]:
            before, after = (each and each.fingerprint for each in hooks)
            direction = _direction(before in (None, after), after in (None, before))
            yield change(direction, name, _ENGLISH.agent_hook(old, name), _ENGLISH.agent_hook(new, name))
    lineage, matched = Lineage().including(old).including(new), set[str]()
    for tool in new.tools:
        names = (
            [tool.name]
            if tool.name in old.by_name
            else [it for it in lineage.relatives(tool.name) if it in old.by_name]
        )
        matched.update(names)
        if not names:
            yield change("looser", "tool", [], _ENGLISH.tool(tool), tool.name)
        for name in names:
            yield from (replace(it, agent=new.agent, tool=tool.name) for it in compare_tools(old.by_name[name], tool))
    for tool in old.tools:
        if tool.name not in matched:
            yield change("stricter", "tool", [_ENGLISH.effect(tool)], [], tool.name)
    children = {each.agent: each for each in old.agents}
    for child in new.agents:
        yield from _of_agent(children.get(child.agent) or Description(agent=child.agent, tools=[]), child)


def compare_tools(old: ToolDescription, new: ToolDescription) -> Iterator[Change]:
    if (old.name, old.was) != (new.name, new.was):
        yield Change("different", "name", [_ENGLISH.name(old)], [_ENGLISH.name(new)])
    if old.purpose != new.purpose:
        yield Change("different", "purpose", [old.purpose], [new.purpose])
    if len({(it.effect, it.agent, it.server, bool(it.batch_of)) for it in (old, new)}) > 1:
        is_stricter = (old.effect, new.effect, old.server) == ("write", "dangerous", new.server)
        yield Change("stricter" if is_stricter else "looser", "effect", [_ENGLISH.effect(old)], [_ENGLISH.effect(new)])
    for kind, of in dict.fromkeys(_group(rule) for rule in (*old.rules, *new.rules)):
        before, after = ([rule for rule in tool.rules if _group(rule) == (kind, of)] for tool in (old, new))
        if before != after:
            direction = _direction(_is_as_strict(kind, after, before), _is_as_strict(kind, before, after))
            yield Change(direction, kind, _ENGLISH.rules(before), _ENGLISH.rules(after))
    if old.parameters != new.parameters:
        yield from _of_parameters(parameters_of(old.parameters), parameters_of(new.parameters))


def _group(rule: Rule) -> tuple[Kind, str]:
    return _GROUPS.get(rule.kind, rule.kind), rule.of


def _direction(is_as_strict: bool, was_as_strict: bool) -> Direction:
    return "looser" if not is_as_strict else "different" if was_as_strict else "stricter"


def _of_parameters(old: dict[str, Parameter], new: dict[str, Parameter]) -> Iterator[Change]:
    changed = [path for path in old | new if old.get(path) != new.get(path)]
    for path in changed:
        before, after = old.get(path), new.get(path)
        direction: Direction = "different"
        if before and after:
            # The default is what runs when nobody chooses, and a new one may do more.
            is_as_strict = after.is_within(before) and after.default in (before.default, "")
            direction = _direction(is_as_strict, before.is_within(after))
        was, now = ([_ENGLISH.parameter(path, it)] if it else [] for it in (before, after))
        yield Change(direction, "parameter", was, now)
    if not changed:
        yield Change("different", "parameter", [], ["Its parameters are worded or ordered differently."])


def _is_as_strict(kind: Kind, new: list[Rule], old: list[Rule]) -> bool:
    if kind == "approval":
        return _approves_as_strictly(new, old)
    if kind in _PERMISSIONS:
        return all(any(_implies(ours, theirs) for theirs in old) for ours in new)
    return all(any(_implies(ours, theirs) for ours in new) for theirs in old)


def _implies(new: Rule, old: Rule) -> bool:
    """Whether the new rule allows nothing that the old one did not."""
    ours, theirs = set(new.values), set(old.values)
    if any(new.meaning.get(name) != old.meaning.get(name) for name in ("hook", "sum")):
        return False
    lasts = (new.seconds or math.inf) >= (old.seconds or math.inf)
    match new.kind, old.kind:
        case "roles", _:
            return set(map(fold, ours)) <= set(map(fold, theirs))
        case "grounded", _:
            return not theirs or set() < ours <= theirs
        case "allow" | "untrusted", _:
            return ours <= theirs
        case "deny", _:
            return ours >= theirs
        case "key", "repeats":
            return (new.seconds or math.inf) >= REPEAT_SECONDS
        case ("key", "key") | ("limit", _):
            excepts_no_more = new.approval is None or (old.approval is not None and covers(new.approval, old.approval))
            return ours == theirs and lasts and excepts_no_more and (new.amount or 0) <= (old.amount or 0)
        case "idempotent", _:
            return (new.seconds or 0) <= (old.seconds or 0)
    return ours == theirs and lasts and (new.kind == old.kind or new.kind == "undo")


def covers(new: ApprovalRule, old: ApprovalRule) -> bool:
    """Whether it asks at least as much. Approval by any role counts as more than the user's own confirmation."""
    if (new.expires or math.inf) > (old.expires or math.inf):
        return False
    is_no_sooner = (new.escalate_after or 0) >= (old.escalate_after or 0)
    allowed, later = set(map(fold, old.approvers)), set(map(fold, old.escalate_to if is_no_sooner else ()))
    if not old.approvers:
        return bool(new.approvers) or set(map(fold, new.escalate_to)) <= later
    has_no_others = (
        set() < set(map(fold, new.approvers)) <= allowed and set(map(fold, new.escalate_to)) <= allowed | later
    )
    return has_no_others and new.quorum >= old.quorum


def _approves_as_strictly(new: list[Rule], old: list[Rule]) -> bool:
    def holds(ours: ApprovalRule | None, theirs: ApprovalRule | None) -> bool:
        return theirs is None or (ours is not None and covers(ours, theirs))

    our_hook, their_hook = ([it.hook.fingerprint for it in rules if it.hook] for rules in (new, old))
    if their_hook not in ([], our_hook):
        return False
    amounts = sorted({Decimal(0), *(each.amount or Decimal(0) for each in (*new, *old))})
    ours, theirs = ([_at(rules, amount) for amount in amounts] for rules in (new, old))
    if our_hook != their_hook:  # a new function may name anybody
        return all(it is None or (it == ApprovalRule() and ours[0] is not None) for it in theirs)
    if len({each.meaning["sum"] for each in (*new, *old) if each.sum}) > 1:  # the two amounts are unrelated
        return all(holds(one, other) for one in ours for other in theirs)
    return all(map(holds, ours, theirs))


def _at(rules: Sequence[Rule], amount: Decimal) -> ApprovalRule | None:
    return next((it.approval for it in reversed(rules) if it.approval and (it.amount or 0) <= amount), None)
