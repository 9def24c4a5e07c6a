"""The worker's interceptor, which reports what its activities do to logs, metrics and spans."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from temporalio import activity, worker

from surecall.models.types import Model, ModelError, ModelRequest, Reply
from surecall.protocol.messages import ACTIVITY_NAMES
from surecall.store import transcript
from surecall.store.database import Committed, Store
from surecall.telemetry import content, exporters, settings, step
from surecall.telemetry.events import UNKNOWN_TOOL, Event, failed_stage

if TYPE_CHECKING:
    from surecall.telemetry.metrics import Deployed, Metrics
    from surecall.telemetry.spans import StepSpans

logger = logging.getLogger("surecall.calls")

_spans: ContextVar["StepSpans | None"] = ContextVar("surecall_spans", default=None)


class Observer(worker.Interceptor):
    """Sets up only the kinds of telemetry that are configured when the worker starts."""

    def __init__(
        self, database_url: str | None, tool_names: Mapping[str, Collection[str]], is_durable: bool = True
    ) -> None:
        """`tool_names` maps each served agent to its tools' names. The worker fills it as it opens the agents."""
        self._tool_names = tool_names
        self._traces = exporters.has_tracer_provider()
        self._metrics = next(iter(exporters.served), None)
        is_observed = self._traces or self._metrics or logger.isEnabledFor(logging.INFO)
        self._with_content = bool(is_observed) and settings.load().telemetry_content
        self._store = Store(
            database_url, migrate=True, is_durable=is_durable, on_audit=self._saved if is_observed else None
        )

    @contextlib.asynccontextmanager
    async def store(self) -> AsyncIterator[Store]:
        gauges = (
            self._metrics.waiting.reading(self._store, self._tool_names) if self._metrics else contextlib.nullcontext()
        )
        async with self._store:
            with gauges:
                yield self._store

    def reporting(self, deployments: Sequence["Deployed"]) -> contextlib.AbstractContextManager[None]:
        return self._metrics.releases.reporting(deployments) if self._metrics else contextlib.nullcontext()

    def model(self, model: Model) -> Model:
        return _ObservedModel(model, self._metrics) if self._traces or self._metrics else model

    def intercept_activity(self, next: worker.ActivityInboundInterceptor) -> worker.ActivityInboundInterceptor:
        return _Activity(next, self)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor] | None:
        if not self._traces:
            return None
        from surecall.telemetry.headers import TracePropagation

        return TracePropagation

    def enter(self, input: worker.ExecuteActivityInput) -> contextlib.AbstractContextManager[None]:
        """Each activity runs in a context of its own, so nothing needs resetting."""
        here = step.Step(activity.info(), input.args[0])
        step.current.set(here)
        if not self._traces:
            return contextlib.nullcontext()
        from surecall.telemetry.spans import StepSpans

        spans, name = StepSpans(here, input.headers, self._with_content), here.info.activity_type
        _spans.set(spans)
        return spans.active(None if name in ACTIVITY_NAMES.values() else self._label(name))

    def _label(self, tool: str) -> str:
        """Keeps invented tool names out of labels, since a model can make up any number of them, with any content."""
        is_declared = any(tool in names for names in self._tool_names.values())
        return tool if is_declared or not tool else UNKNOWN_TOOL

    async def _saved(self, rows: Committed) -> None:
        events = [
            Event(each.kind, run_id, each.call_id, self._label(each.tool), each.data)
            for run_id, row in rows
            for each in row
        ]
        try:
            if self._metrics and (here := step.current.get()):
                self._metrics.count(here.agent, events)
            if spans := _spans.get():
                spans.record(events)
            for event in events:
                if event.kind == "settled":
                    self._log(event, events)
                elif event.kind == "ended" and spans:
                    spans.end_run(event, await self._requests(event))
        except Exception:  # the work is committed, so a failure to report it must not cause a retry
            logger.exception("telemetry failed")

    async def _requests(self, ended: Event) -> list[str]:
        """Reads the user's messages.

        This waits until the run has ended, when all secrets in them are known and masked.
        """
        here = step.current.get()
        if not (self._with_content and here and here.subject.run) or here.subject.run.root:
            return []
        return list((await self._store.read(transcript.requests, ended.run_id)).values())

    def _log(self, settled: Event, events: Sequence[Event]) -> None:
        outcome = settled.data["outcome"]
        fields: dict[str, Any] = {"call_id": settled.call_id, "tool": settled.tool, "outcome": outcome}
        for event in events:
            if event.kind == "returned" and event.call_id == settled.call_id:
                fields |= {name: event.data[name] for name in ("attempt", "seconds") if name in event.data}
        if repeat_of := settled.data.get("repeat_of"):
            fields["repeat_of"] = repeat_of
        if stage := failed_stage(settled, events):
            fields["stage"] = stage
            if self._with_content:
                fields["error"] = content.shown(settled.data["message"])
        logger.info("%s: %s", settled.tool, outcome, extra=fields)


class _Activity(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, observer: Observer) -> None:
        super().__init__(next)
        self._observer = observer

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        with self._observer.enter(input):
            return await super().execute_activity(input)


class _ObservedModel(Model):
    """Wraps an open model to observe its requests, including those of the router."""

    def __init__(self, model: Model, metrics: "Metrics | None") -> None:
        self._model, self._metrics = model, metrics
        self.name, self.context_tokens = model.name, model.context_tokens

    async def complete(self, request: ModelRequest) -> Reply:
        spans, began = _spans.get(), time.monotonic()
        outcome, reply = "interrupted", None
        try:
            with spans.chat(self.name) if spans else contextlib.nullcontext():
                reply = await self._model.complete(request)
            outcome = "ok"
            return reply
        except ModelError as error:
            outcome = error.kind
            raise
        finally:
            if spans:
                spans.end_chat(outcome, reply)
            if self._metrics and (here := step.current.get()):
                self._metrics.count_request(here.agent, self.name, outcome, time.monotonic() - began, reply)
