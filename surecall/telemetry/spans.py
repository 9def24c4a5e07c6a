"""Spans, named by OpenTelemetry's GenAI conventions. Only activities create them, so a replay never repeats one."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from temporalio.api.common.v1 import Payload

from surecall.models.facts import opentelemetry_provider
from surecall.models.types import Reply
from surecall.protocol.payloads import SUCCEEDED
from surecall.telemetry import content
from surecall.telemetry.events import Event, failed_stage
from surecall.telemetry.headers import RunTrace
from surecall.telemetry.run_span import RunSpan
from surecall.telemetry.step import Step

_IDS = {
    "agent": "gen_ai.agent.name",
    "workflow_id": "gen_ai.conversation.id",
    "run_id": "surecall.run.id",
    "tenant": "surecall.tenant",
}
_FACTS = {
    "asked": ("question", "quorum"),
    "decision": ("verdict", "accepted", "edit", "follows"),
    "notified": ("outcome",),
    "reminded": (),
    "escalated": (),
    "resumed": (),
}


class StepSpans:
    """The spans of one activity."""

    def __init__(self, step: Step, headers: Mapping[str, Payload], with_content: bool) -> None:
        self._step, self._with_content = step, with_content
        self._tracer = trace.get_tracer("surecall")
        run = RunTrace.read(headers)  # a worker that does not trace may have scheduled this activity
        self._run = RunSpan(self._tracer, run) if run else None
        self._call: Span | None = None
        self._chats: list[tuple[Span, int]] = []

    @contextlib.contextmanager
    def active(self, tool: str | None) -> Iterator[None]:
        """Puts any spans of the activity's own code under its call, or under its run if there is no `tool`."""
        with contextlib.ExitStack() as stack:
            if self._run:
                parent = trace.set_span_in_context(trace.get_current_span(self._run.context))
                stack.callback(context.detach, context.attach(parent))
            if tool and (call := self._step.subject.call):
                self._call = self._start_call(tool, call.id)
                self._call.set_attribute("surecall.attempt", self._step.subject.attempts_used + self._step.info.attempt)
                self._set_content(self._call, "gen_ai.tool.call.arguments", call.arguments)
                stack.callback(self._call.end)
                stack.enter_context(_current(self._call))
            try:
                yield
            finally:
                for span, ended in self._chats:
                    span.end(ended)

    @contextlib.contextmanager
    def chat(self, model: str) -> Iterator[None]:
        """The span is kept until the activity ends, since its content comes from the audit."""
        name = model.partition(":")[2] or model
        attributes = {"gen_ai.provider.name": opentelemetry_provider(model), "gen_ai.request.model": name}
        span = self._start("chat", name, attributes, SpanKind.CLIENT)
        try:
            with _current(span):
                yield
        finally:
            self._chats.append((span, time.time_ns()))

    def end_chat(self, outcome: str, reply: Reply | None) -> None:
        span, _ = self._chats[-1]
        if reply is None:
            self._fail(span, outcome)
            return
        reason = "length" if reply.cut_off else "tool_call" if reply.message.calls else "stop"
        span.set_attribute("gen_ai.response.finish_reasons", ["content_filter" if reply.refused else reason])
        span.set_attribute("gen_ai.usage.input_tokens", reply.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", reply.output_tokens)
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", reply.cached_tokens)
        span.set_attribute("gen_ai.usage.cache_creation.input_tokens", reply.cache_write_tokens)
        if reply.cost is not None:
            span.set_attribute("surecall.usage.cost", reply.cost)

    def record(self, events: Sequence[Event]) -> None:
        if self._with_content and self._chats:
            self._chats[-1][0].set_attributes(content.of_chat(events))
        for event in events:
            if event.kind in _FACTS:
                self._mark(event)
            elif event.kind == "model_failed" and self._chats:
                self._set_content(self._chats[-1][0], "surecall.error.message", event.data["message"])
            elif self._call is not None:
                if event.kind in ("validated", "returned", "settled") and self._call.is_recording():
                    stage = failed_stage(event, events) if event.kind == "settled" else event.kind
                    self._conclude(self._call, event, stage)
            elif event.kind == "settled":
                self._settled_elsewhere(event, events)

    def end_run(self, ended: Event, requests: Sequence[str]) -> None:
        if self._run is None:
            return
        agent, workflow, status = self._step.agent, self._step.info.workflow_type, ended.data["status"]
        operation, name = ("invoke_agent", agent) if workflow == "AgentRun" else ("invoke_workflow", workflow or "")
        span = self._run.start(f"{operation} {name}")
        span.set_attributes({**self._common(operation), "surecall.run.status": status})
        if operation == "invoke_workflow":
            span.set_attribute("gen_ai.workflow.name", name)
        if requests:
            span.set_attribute("gen_ai.input.messages", content.of_requests(requests))
        if status == "failed":
            self._fail(span, status, ended.data["reason"])
        span.end()

    def _settled_elsewhere(self, settled: Event, events: Sequence[Event]) -> None:
        """Adds the span of a call that ended outside a tool's activity: refused, rejected, repeated or delegated."""
        span = self._start_call(settled.tool, settled.call_id)
        if self._with_content:
            call = self._step.subject.call
            proposed = (e.data["arguments"] for e in events if e.kind == "proposed" and e.call_id == settled.call_id)
            self._set_content(span, "gen_ai.tool.call.arguments", next(proposed, call.arguments if call else None))
        self._conclude(span, settled, failed_stage(settled, events))
        span.end()

    def _conclude(self, span: Span, event: Event, stage: str) -> None:
        outcome = event.data["outcome"]
        span.set_attribute("surecall.outcome", outcome)
        if repeat_of := event.data.get("repeat_of"):
            span.set_attribute("surecall.repeat_of", repeat_of)
        self._set_content(span, "gen_ai.tool.call.result", event.data.get("result"))
        if outcome not in SUCCEEDED:
            span.set_attribute("surecall.stage", stage)
            self._fail(span, outcome, event.data.get("message"))

    def _mark(self, event: Event) -> None:
        facts = {f"surecall.{name}": event.data[name] for name in _FACTS[event.kind] if name in event.data}
        call = {"gen_ai.tool.name": event.tool, "gen_ai.tool.call.id": event.call_id} if event.call_id else {}
        name = f"{event.kind} {event.tool}".strip()
        self._tracer.start_span(name, attributes={**self._ids(), **call, **facts}).end()

    def _start_call(self, tool: str, call_id: str) -> Span:
        attributes = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id, "gen_ai.tool.type": "function"}
        return self._start("execute_tool", tool, attributes)

    def _start(self, operation: str, of: str, attributes: dict[str, str], kind: SpanKind = SpanKind.INTERNAL) -> Span:
        return self._tracer.start_span(f"{operation} {of}", kind=kind, attributes=self._common(operation) | attributes)

    def _common(self, operation: str) -> dict[str, str]:
        return {"gen_ai.operation.name": operation, **self._ids()}

    def _ids(self) -> dict[str, str]:
        return {_IDS[name]: value for name, value in self._step.ids.items() if name in _IDS}

    def _fail(self, span: Span, error_type: str, message: str | None = None) -> None:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
        self._set_content(span, "surecall.error.message", message)

    def _set_content(self, span: Span, name: str, value: Any) -> None:
        if self._with_content and value is not None:
            span.set_attribute(name, content.shown(value))


@contextlib.contextmanager
def _current(span: Span) -> Iterator[None]:
    """Makes a span current without recording exceptions, whose text may hold users' data."""
    with trace.use_span(span, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except BaseException as error:
            span.set_attribute("error.type", getattr(error, "type", None) or type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise
