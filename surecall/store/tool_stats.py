"""How each tool has fared."""

from collections import Counter
from dataclasses import dataclass, field

from pydantic import BaseModel, Field, FiniteFloat
from sqlalchemy import Connection, case, func, literal_column, select

from surecall.protocol.payloads import SUCCEEDED
from surecall.store import tables
from surecall.store.audit import LATEST_TIME
from surecall.store.call_records import CANCELLED
from surecall.store.inbox import Text

_MISTAKES = ("invalid_arguments", "ungrounded", "unknown_tool")  # a better description can cure a model of these
_HELD_BACK = ("rejected", "duplicate", "over_limit", "paused", "dry_run", CANCELLED)  # a guard did its work
_STOPPED_BEFORE_RUNNING = {*_MISTAKES, *_HELD_BACK, "permission", "expired"} - {CANCELLED}


@dataclass
class ToolStats:
    agent: str
    tool: str  # empty for all the names that are no tool
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by group and outcome
    median_seconds: float | None = None
    p95_seconds: float | None = None

    @property
    def calls(self) -> int:
        return self.counts.total()

    @property
    def groups(self) -> Counter[str]:
        """The calls that are `ok`, a model's `mistake`, `refused` by a person or a rule, or another `error`."""
        return sum((Counter({group: count}) for (group, _), count in self.counts.items()), Counter())

    @property
    def never_ran(self) -> bool:
        """A call with no timing may still have run, on a worker that died."""
        return self.p95_seconds is None and all(outcome in _STOPPED_BEFORE_RUNNING for _, outcome in self.counts)


class Counted(BaseModel):
    """Names one figure of `since`."""

    agent: Text
    tool: Text = ""
    outcome: Text = ""
    since: FiniteFloat
    until: FiniteFloat
    page: int = Field(default=1, ge=1, le=10**6)


def calls_behind(connection: Connection, figure: Counted, limit: int) -> tuple[int, list[tuple[str, str]]]:
    """Their number, and one page of their runs' ids and their own, the newest first."""
    table = tables.calls
    is_invented = table.c.outcome == "unknown_tool"
    which = [table.c.agent == figure.agent.replace("\0", ""), table.c.at.between(figure.since, figure.until)]
    which += [table.c.tool == figure.tool, ~is_invented] if figure.tool else [is_invented]
    which += [table.c.outcome == figure.outcome.replace("\0", "") if figure.outcome else table.c.outcome != ""]
    found = select(table.c.run_id, table.c.call_id).where(*which).order_by(table.c.at.desc(), table.c.call_id)
    count = connection.execute(select(func.count(table.c.call_id)).where(*which)).scalar_one()
    return count, [
        (run, call) for run, call in connection.execute(found.limit(limit).offset((figure.page - 1) * limit))
    ]


def since(connection: Connection, moment: float, until: float = LATEST_TIME) -> list[ToolStats]:
    """The tools with the most failed calls come first."""
    table = tables.calls
    name = case((table.c.outcome == "unknown_tool", literal_column("''")), else_=table.c.tool).label("tool")
    ended = select(table.c.agent, name, table.c.outcome, table.c.is_direct, table.c.seconds)
    calls = ended.where(table.c.at.between(moment, until), table.c.outcome != "").subquery()
    tool, kind = (calls.c.agent, calls.c.tool), (calls.c.outcome, calls.c.is_direct)

    stats: dict[tuple[str, str], ToolStats] = {}
    counts = select(*tool, *kind, func.count()).group_by(*tool, *kind)
    for agent, tool_name, outcome, is_direct, count in connection.execute(counts):
        each = stats.setdefault((agent, tool_name), ToolStats(agent, tool_name))
        each.counts[_group(outcome, is_direct), outcome] += count

    rank = func.cume_dist().over(partition_by=tool, order_by=calls.c.seconds).label("rank")
    ran = select(*tool, calls.c.seconds, rank).where(calls.c.seconds >= 0).subquery()
    percentiles = (func.min(case((ran.c.rank >= share, ran.c.seconds))) for share in (0.5, 0.95))
    for agent, tool_name, median, p95 in connection.execute(
        select(ran.c.agent, ran.c.tool, *percentiles).group_by(ran.c.agent, ran.c.tool)
    ):
        if timed := stats.get((agent, tool_name)):
            timed.median_seconds, timed.p95_seconds = median, p95
    return sorted(stats.values(), key=lambda each: (each.groups["ok"] - each.calls, -each.calls, each.tool))


def _group(outcome: str, is_direct: bool) -> str:
    if outcome in _MISTAKES and not is_direct:
        return "mistake"
    return "ok" if outcome in SUCCEEDED else "refused" if outcome in _HELD_BACK else "error"
