"""The logs of the SDK's Rust core."""

import contextlib
import logging

from temporalio import runtime


def forward_to_python() -> None:
    """Sends the core's logs to Python's logging.

    Otherwise they go to standard output, even in the middle of a command's JSON.
    """
    forwarding = runtime.LogForwardingConfig(logging.getLogger("temporalio.core"))
    config = runtime.LoggingConfig(runtime.LoggingConfig.default.filter, forwarding)
    with contextlib.suppress(RuntimeError):  # it is done already, or the application has a runtime of its own
        runtime.Runtime.set_default(runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=config)))
