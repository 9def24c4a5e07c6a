"""An agent's description in sentences, for someone who reads no Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from surecall._utils.text import dumps
from surecall.core.releases import Description, Hook, Rule, ToolDescription
from surecall.core.reservations import USER
from surecall.guards.amounts import plain_number
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.reasons import Language
from surecall.releases.parameters import Bounds, Parameter, parameters_of

AGENT_HOOKS = ("policy", "check_answer")
_LISTED_VALUES = 50
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_WORDS = {
    "title": ("Agent {agent}, release {release}", "智能体 {agent}，版本 {release}"),
    "trial": (
        "This is a trial: no write runs, and nobody is asked.",
        "这是试运行：不执行任何写操作，也不请任何人审批。",
    ),
    "policy": ("Every call must also pass {hook}.", "每次调用还须通过 {hook}。"),
    "check_answer": ("Every answer must pass {hook}.", "每条回答须通过 {hook}。"),
    "read": ("It only reads.", "只读取，不做改动。"),
    "write": ("It changes something.", "会做出改动。"),
    "dangerous": ("It changes something, and never without a person.", "会做出改动，且必须有人同意。"),
    "delegate": ("It hands a request to the agent {agent}.", "把请求交给智能体 {agent}。"),
    "batch": (
        "It makes many calls of {batch_of}, each under that tool's rules, with one approval for all.",
        "一次发起多个 {batch_of} 调用，每个都遵守该工具的规则，合并为一次审批。",
    ),
    "server": ("It is a tool of the MCP server {server}.", "来自 MCP 服务器 {server}。"),
    "was": ("{name} (formerly {names})", "{name}（曾用名 {names}）"),
    "anyone": ("Any user may use it.", "任何用户都可以使用。"),
    "unasked": ("It needs no approval.", "无需审批。"),
    "roles": ("Only a user with the role {roles} may use it.", "只有 {roles} 角色的用户可以使用。"),
    "grounded": ("{of} must come from {sources}.", "{of} 必须来自：{sources}。"),
    "any_source": ("the user or a trusted tool, and not from the model alone", "用户或可信的工具，不能由模型编造"),
    "allow": ("{of} must be one of: {values}.", "{of} 只能是：{values}。"),
    "deny": ("{of} must be none of: {values}.", "{of} 不能是：{values}。"),
    "listed_by": ("the values from {hook}", "{hook} 给出的值"),
    "more": ("{values}, and {count} more", "{values}，另有 {count} 个"),
    "guard": ("{of} must pass {hook}.", "{of} 须通过 {hook}。"),
    "validator": ("Its values must pass {hook}.", "参数值须通过 {hook}。"),
    "validate": ("Each call must pass {hook}.", "每次调用须通过 {hook}。"),
    "always": ("Each call needs {approval}.", "每次调用都需要{approval}。"),
    "otherwise": ("Any other call needs {approval}.", "其余调用需要{approval}。"),
    "otherwise_unasked": ("Any other call needs no approval.", "其余调用无需审批。"),
    "from": ("If {sum} is {amount} or more, it needs {approval}.", "{sum} 达到 {amount} 时，需要{approval}。"),
    "between": (
        "If {sum} is {amount} or more, and under {under}, it needs {approval}.",
        "{sum} 达到 {amount} 且不足 {under} 时，需要{approval}。",
    ),
    "chosen": ("Who must approve a call is chosen by {hook}.", "由 {hook} 决定调用需要谁批准。"),
    "user": ("the user's own confirmation", "用户本人确认"),
    "one": ("approval by someone with the role {roles}", "一位 {roles} 角色的人批准"),
    "several": ("approval by {count} people with the role {roles}", " {count} 位 {roles} 角色的人批准"),
    "escalates": (" (after {time}, {roles} may decide too)", "（{time}后 {roles} 也可决定）"),
    "expires": (" within {time}", "，限 {time}内"),
    "preview": (
        "Approvers see the facts from {hook}, which must still hold.",
        "审批人会看到 {hook} 给出的情况，执行时须未变。",
    ),
    "key": ("It happens only once for each {per}{window}{exception}.", "每个 {per}{window}只执行一次{exception}。"),
    "window": (" in {time}", "在 {time}内"),
    "except": (", unless it gets {approval}", "，除非得到{approval}"),
    "repeats": (
        "An equal call within 12 hours, or in the same conversation, is refused or put to a person.",
        "12 小时内或同一对话中的相同调用会被拒绝，或交由人来决定。",
    ),
    "repeatable": ("Equal calls may be repeated.", "相同的调用可以重复执行。"),
    "limit": (
        "The limit {of}: {total} is at most {most}{per}{window}{exception}.",
        "限额 {of}：{per}{window}{total}不超过 {most}{exception}。",
    ),
    "count": ("the number of calls", "调用次数"),
    "total": ("the total of {sum}", " {sum} 的总和"),
    "per": (" for each {per}", "每个 {per} "),
    "the_user": ("user", "用户"),
    "result": ("the result of {hook}", "{hook} 的结果"),
    "lock": ("Writes on the same {per} run one at a time.", "针对同一 {per} 的写操作逐个执行。"),
    "idempotent": (
        "If its reply is lost, it is sent again for up to {time}, with the same idempotency key.",
        "若回复丢失，{time}内会用同一幂等键重发。",
    ),
    "check": (
        "If its reply is lost, whether it happened is looked up by {hook}.",
        "若回复丢失，由 {hook} 查询是否已生效。",
    ),
    "settles": ("If that finds nothing after {time}, it is sent again.", "{time}后仍查不到则重发。"),
    "undo": ("It can be undone by {hook}, with the same approval.", "可由 {hook} 撤销，所需审批相同。"),
    "undo_unasked": ("It can be undone by {hook}, with no approval.", "可由 {hook} 撤销，无需审批。"),
    "untrusted": ("Its result is not trusted as a source of values.", "其结果不能作为参数值的可信来源。"),
    "trusted": ("Of its result, only {fields} is trusted as a source.", "其结果中只有 {fields} 可作为可信来源。"),
    "hook": ("the function {name} [{fingerprint}]", "函数 {name} [{fingerprint}]"),
    "documented": ("the function {name} [{fingerprint}: “{doc}”]", "函数 {name} [{fingerprint}：“{doc}”]"),
    "parameter": ("{path}: {options}{optional}", "{path}：{options}{optional}"),
    "optional": (", optional", "，可不填"),
    "default": (", {default} if it is left out", "，不填时为 {default}"),
    "anything": ("anything", "任意值"),
    "or": (" or ", " 或 "),
    "and": (" and ", " 和 "),
    "days": ("{count} day{s}", "{count} 天"),
    "hours": ("{count} hour{s}", "{count} 小时"),
    "minutes": ("{count} minute{s}", "{count} 分钟"),
    "seconds": ("{count} second{s}", "{count} 秒"),
    # A schema's types and keywords
    "type.string": ("text", "文本"),
    "type.integer": ("a whole number", "整数"),
    "type.number": ("a number", "数字"),
    "type.boolean": ("yes or no", "是或否"),
    "type.null": ("nothing", "空"),
    "type.array": ("a list", "列表"),
    "type.object": ("a group of fields", "一组字段"),
    "bound.enum": ("one of {bound}", "取值 {bound}"),
    "bound.maximum": ("at most {bound}", "不大于 {bound}"),
    "bound.minimum": ("at least {bound}", "不小于 {bound}"),
    "bound.exclusiveMaximum": ("under {bound}", "小于 {bound}"),
    "bound.exclusiveMinimum": ("over {bound}", "大于 {bound}"),
    "bound.maxLength": ("at most {bound} characters", "最多 {bound} 个字符"),
    "bound.maxItems": ("at most {bound} items", "最多 {bound} 项"),
}


@dataclass(frozen=True)
class ToolSection:
    name: str
    heading: str
    purpose: str
    rules: list[str]
    parameters: list[str]


@dataclass(frozen=True)
class AgentSection:
    heading: str
    rules: list[str]
    tools: list[ToolSection]


@dataclass(frozen=True)
class Sentences:
    language: Language

    def page(self, description: Description) -> list[AgentSection]:
        """The agent, and then those that work for it."""
        return list(map(self.agent, description.family().values()))

    def agent(self, agent: Description) -> AgentSection:
        """Its writes come first."""
        tools = [
            ToolSection(
                tool.name,
                self.name(tool),
                tool.purpose,
                self.tool(tool),
                [self.parameter(*each) for each in parameters_of(tool.parameters).items()],
            )
            for tool in sorted(agent.tools, key=lambda each: each.effect == "read")
        ]
        heading = self._say("title", agent=agent.agent, release=agent.release)
        hooks = (said for name in AGENT_HOOKS for said in self.agent_hook(agent, name))
        return AgentSection(heading, [*self.trial(agent), *hooks], tools)

    def trial(self, agent: Description) -> list[str]:
        return [self._say("trial")] if agent.dry_run else []

    def agent_hook(self, agent: Description, name: str) -> list[str]:
        return [self._say(name, hook=self._hook(hook))] if (hook := getattr(agent, name)) else []

    def name(self, tool: ToolDescription) -> str:
        return self._say("was", name=tool.name, names=", ".join(tool.was)) if tool.was else tool.name

    def effect(self, tool: ToolDescription) -> str:
        said = self._say("delegate" if tool.agent else "batch" if tool.batch_of else tool.effect, **dict(tool))
        return f"{said} {self._say('server', server=tool.server)}" if tool.server else said

    def tool(self, tool: ToolDescription) -> list[str]:
        """It also says what is not restricted, which a reader might overlook."""
        is_unasked = tool.effect == "write" and not tool.of_kind("approval")
        lacking = [*(() if tool.of_kind("roles") else ["anyone"]), *(["unasked"] if is_unasked else ())]
        return [self.effect(tool), *map(self._say, lacking), *self.rules(tool.rules)]

    def rules(self, rules: Sequence[Rule]) -> list[str]:
        approvals, said = [each for each in rules if each.kind == "approval"], list[str]()
        for rule in rules:
            said += self._rule(rule) if rule.kind != "approval" else self._approvals(approvals) * (rule is approvals[0])
        return said

    def parameter(self, path: str, parameter: Parameter) -> str:
        options = [
            each for each in parameter.options if (each.get("type"), each.get("format")) != ("string", "decimal")
        ]
        optional = (
            "" if parameter.is_required or path.endswith("[]") else "default" if parameter.default else "optional"
        )
        return self._say(
            "parameter",
            path=path,
            options=self._say("or").join(dict.fromkeys(map(self._bounds, options or parameter.options))),
            optional=optional and self._say(optional, default=parameter.default),
        )

    def _bounds(self, bounds: Bounds) -> str:
        kinds = [kinds] if isinstance(kinds := bounds.get("type", []), str) else kinds
        said = self._say("or").join(self._say(f"type.{it}") for it in kinds if f"type.{it}" in _WORDS)
        details = [
            self._say(f"bound.{key}", bound=text) if f"bound.{key}" in _WORDS else f"{key} {text}"
            for key, bound in bounds.items()
            if key != "type" and bound is not False and bound != "decimal"
            for text in [self._listed(list(map(dumps, bound))) if isinstance(bound, list) else dumps(bound)]
        ]
        return (said or self._say("anything")) + (f" ({'; '.join(details)})" if details else "")

    def _rule(self, rule: Rule) -> list[str]:
        hook, time = self._hook(rule.hook) if rule.hook else "", self._time(rule.seconds)
        per = self._say("and").join(self._say("the_user") if each == USER else each for each in rule.values)
        facts = {
            "of": rule.of,
            "hook": hook,
            "time": time,
            "per": self._say("per", per=per) if per and rule.kind == "limit" else per,
            "window": time and self._say("window", time=time),
            "exception": self._say("except", approval=self._approval(rule.approval)) if rule.approval else "",
            "roles": self._say("or").join(rule.values),
            "fields": self._say("and").join(rule.values),
            "sources": self._say("or").join(rule.values) or self._say("any_source"),
            "values": self._say("listed_by", hook=hook) if hook else self._listed(rule.values),
            "total": self._say("total", sum=self._sum(rule)) if rule.sum else self._say("count"),
            "most": self._say("result", hook=hook) if rule.amount is None else plain_number(rule.amount),
        }
        kind = "trusted" if rule.kind == "untrusted" and rule.values else rule.kind
        return [self._say(kind, **facts), *([self._say("settles", time=time)] if kind == "check" and time else [])]

    def _approvals(self, rules: list[Rule]) -> list[str]:
        tiers, said = [each for each in rules if each.sum], list[str]()
        said += [self._say("chosen", hook=self._hook(each.hook)) for each in rules if each.hook]
        for tier, above in zip(tiers, [*tiers[1:], None], strict=False):
            amounts = {"amount": tier.amount, "under": above and above.amount}
            approval = self._approval(tier.approval or ApprovalRule())
            said.append(self._say("between" if above else "from", sum=self._sum(tier), approval=approval, **amounts))
        if usual := next((each.approval for each in rules if not each.sum and each.approval), None):
            return [*said, self._say("otherwise" if said else "always", approval=self._approval(usual))]
        return [*said, self._say("otherwise_unasked")]

    def _approval(self, rule: ApprovalRule) -> str:
        who = "user" if not rule.approvers else "one" if rule.quorum == 1 else "several"
        said = self._say(who, roles=self._say("or").join(rule.approvers), count=rule.quorum)
        if rule.expires:
            said += self._say("expires", time=self._time(rule.expires))
        if rule.escalate_to:
            said += self._say(
                "escalates", time=self._time(rule.escalate_after), roles=self._say("or").join(rule.escalate_to)
            )
        return said

    def _sum(self, rule: Rule) -> str:
        return self._say("result", hook=self._hook(rule.sum)) if isinstance(rule.sum, Hook) else str(rule.sum)

    def _hook(self, hook: Hook) -> str:
        return self._say("documented" if hook.doc else "hook", **dict(hook))

    def _listed(self, values: Sequence[str]) -> str:
        listed, more = ", ".join(values[:_LISTED_VALUES]), len(values) - _LISTED_VALUES
        return self._say("more", values=listed, count=f"{more:,}") if more > 0 else listed

    def _time(self, seconds: float | None) -> str:
        if not seconds:
            return ""
        unit, size = next((each for each in _UNITS if seconds % each[1] == 0), _UNITS[-1])
        return self._say(unit, count=f"{seconds / size:g}", s="" if seconds == size else "s")

    def _say(self, code: str, /, **values: Any) -> str:
        return _WORDS[code][self.language == "zh"].format(**values)
