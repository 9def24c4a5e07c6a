"""Checking a run against its budgets."""

from collections.abc import Sequence

from surecall._utils.text import digest
from surecall.protocol.limits import MAX_FAILED_WRITES
from surecall.protocol.payloads import Usage
from surecall.protocol.runs import Budget
from surecall.workflows.state import Ending, OpenCall, RunState, Turn

_STALE_STEPS = 4  # after the first: five times the same call and result
_INVALID_STEPS = 6
_REMEMBERED = 128
_REASONS = {
    "steps": ("Stopped at the limit of {} steps.", "已达到 {} 步的上限，运行停止。"),
    "tool_calls": ("Stopped at the limit of {} tool calls.", "已达到 {} 次工具调用的上限，运行停止。"),
    "tokens": ("Stopped at the limit of {} tokens.", "已达到 {} 个 token 的上限，运行停止。"),
    "cost": ("Stopped at the cost limit of ${:g}.", "已达到 {:g} 美元的费用上限，运行停止。"),
    "unpriced": (
        "Stopped: the cost limit of ${:g} cannot be kept, since a model's price is not known.",
        "模型的价格未知，无法遵守 {:g} 美元的费用上限，运行停止。",
    ),
    "seconds": ("Stopped at the time limit of {:g} seconds.", "已达到 {:g} 秒的时间上限，运行停止。"),
    "stale": (
        "Stopped: the model kept making the same call, with the same result.",
        "模型反复发出相同的调用且结果不变，运行停止。",
    ),
    "invalid": (
        "Stopped: the model's calls were malformed {} times in a row.",
        "模型连续 {} 次发出无效调用，运行停止。",
    ),
    "failed_writes": ("Stopped after {} writes that did not succeed.", "已有 {} 次写操作未成功，运行停止。"),
}


def limit(state: RunState, which: str, amount: float | None = None) -> Ending:
    return Ending(status="limit_reached", reason=_REASONS[which][state.chinese].format(amount))


def reached(state: RunState, turn: Turn) -> Ending | None:
    """Checks the budgets before a step. A run that has made exactly its allowed number of calls may still answer."""
    budget, usage = state.settings.budget, state.counted_usage
    if budget.cost is not None and usage.is_unpriced:
        return limit(state, "unpriced", budget.cost)
    for which, used, most in (
        ("steps", usage.steps, budget.steps),
        ("tool_calls", usage.tool_calls - 1, budget.tool_calls),
        ("tokens", usage.input_tokens + usage.output_tokens, budget.tokens),
        ("cost", usage.cost or 0, budget.cost),
        ("stale", turn.stale, _STALE_STEPS),
        ("invalid", turn.invalid, _INVALID_STEPS),
        ("failed_writes", len(state.records.failed_writes), MAX_FAILED_WRITES),
    ):
        if most is not None and used >= most:
            return limit(state, which, most)
    return None


def watch_progress(turn: Turn, calls: Sequence[OpenCall]) -> None:
    ended = [(each.call, each.settled) for each in calls if each.settled]
    marks = [digest(call.tool, call.intent or call.arguments, end.outcome, end.result)[:12] for call, end in ended]
    news = [mark for mark in dict.fromkeys(marks) if mark not in turn.seen]
    turn.seen = [*turn.seen, *news][-_REMEMBERED:]
    turn.stale = 0 if news else turn.stale + 1
    malformed = all(call.settled and end.outcome in ("invalid_arguments", "unknown_tool") for call, end in ended)
    turn.invalid = turn.invalid + 1 if malformed else 0


def share(budget: Budget, usage: Usage, fraction: float) -> Budget:
    """Returns a child agent's share of the remaining budget. Its time limit is its parent's."""

    def part(most: int | None, used: int) -> int | None:
        return None if most is None else max(0, int((most - used) * fraction))

    return Budget(
        steps=part(budget.steps, usage.steps) or 0,
        tool_calls=part(budget.tool_calls, usage.tool_calls),
        tokens=part(budget.tokens, usage.input_tokens + usage.output_tokens),
        cost=None if budget.cost is None else max(0, (budget.cost - (usage.cost or 0)) * fraction),
    )


def tighter(own: Budget, given: Budget) -> Budget:
    return Budget(
        **{name: min((n for n in (most, getattr(given, name)) if n is not None), default=None) for name, most in own}
    )


def renewed(budget: Budget, usage: Usage) -> Budget:
    """A resumed run gets its whole allowance again, on top of what it has used."""
    used = {"steps": usage.steps, "tool_calls": usage.tool_calls, "tokens": usage.input_tokens + usage.output_tokens}
    extra: dict[str, float] = {**used, "cost": usage.cost or 0}
    return budget.model_copy(update={name: most + extra.get(name, 0) for name, most in budget if most is not None})
