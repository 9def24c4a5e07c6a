"""The `SURECALL_*` variables of telemetry. OpenTelemetry reads its own."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError

from surecall._utils.settings import Variables
from surecall._utils.text import fold
from surecall.protocol.errors import SurecallError


class TelemetrySettings(Variables):
    log_format: Annotated[Literal["plain", "json"], BeforeValidator(fold)] = "plain"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(fold)] = "info"
    metrics_port: int | None = Field(default=None, ge=1, le=65535)  # where a worker serves /metrics
    metrics_host: str = "127.0.0.1"  # the endpoint has no login
    telemetry_content: bool = False  # adds prompts, arguments and results to spans and logs


def load() -> TelemetrySettings:
    try:
        return TelemetrySettings()
    except ValidationError as error:
        first = error.errors()[0]
        raise SurecallError(f"SURECALL_{str(first['loc'][0]).upper()} is {first['input']!r}: {first['msg']}") from None
