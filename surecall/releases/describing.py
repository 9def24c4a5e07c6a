"""From an agent's declarations to its description."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from surecall.agent import Agent, open_tools
from surecall.core.releases import Description, Hook, Rule, ToolDescription
from surecall.guards.amounts import as_amount, plain_number
from surecall.guards.parameter_guards import Allow, AnyGuard, Deny, Grounded, spelling
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.option_checks import Duration, seconds
from surecall.releases.fingerprints import fingerprint
from surecall.tools.declaration import AnyTool, BatchTool
from surecall.tools.delegation import Delegate
from surecall.tools.options import Approval, ByAmount, ToolPolicy, rule_of


async def describe(agent: Agent) -> Description:
    """Opens its tool sources, but neither its lifespan nor its model."""
    async with open_tools(agent) as tools:
        children = [await describe(tool.agent) for tool in tools.values() if isinstance(tool, Delegate)]
        return Describer().agent(agent, tools.values(), children)


class Describer:
    """Remembers each hook as it first saw it."""

    def __init__(self) -> None:
        self._hooks: dict[int, tuple[object, Hook]] = {}

    def hook(self, hook: Any) -> Hook:
        if id(hook) not in self._hooks:
            named = getattr(hook, "func", hook)
            name, doc = getattr(named, "__name__", type(named).__name__), inspect.cleandoc(named.__doc__ or "")
            self._hooks[id(hook)] = hook, Hook(name=name, doc=" ".join(doc.split()), fingerprint=fingerprint(hook))
        return self._hooks[id(hook)][1]

    def agent(self, agent: Agent, tools: Iterable[AnyTool], children: Sequence[Description] = ()) -> Description:
        return Description(
            agent=agent.name,
            dry_run=agent.dry_run,
            policy=self.hook(agent.policy) if agent.policy else None,
            check_answer=self.hook(agent.check_answer) if agent.check_answer else None,
            tools=sorted(map(self._tool, tools), key=lambda each: each.name),
            agents=sorted({each.agent: each for each in children}.values(), key=lambda each: each.agent),
        )

    def _tool(self, tool: AnyTool) -> ToolDescription:
        policy, validators = (
            tool.policy,
            {each.fingerprint: each for each in map(self.hook, tool.parameters.validators)},
        )
        rules = [
            *([Rule(kind="roles", values=sorted(policy.roles))] if policy.roles else []),
            *(self._guard(*each) for each in tool.parameters.declared_guards),
            *(Rule(kind="validator", hook=each) for each in validators.values()),
            *([Rule(kind="validate", hook=self.hook(policy.validate))] if policy.validate else []),
            *self._approvals(policy),
            *(self._of_write(policy) if policy.effect != "read" else ()),
            *([] if policy.trusted is True else [Rule(kind="untrusted", values=sorted(policy.trusted_fields))]),
        ]
        return ToolDescription(
            name=tool.name,
            purpose=" ".join(tool.description.strip().partition("\n\n")[0].split()),
            effect=policy.effect,
            was=None if policy.was is None else list(policy.was),
            server=tool.server,
            agent=tool.agent.name if isinstance(tool, Delegate) else "",
            batch_of=tool.item.name if isinstance(tool, BatchTool) else "",
            rules=rules,
            parameters=tool.parameters.schema,
        )

    def _guard(self, path: str, guard: AnyGuard) -> Rule:
        if isinstance(guard, Grounded):
            return Rule(kind="grounded", of=path, values=sorted(guard.sources))
        if not isinstance(guard, Allow | Deny) or type(guard) not in (Allow, Deny):
            return Rule(kind="guard", of=path, hook=self.hook(guard))
        rule = Rule(kind="allow" if isinstance(guard, Allow) else "deny", of=path)
        if callable(guard.values):
            rule.hook = self.hook(guard.values)
        else:
            rule.values = sorted(set(map(spelling, guard.values)))
        return rule

    def _approvals(self, policy: ToolPolicy) -> Iterator[Rule]:
        approval = policy.approval
        if policy.effect == "dangerous":
            yield Rule(kind="approval", approval=_rule(approval if isinstance(approval, Approval) else Approval()))
        if isinstance(approval, ByAmount):
            for amount, tier in approval.in_order:
                yield Rule(
                    kind="approval", sum=self._sum(approval.amount), amount=_number(amount), approval=_rule(tier)
                )
        elif callable(approval):
            yield Rule(kind="approval", hook=self.hook(approval))

    def _of_write(self, policy: ToolPolicy) -> Iterator[Rule]:
        if policy.preview:
            yield Rule(kind="preview", hook=self.hook(policy.preview))
        if key := policy.key:
            yield Rule(kind="key", values=sorted(key.parameters), seconds=_time(key.within), approval=_rule(key.again))
        else:
            yield Rule(kind="repeatable" if policy.repeatable else "repeats")
        for limit in sorted(policy.limits, key=lambda each: each.name):
            most: dict[str, Any] = (
                {"hook": self.hook(limit.most)} if callable(limit.most) else {"amount": _number(limit.most)}
            )
            measure: dict[str, Any] = {
                "values": limit.scope,
                "sum": self._sum(limit.sum),
                "seconds": _time(limit.within),
            }
            yield Rule(kind="limit", of=limit.name, approval=_rule(limit.beyond), **most, **measure)
        if policy.lock:
            yield Rule(kind="lock", values=[policy.lock])
        if policy.key_life:
            yield Rule(kind="idempotent", seconds=policy.key_life)
        if policy.check:
            yield Rule(kind="check", hook=self.hook(policy.check), seconds=_time(policy.settles_after))
        if undo := policy.undo:
            yield Rule(kind="undo" if undo.needs_approval else "undo_unasked", hook=self.hook(undo.function))

    def _sum(self, given: Any) -> str | Hook | None:
        return self.hook(given) if callable(given) else given


def _rule(approval: Approval | None) -> ApprovalRule | None:
    if approval is None:
        return None
    rule = rule_of(approval)
    return rule.model_copy(update={name: sorted(getattr(rule, name)) for name in ("approvers", "escalate_to")})


def _number(given: object) -> Decimal:
    return Decimal(plain_number(as_amount(given) or Decimal(0)))


def _time(given: Duration | None) -> float | None:
    return None if given is None else seconds("within", given)
