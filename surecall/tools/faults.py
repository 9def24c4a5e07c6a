"""What an exception from a tool says about trying again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

from surecall.contract import ErrorType
from surecall.errors import OutcomeUnknown, ToolError

# By name, so that no HTTP, SMTP or database client has to be installed.
_BROKE_MIDWAY = {
    *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError", "IncompleteRead", "IncompleteReadError"),
    *("ReadError", "ReadTimeout", "ReadTimeoutError", "WriteError", "WriteTimeout", "RemoteProtocolError"),
    *("ChunkedEncodingError", "ServerDisconnectedError", "ClientPayloadError", "SMTPServerDisconnected"),
}
_NEVER_CONNECTED = {
    *("ConnectionRefusedError", "gaierror", "ConnectError", "ConnectTimeout", "PoolTimeout", "ConnectTimeoutError"),
    *("NewConnectionError", "ClientConnectorError", "ConnectionTimeoutError", "SMTPConnectError"),
}
_CONNECTION = {
    *("ConnectionError", "TimeoutError", "Timeout", "TimeoutException", "NetworkError", "APIConnectionError"),
    *("ClientConnectionError", "SSLEOFError", "BadStatusLine", "ConnectionClosed", "ConnectionClosedError"),
}
_LONGEST_HOLD = 3600


@dataclass(frozen=True)
class Fault:
    """`passing`: nothing happened, and another try may work. `doubtful`: a write may have happened."""

    kind: Literal["passing", "doubtful", "final"]
    error_type: ErrorType
    message: str
    retry_after: float | None = None


def classify(error: BaseException, *, writes: bool) -> Fault:
    if isinstance(error, ToolError) and error.retryable:
        hold = _bounded(error.retry_after)
        return Fault("passing", "unavailable" if hold is None else "rate_limited", str(error), hold)
    chain = list(_chain(error))
    ours = isinstance(error, ToolError | OutcomeUnknown)
    message = _text(error) if ours else f"{type(error).__name__}: {_text(error)}"
    if isinstance(error, ToolError) and not writes:
        return Fault("final", "failed", message)
    names = {kind.__name__ for link in chain for kind in type(link).__mro__}
    lost = any(isinstance(link, OutcomeUnknown) or getattr(link, "connection_invalidated", 0) for link in chain)
    if lost or names & _BROKE_MIDWAY or (names & _CONNECTION and not names & _NEVER_CONNECTED):
        return Fault("doubtful", "timeout" if isinstance(error, TimeoutError) else "unavailable", message)
    if names & _NEVER_CONNECTED and not ours:
        return Fault("passing", "unavailable", message)
    return _by_http_status(error, message, writes)


def _by_http_status(error: BaseException, message: str, writes: bool) -> Fault:
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None)
    if status not in (408, 429, 500, 502, 503, 504):
        return Fault("final", "failed", message)
    hold = _retry_after(getattr(response, "headers", {}).get("retry-after"))
    if writes:  # the function may have done part of its work before this request
        return Fault("final", "failed", message, hold)
    return Fault("passing", "rate_limited" if status == 429 else "unavailable", message, hold)


def _retry_after(header: str | None) -> float | None:
    if header is None:
        return None
    try:
        if header[:1].isdigit():
            return _bounded(float(header))
        return _bounded((parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None


def _bounded(wait: float | None) -> float | None:
    return None if wait is None or math.isnan(wait) else min(max(wait, 0), _LONGEST_HOLD)


def _chain(error: BaseException) -> Iterator[BaseException]:
    waiting = [error]
    for _ in range(100):
        if not waiting:
            return
        link = waiting.pop()
        yield link
        behind = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
        inside = link.exceptions if isinstance(link, BaseExceptionGroup) else link.args
        waiting += [other for other in (behind, *inside) if isinstance(other, BaseException)]


def _text(error: BaseException) -> str:
    try:
        return str(error) or "no message"
    except Exception:
        return "no message"
