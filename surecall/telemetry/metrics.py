"""Prometheus metrics. Every label's values come from declarations or from a fixed list."""

import asyncio
import collections
import contextlib
import logging
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import SQLAlchemyError

from surecall.core.releases import Description
from surecall.core.waits import DECISION_KINDS, HEADINGS
from surecall.models.types import Reply
from surecall.store import ledger, pauses
from surecall.store.database import Store, clock
from surecall.store.tables import pending
from surecall.telemetry.events import Event

logger = logging.getLogger("surecall")

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_STORE_SECONDS = 3
_LEDGER = {
    "writes_in_doubt": "Writes of which nobody knows whether they happened",
    "oldest_write_in_doubt_seconds": "How long ago the oldest of them was sent",
    "store_behind": "1 while the store is behind Temporal, and so makes no write",
}


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.waiting = _Waiting()
        self.registry.register(self.waiting)
        self.releases = _Releases()
        self.registry.register(self.releases)
        self._runs = self._counter("runs", "Runs that ended", "status")
        self._calls = self._counter("tool_calls", "Calls, by their final outcome", "tool", "outcome")
        self._attempts = self._counter("tool_attempts", "Attempts to run a tool, retries included", "tool", "outcome")
        self._tool_seconds = self._histogram("tool_duration_seconds", "Time in a tool, for each attempt", "tool")
        self._requests = self._counter("model_requests", "Requests to a model", "model", "outcome")
        self._model_seconds = self._histogram("model_duration_seconds", "Time for a request to a model", "model")
        self._tokens = self._counter("model_tokens", "Tokens, as the provider counted them", "model", "type")
        self._cached = self._counter("model_cached_tokens", "Input tokens that came from the provider's cache", "model")
        self._cost = self._counter("model_cost_dollars", "What the requests cost, where the price is known", "model")
        self._decisions = self._counter("decisions", "Decisions that counted", "tool", "verdict")
        self._refusals = self._counter("refused_decisions", "Decisions that did not count")
        self._edits = self._counter("edits", "Calls whose arguments a person changed", "tool")
        self._repeats = self._counter("repeats", "Calls that got an earlier call's result, and did not run", "tool")
        self._completions = self._counter("completions", "Results of deferred calls", "tool", "outcome")
        self._reminders = self._counter("reminders", "Reminders and escalations of waiting calls", "tool", "type")
        self._resumes = self._counter("resumes", "Runs that were carried on after they had ended")
        self._notices = self._counter("notifications", "Attempts to tell people of a waiting call", "outcome")

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"surecall_{name}", meaning, ["agent", *labels], registry=self.registry)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Histogram:
        return Histogram(f"surecall_{name}", meaning, ["agent", *labels], registry=self.registry, buckets=_SECONDS)

    def count(self, agent: str, events: Sequence[Event]) -> None:
        for event in events:
            match event.kind:
                case "settled":
                    self._calls.labels(agent, event.tool, event.data["outcome"]).inc()
                    if event.data.get("repeat_of"):
                        self._repeats.labels(agent, event.tool).inc()
                case "returned" if event.data.get("deferred"):
                    self._completions.labels(agent, event.tool, event.data["outcome"]).inc()
                case "returned":
                    self._attempts.labels(agent, event.tool, event.data["outcome"]).inc()
                    if "seconds" in event.data:  # a result that was recorded after an outage has no duration
                        self._tool_seconds.labels(agent, event.tool).observe(event.data["seconds"])
                case "reminded" | "escalated":
                    self._reminders.labels(agent, event.tool, event.kind).inc()
                case "resumed":
                    self._resumes.labels(agent).inc()
                # A parent only passes a decision on, and records it with no tool.
                case "decision" if event.data["accepted"] and event.tool:
                    self._decisions.labels(agent, event.tool, event.data["verdict"]).inc()
                    if event.data.get("edit"):
                        self._edits.labels(agent, event.tool).inc()
                case "decision" if not event.data["accepted"]:
                    self._refusals.labels(agent).inc()
                case "notified":
                    self._notices.labels(agent, event.data["outcome"]).inc()
                case "ended":
                    self._runs.labels(agent, event.data["status"]).inc()

    def count_request(self, agent: str, model: str, outcome: str, seconds: float, reply: Reply | None) -> None:
        self._requests.labels(agent, model, outcome).inc()
        self._model_seconds.labels(agent, model).observe(seconds)
        if reply:
            self._tokens.labels(agent, model, "input").inc(max(reply.input_tokens, 0))
            self._tokens.labels(agent, model, "output").inc(max(reply.output_tokens, 0))
            if reply.cached_tokens > 0:
                self._cached.labels(agent, model).inc(reply.cached_tokens)
            if reply.cost is not None:
                self._cost.labels(agent, model).inc(max(reply.cost, 0))


class Deployed(Protocol):
    description: Description
    handed_back: collections.Counter[str]

    @property
    def is_current(self) -> bool: ...


class _Releases(Collector):
    def __init__(self) -> None:
        self._deployments: list[Deployed] = []

    @contextlib.contextmanager
    def reporting(self, deployments: Sequence[Deployed]) -> Iterator[None]:
        self._deployments = [*self._deployments, *deployments]
        try:
            yield
        finally:
            self._deployments = [each for each in self._deployments if each not in deployments]

    def collect(self) -> Iterator[Metric]:
        current = GaugeMetricFamily("surecall_release_is_current", "1 on a current worker", labels=["agent", "release"])
        handed = CounterMetricFamily("surecall_handed_back", "Work left to other workers", labels=["agent", "cause"])
        for each in {each.description.agent: each for each in self._deployments}.values():
            current.add_metric([each.description.agent, each.description.release], each.is_current)
            for cause, count in dict(each.handed_back).items():
                handed.add_metric([each.description.agent, cause], count)
        yield from (current, handed)


class _Waiting(Collector):
    """Counts waiting calls from the store at each scrape.

    No worker can count them, since a wait may begin and end on different ones.
    """

    def __init__(self) -> None:
        self._sources: list[tuple[asyncio.AbstractEventLoop, Store, Collection[str]]] = []

    @contextlib.contextmanager
    def reading(self, store: Store, agents: Collection[str]) -> Iterator[None]:
        source = (asyncio.get_running_loop(), store, agents)
        self._sources.append(source)
        try:
            yield
        finally:
            self._sources.remove(source)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        found: dict[str, dict[str, tuple[int, float]]] = {}
        ledger_gauges = [GaugeMetricFamily(f"surecall_{name}", it, labels=["agent"]) for name, it in _LEDGER.items()]
        for loop, store, agents in list(self._sources):
            reading = asyncio.run_coroutine_threadsafe(store.read(_figures, list(agents)), loop)
            try:
                waiting, of_ledger = reading.result(_STORE_SECONDS)
            except (TimeoutError, SQLAlchemyError):  # report nothing, since zero would be false
                reading.cancel()
                logger.warning("the database did not answer, so the metrics of waiting calls are missing")
                continue
            for agent in waiting.keys() - found.keys():
                for gauge, value in zip(ledger_gauges, of_ledger[agent], strict=True):
                    gauge.add_metric([agent], value)
            found |= waiting
        calls = GaugeMetricFamily("surecall_waiting_decisions", "Calls that wait for a person", labels=["agent"])
        oldest = GaugeMetricFamily(
            "surecall_oldest_waiting_seconds", "How long the oldest call has waited", labels=["agent"]
        )
        every = GaugeMetricFamily("surecall_waiting_calls", "Calls that wait, for anything", labels=["agent", "kind"])
        for agent, kinds in found.items():
            calls.add_metric([agent], sum(kinds[kind][0] for kind in DECISION_KINDS))
            oldest.add_metric([agent], max(kinds[kind][1] for kind in DECISION_KINDS))
            for kind, (count, _) in kinds.items():
                every.add_metric([agent, kind], count)
        yield from (calls, oldest, every, *ledger_gauges)


def _figures(connection: Connection, agents: list[str]) -> tuple[Any, dict[str, tuple[float, float, bool]]]:
    now, is_behind = clock(connection), bool(pauses.for_being_behind(connection))
    doubts = ledger.doubts_by_agent(connection, now)
    figures = {agent: doubts.get(agent, (0, now)) for agent in agents}
    return _waiting(connection, agents), {agent: (count, now - at, is_behind) for agent, (count, at) in figures.items()}


def _waiting(connection: Connection, agents: list[str]) -> dict[str, dict[str, tuple[int, float]]]:
    """Returns how many calls wait, and how long the oldest has waited, by agent and kind."""
    calls = (
        select(pending.c.agent, pending.c.wait.label("kind"), pending.c.asked_at)
        .where(pending.c.agent.in_(agents))
        .subquery()
    )
    groups = calls.c.agent, calls.c.kind
    rows: Any = connection.execute(select(*groups, func.count(), func.min(calls.c.asked_at)).group_by(*groups))
    found = {agent: dict.fromkeys(map(str, HEADINGS), (0, 0.0)) for agent in agents}
    for agent, kind, count, since in rows:
        found[agent][kind] = count, time.time() - since
    return found
