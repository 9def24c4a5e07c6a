import socket
import subprocess
import sys

import pytest
from opentelemetry import trace

from surecall import SurecallError
from surecall.telemetry.exporters import has_tracer_provider


def test_nothing_is_even_imported_unless_configured(tmp_path):
    program = """
import sys, surecall.client
assert not [name for name in sys.modules if name.startswith("surecall.telemetry")]
from surecall.telemetry import configured
from surecall.telemetry.observer import Observer
with configured():
    Observer(None, {})
print([name for name in sys.modules if name.startswith(("opentelemetry", "prometheus_client"))])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_spans_are_flushed_on_exit(export, collector):
    with export():
        trace.get_tracer("test").start_span("last").end()
    assert b"last" in b"".join(collector.bodies)


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "True"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_the_standard_switches_turn_traces_off(export, off):
    export(**off)
    assert not has_tracer_provider()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SURECALL_LOG_FORMAT", "xml"),
        ("SURECALL_LOG_LEVEL", "loud"),
        ("SURECALL_METRICS_PORT", "99999"),
        ("SURECALL_TELEMETRY_CONTENT", "some"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1"),
    ],
)
def test_a_bad_setting_is_named(export, name, value):
    with pytest.raises(SurecallError, match=name):
        export(**{name: value})


@pytest.mark.parametrize("module", ["opentelemetry.sdk.trace", "prometheus_client"])
def test_a_missing_extra_is_named(export, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SurecallError, match=r"surecall\[telemetry\]"):
        export(SURECALL_METRICS_PORT=9464)


def test_a_port_that_is_taken_is_named(configure):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SurecallError, match="SURECALL_METRICS_PORT"):
        configure(SURECALL_METRICS_PORT=taken.getsockname()[1])
