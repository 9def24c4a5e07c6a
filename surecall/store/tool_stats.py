"""How each tool has fared."""

from collections import Counter
from dataclasses import dataclass, field

from sqlalchemy import Connection, case, func, literal_column, select

from surecall.store.tables import messages

MISTAKES = ("invalid_arguments", "ungrounded", "unknown_tool")  # the model's, which a better description can cure
HELD_BACK = ("rejected", "duplicate", "over_limit", "paused", "dry_run")  # a guard did its work


@dataclass
class ToolStats:
    agent: str
    tool: str  # empty for all the names that are no tool
    outcomes: Counter[str] = field(default_factory=Counter)
    median_seconds: float | None = None
    p95_seconds: float | None = None

    @property
    def calls(self) -> int:
        return self.outcomes.total()

    @property
    def mistakes(self) -> int:
        return sum(self.outcomes[outcome] for outcome in MISTAKES)

    @property
    def held_back(self) -> int:
        return sum(self.outcomes[outcome] for outcome in HELD_BACK)


def since(connection: Connection, moment: float) -> list[ToolStats]:
    """The tools with the most failed calls come first."""
    name = case((messages.c.outcome == "unknown_tool", literal_column("''")), else_=messages.c.tool).label("tool")
    results = select(messages.c.agent, name, messages.c.outcome, messages.c.duration)
    calls = results.where(messages.c.role == "tool", messages.c.at >= moment).subquery()
    tool = (calls.c.agent, calls.c.tool)

    stats: dict[tuple[str, str], ToolStats] = {}
    counts = select(*tool, calls.c.outcome, func.count()).group_by(*tool, calls.c.outcome)
    for agent, tool_name, outcome, count in connection.execute(counts):
        stats.setdefault((agent, tool_name), ToolStats(agent, tool_name)).outcomes[outcome] = count

    rank = func.cume_dist().over(partition_by=tool, order_by=calls.c.duration).label("rank")
    ran = select(*tool, calls.c.duration, rank).where(calls.c.duration > 0).subquery()
    percentiles = (func.min(case((ran.c.rank >= share, ran.c.duration))) for share in (0.5, 0.95))
    for agent, tool_name, median, p95 in connection.execute(
        select(ran.c.agent, ran.c.tool, *percentiles).group_by(ran.c.agent, ran.c.tool)
    ):
        if each := stats.get((agent, tool_name)):
            each.median_seconds, each.p95_seconds = median, p95
    return sorted(stats.values(), key=lambda each: (each.outcomes["ok"] - each.calls, -each.calls, each.tool))
