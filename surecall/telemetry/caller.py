"""Continuing the calling service's trace into a run."""

import json
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from temporalio import client
from temporalio.api.common.v1 import Payload

CALLER_HEADER = "_tracer-data"  # as the tracing interceptors of Temporal's SDKs write it


def carrying_current_span(temporal: client.Client) -> client.Client:
    """Returns a client on the same connection that starts workflows as part of the caller's trace, if there is one."""
    if not trace.get_current_span().get_span_context().is_valid:
        return temporal
    config = temporal.config(active_config=True)
    config["plugins"] = []  # the active config already has their changes
    config["interceptors"] = [*config["interceptors"], _Caller()]
    return client.Client(**config)


class _Caller(client.Interceptor):
    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return _CallerOutbound(next)


class _CallerOutbound(client.OutboundInterceptor):
    async def start_workflow(self, input: client.StartWorkflowInput) -> client.WorkflowHandle[Any, Any]:
        carrier: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(carrier)
        header = Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(carrier).encode())
        input.headers = {CALLER_HEADER: header, **input.headers}
        return await super().start_workflow(input)
