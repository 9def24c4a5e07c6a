"""Carrying a trace in Temporal's headers, from the caller to each activity.

Replay does not compare headers, so this can be switched on or off while runs are open. Workflows make no spans.
"""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, NoReturn, Self

from pydantic import BaseModel, Field
from temporalio import worker, workflow
from temporalio.api.common.v1 import Payload

from surecall._utils.text import clip
from surecall.protocol.packing import pack
from surecall.telemetry.caller import CALLER_HEADER

_RUN_HEADER = "surecall-trace"
_TRACEPARENT = re.compile(r"\w\w-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")

SpanId = Annotated[str, Field(pattern="^([0-9a-f]{16})?$")]


class RunTrace(BaseModel):
    """A run's span. Its id is derived from the run's id, so any worker can add spans under it, and any can end it."""

    trace_id: str = Field(pattern="^[0-9a-f]{32}$")
    span_id: SpanId = ""
    parent_id: SpanId = ""
    flags: int | None = None  # the caller's, if there was one
    state: str = ""
    began: int = 0  # in nanoseconds

    @classmethod
    def read(cls, headers: Mapping[str, Payload]) -> Self | None:
        try:
            return cls.model_validate_json(headers[_RUN_HEADER].data) if _RUN_HEADER in headers else None
        except ValueError:
            return None

    def added_to(self, headers: Mapping[str, Payload]) -> Mapping[str, Payload]:
        return {**headers, _RUN_HEADER: pack(self, omit_defaults=True).payload}


def _of_caller(headers: Mapping[str, Payload]) -> RunTrace | None:
    """Reads the caller's trace header. A client can send anything here, and a bad header must not fail the run."""
    try:
        carrier = json.loads(headers.get(CALLER_HEADER, Payload()).data)
        found, state = _TRACEPARENT.match(carrier["traceparent"]), str(carrier.get("tracestate", ""))
    except (KeyError, ValueError, TypeError, RecursionError):
        return None
    return found and RunTrace(trace_id=found[1], parent_id=found[2], flags=int(found[3], 16), state=clip(state, 512))


def _of_this_run() -> RunTrace:
    info = workflow.info()
    seed = hashlib.sha256((info.run_id if info.cron_schedule else info.first_execution_run_id).encode()).hexdigest()
    run = RunTrace.read(info.headers) or _of_caller(info.headers) or RunTrace(trace_id=seed[:32])
    if not run.span_id:  # a run that has continued as new already has one
        run.span_id, run.began = seed[32:48], int(info.workflow_start_time.timestamp() * 1e9)
    return run


class TracePropagation(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_WorkflowOutbound(outbound))


class _WorkflowOutbound(worker.WorkflowOutboundInterceptor):
    @functools.cached_property
    def _run(self) -> RunTrace:
        return _of_this_run()

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        input.headers = self._run.added_to(input.headers)
        return super().start_activity(input)

    def start_local_activity(self, input: worker.StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        input.headers = self._run.added_to(input.headers)
        return super().start_local_activity(input)

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        input.headers = self._run.added_to(input.headers)
        super().continue_as_new(input)

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        child = self._run.model_copy(update={"parent_id": self._run.span_id, "span_id": ""})
        input.headers = child.added_to(input.headers)
        return await super().start_child_workflow(input)
