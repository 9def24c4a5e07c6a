"""What an exception from a tool says about trying again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from traceback import walk_tb
from typing import Literal

from surecall._utils.retry_after import retry_after
from surecall.protocol.errors import OutcomeUnknown, ToolError
from surecall.protocol.payloads import ErrorType

# By name, so that no HTTP, SMTP or database client has to be installed.
_NEVER_CONNECTED = {
    *("ConnectionRefusedError", "gaierror", "ConnectError", "ConnectTimeout", "PoolTimeout", "ConnectTimeoutError"),
    *("NewConnectionError", "ClientConnectorError", "ConnectionTimeoutError", "SMTPConnectError"),
}
_BROKE_MIDWAY = {
    *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError", "IncompleteRead", "IncompleteReadError"),
    *("ReadError", "ReadTimeout", "ReadTimeoutError", "WriteError", "WriteTimeout", "RemoteProtocolError"),
    *("ChunkedEncodingError", "ServerDisconnectedError", "ClientPayloadError", "SMTPServerDisconnected"),
    *("TimeoutError", "TimeoutExpired", "BadStatusLine", "OutcomeUnknown"),
}
# These say nothing of when they were raised; what is behind them may.
_CONNECTION = {
    *("ConnectionError", "Timeout", "TimeoutException", "NetworkError", "APIConnectionError", "SSLError"),
    *("ClientConnectionError", "ConnectionClosed", "ConnectionClosedError"),
}
# A socket raises the same errors before and after it is connected, so the traceback has to tell.
_CONNECTING = {
    *(("socket", "create_connection"), ("ssl", "do_handshake"), ("http.client", "connect"), ("smtplib", "connect")),
    *(("asyncio.base_events", "create_connection"), ("psycopg.connection", "connect")),
    ("psycopg.connection_async", "connect"),
}
_LONGEST_HOLD = 3600


@dataclass(frozen=True)
class Fault:
    """`transient`: nothing happened, and another try may work. `in_doubt`: a write may have happened."""

    kind: Literal["transient", "in_doubt", "permanent"]
    error_type: ErrorType
    message: str
    retry_after: float | None = None


def classify(error: BaseException, *, writes: bool) -> Fault:
    if isinstance(error, ToolError) and error.retryable:
        hold = _bounded(error.retry_after)
        return Fault("transient", "unavailable" if hold is None else "rate_limited", str(error), hold)
    ours = isinstance(error, ToolError | OutcomeUnknown)
    message = _text(error) if ours else f"{type(error).__name__}: {_text(error)}"
    if isinstance(error, ToolError) and not writes:
        return Fault("permanent", "failed", message)
    chain = list(_chain(error))
    if any(_broke_midway(link) for link, connecting in chain if not connecting):
        timed_out = any("Timeout" in name for link, _ in chain for name in _names(link))
        return Fault("in_doubt", "timeout" if timed_out else "unavailable", message)
    if not ours and any(connecting for _, connecting in chain):
        return _transient("unavailable", message, None, writes)
    return _by_http_status(error, message, writes)


def _transient(error_type: ErrorType, message: str, hold: float | None, writes: bool) -> Fault:
    """A write may have done part of its work before the request that failed. Only the tool can say that it did not."""
    return Fault("permanent", "failed", message, hold) if writes else Fault("transient", error_type, message, hold)


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _never_connected(error: BaseException) -> bool:
    frames = {(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in walk_tb(error.__traceback__)}
    return bool(_names(error) & _NEVER_CONNECTED or frames & _CONNECTING)


def _broke_midway(error: BaseException) -> bool:
    if _names(error) & _BROKE_MIDWAY or _lost_database(error):
        return True
    return bool(_names(error) & _CONNECTION) and not any(connecting for _, connecting in _chain(error))


def _lost_database(error: BaseException) -> bool:
    """SQLAlchemy says so. psycopg has no SQLSTATE then, or one for a broken link or a shutdown."""
    if "OperationalError" in _names(error) and hasattr(error, "sqlstate"):
        return (error.sqlstate or "08").startswith(("08", "57P"))
    return getattr(error, "connection_invalidated", False) is True


def _by_http_status(error: BaseException, message: str, writes: bool) -> Fault:
    response = getattr(error, "response", error)  # urllib's and aiohttp's errors are their own responses
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    if status not in (408, 429, 500, 502, 503, 504):
        return Fault("permanent", "failed", message)
    if writes and status in (502, 504):  # a gateway's word for a connection that broke or timed out
        return Fault("in_doubt", "unavailable", message)
    hold = _bounded(retry_after(getattr(response, "headers", None) or {}))
    return _transient("rate_limited" if status == 429 else "unavailable", message, hold, writes)


def _bounded(wait: float | None) -> float | None:
    return None if wait is None or math.isnan(wait) else min(max(wait, 0), _LONGEST_HOLD)


def _chain(error: BaseException) -> Iterator[tuple[BaseException, bool]]:
    """An error and all those behind it, each with whether it was raised while connecting.

    What caused such an error was too. What was only being handled at the time may be an earlier request's.
    """
    waiting, seen = [(error, False)], {id(error)}
    while waiting:
        link, connecting = waiting.pop()
        connecting = connecting or _never_connected(link)
        yield link, connecting
        causes = (link.__cause__, *(link.exceptions if isinstance(link, BaseExceptionGroup) else link.args))
        handled = None if link.__suppress_context__ else link.__context__
        for other, inherited in (*((cause, connecting) for cause in causes), (handled, False)):
            if isinstance(other, BaseException) and id(other) not in seen:
                seen.add(id(other))
                waiting.append((other, inherited))


def _text(error: BaseException) -> str:
    try:
        return str(error) or "no message"
    except Exception:
        return "no message"
