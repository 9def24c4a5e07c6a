"""A run's own span. A run can outlive a process, so the span is not held open, but is created when the run ends."""

import copy

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, TraceState

from surecall.telemetry.headers import RunTrace


class RunSpan:
    """Also the id generator of the tracer that makes the span."""

    def __init__(self, tracer: trace.Tracer, run: RunTrace) -> None:
        # Temporal's plugin wraps the SDK's tracer, and has no public way to its sampler.
        self._tracer: trace.Tracer = getattr(tracer, "_tracer", tracer)
        self._run = run

    def generate_trace_id(self) -> int:
        return int(self._run.trace_id, 16)

    def generate_span_id(self) -> int:
        return int(self._run.span_id, 16)

    def is_trace_id_random(self) -> bool:
        return False

    @property
    def context(self) -> Context:
        """Returns the context that the spans within the run use as their parent."""
        if self._run.flags is not None and not hasattr(self._tracer, "id_generator"):
            return self._parent  # this provider picks its own ids, so the run's span can only be their sibling
        return self._under(self._run.span_id, self._is_sampled(self._parent))

    def start(self, name: str) -> trace.Span:
        tracer = copy.copy(self._tracer)
        vars(tracer)["id_generator"] = self
        return tracer.start_span(name, self._parent, start_time=self._run.began)

    @property
    def _parent(self) -> Context:
        run = self._run
        if not run.parent_id:
            return Context()
        sampled = self._is_sampled(Context()) if run.flags is None else TraceFlags(run.flags).sampled
        return self._under(run.parent_id, sampled)

    def _is_sampled(self, parent: Context) -> bool:
        """The standard samplers depend only on the parent and the trace's id, so every worker gets the same answer."""
        sampler = getattr(self._tracer, "sampler", None)
        return sampler is None or sampler.should_sample(parent, self.generate_trace_id(), "").decision.is_sampled()

    def _under(self, span_id: str, sampled: bool) -> Context:
        state = TraceState.from_header([self._run.state])
        span = SpanContext(self.generate_trace_id(), int(span_id, 16), True, TraceFlags(sampled), state)
        return trace.set_span_in_context(NonRecordingSpan(span), Context())
