"""Starting and stopping what sends traces and serves metrics."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from surecall._utils.extras import needs_extra
from surecall._utils.text import fold
from surecall.protocol.errors import SurecallError
from surecall.telemetry.settings import TelemetrySettings

if TYPE_CHECKING:
    from surecall.telemetry.metrics import Metrics

served: list["Metrics"] = []  # the metrics that this process's workers update


def _otel(*names: str) -> tuple[str, str]:
    """The first of these variables that is set, and its value."""
    variables = ((f"OTEL_{name}", fold(os.environ.get(f"OTEL_{name}", ""))) for name in names)
    return next((variable for variable in variables if variable[1]), ("", ""))


def _asks_for_traces() -> str:
    """Returns the name of the variable that switches traces on, if one does."""
    chooser, exporter = _otel("TRACES_EXPORTER")
    locator, endpoint = _otel("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    if _otel("SDK_DISABLED")[1] == "true" or exporter == "none" or not (exporter or endpoint):
        return ""
    if exporter not in ("", "otlp"):
        raise SurecallError(f"{chooser} is {exporter!r}: give otlp or none")
    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise SurecallError(f"{locator} must start with http:// or https://")
    variable, protocol = _otel("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        raise SurecallError(f"{variable} is {protocol!r}: give http/protobuf, which collectors take on port 4318")
    return locator or chooser


def has_tracer_provider() -> bool:
    """Whether anybody, the application included, has set up OpenTelemetry in this process."""
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


@contextlib.contextmanager
def traces() -> Iterator[None]:
    if has_tracer_provider() or not (variable := _asks_for_traces()):
        yield
        return
    with needs_extra("telemetry", variable):
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    resource = Resource.create({"service.name": "surecall"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


@contextlib.contextmanager
def metrics(settings: TelemetrySettings) -> Iterator[None]:
    host, port = settings.metrics_host, settings.metrics_port
    if port is None:
        yield
        return
    with needs_extra("telemetry", "SURECALL_METRICS_PORT"):
        from prometheus_client import start_http_server
    from surecall.telemetry.metrics import Metrics

    counted = Metrics()
    try:
        server, _ = start_http_server(port, host, counted.registry)
    except OSError as error:
        raise SurecallError(
            f"cannot serve metrics on {host}:{port} ({error.strerror}): "
            "change SURECALL_METRICS_PORT or SURECALL_METRICS_HOST"
        ) from None
    served.append(counted)
    try:
        yield
    finally:
        served.remove(counted)
        server.shutdown()
        server.server_close()
