import contextlib
import json
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.util._once import Once

from surecall.telemetry import configured
from tests.standins.threaded import serving


@pytest.fixture
def configure(monkeypatch):
    """Enters `configured()` with these variables, until the test ends."""
    # OpenTelemetry takes one provider for each process, and has no public way to forget it.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    with contextlib.ExitStack() as stack:

        def enter(**variables):
            for name, value in variables.items():
                monkeypatch.setenv(name, str(value))
            stack.enter_context(configured())
            return stack

        yield enter


@pytest.fixture
def json_lines(capsys):
    return lambda: [json.loads(line) for line in capsys.readouterr().err.splitlines()]


@dataclass
class Span:
    name: str
    id: bytes
    parent: bytes
    trace: bytes
    attributes: dict
    failed: bool
    start: int
    end: int


class Collector:
    """Takes OTLP over HTTP, as a collector does."""

    def __init__(self):
        self.bodies, self.url = [], ""

    @property
    def resources(self):
        trace.get_tracer_provider().force_flush()
        return [each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]

    @property
    def spans(self):
        found = [span for each in self.resources for scope in each.scope_spans for span in scope.spans]
        return [
            Span(
                span.name,
                span.span_id,
                span.parent_span_id,
                span.trace_id,
                {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes},
                span.status.code == span.status.STATUS_CODE_ERROR,
                span.start_time_unix_nano,
                span.end_time_unix_nano,
            )
            for span in sorted(found, key=lambda span: span.start_time_unix_nano)
        ]

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def shape(self):
        """How often each (parent, child) occurs. It fails unless all is one trace with no parent missing."""
        spans = self.spans
        names = {b"": None} | {span.id: span.name for span in spans}
        assert len({span.trace for span in spans}) == 1
        assert len(names) == len(spans) + 1
        return Counter((names[span.parent], span.name) for span in spans)


@pytest.fixture
def collector():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
            collector.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with serving(Handler) as server:
        collector.url = server.url
        yield collector


@pytest.fixture
def export(collector, configure):
    return lambda **variables: configure(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **variables)
