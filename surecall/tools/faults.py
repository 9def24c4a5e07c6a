"""What an exception from a tool says about trying again."""

import math
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from traceback import walk_tb
from typing import Literal

from surecall._utils.in_progress import is_in_progress
from surecall._utils.retry_after import retry_after
from surecall.protocol.errors import OutcomeUnknown, ToolCrashed, ToolError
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
    *("TimeoutError", "TimeoutExpired", "BadStatusLine"),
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
_INTERRUPTED = {"CancelledError", "BrokenExecutor", "MemoryError"}
_UNREADABLE_REPLY = {"DecodingError", "ContentDecodingError", "ContentTypeError", "TooManyRedirects", "OutcomeUnknown"}
_UNPARSED = {"JSONDecodeError", "ParseError", "ExpatError", "XMLSyntaxError"}
_COMPLETES_LATER = (
    "The tool called Temporal's raise_complete_async(), which cannot complete a call. "
    "To finish later, return surecall.Deferred."
)
_LONGEST_HOLD = 3600
_IN_PROGRESS_WAIT = 5

FaultKind = Literal[
    "transient",  # nothing happened, and another try may work
    "permanent",
    "in_doubt",  # the reply was lost, or does not say whether the write happened
    "unexplained",  # a write raised an error that says nothing of whether it happened, as a bug does
]


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    error_type: ErrorType
    message: str
    retry_after: float | None = None
    may_be_under_way: bool = False


def classify(error: BaseException, *, writes: bool, idempotent: bool = False) -> Fault:
    if isinstance(error, ToolError) and error.retryable:
        hold = _bounded(error.retry_after)
        return Fault("transient", "unavailable" if hold is None else "rate_limited", str(error), hold)
    ours = isinstance(error, ToolError | OutcomeUnknown | ToolCrashed)
    message = _text(error) if ours else f"{type(error).__name__}: {_text(error)}"
    if ("temporalio.activity", "raise_complete_async") in _functions(error):
        return Fault("in_doubt" if writes else "permanent", "failed", _COMPLETES_LATER)
    if isinstance(error, ToolError) and not writes:
        return Fault("permanent", "failed", message)
    chain = list(_chain(error))
    if any(_broke_midway(link) for link, connecting in chain if not connecting):
        timed_out = any("Timeout" in name for link, _ in chain for name in _names(link))
        return Fault("in_doubt", "timeout" if timed_out else "unavailable", message, may_be_under_way=True)
    if running := next((link for link, _ in chain if _is_in_progress(link)), None):
        return Fault("in_doubt", "unavailable", message, _asked_wait(running) or _IN_PROGRESS_WAIT, True)
    if isinstance(error, OutcomeUnknown) or (writes and any(_leaves_doubt(link, error) for link, _ in chain)):
        return Fault("in_doubt", "unavailable", message, _asked_wait(error))
    # An error that was only being handled may be that of an earlier request, after which the write went out.
    causes = chain if not writes or _names(error) & _CONNECTION else list(_chain(error, with_handled=False))
    if not ours and any(connecting for _, connecting in causes):
        return _transient("unavailable", message, None, writes)
    if writes and not (isinstance(error, ToolError) or any(_status(link) for link, _ in causes)):
        return Fault("unexplained", "failed", message)
    return _by_http_status(error, message, writes and not (idempotent and _asked_wait(error) is not None))


def after_rows(fault: Fault, count: int) -> Fault:
    """A write that has yielded a row has done some of its work, whatever its error says."""
    kind: FaultKind = "in_doubt" if fault.kind in ("transient", "in_doubt") else "unexplained"
    return replace(fault, kind=kind, message=f"{fault.message} (after it had yielded {count:,} of its rows)")


def _transient(error_type: ErrorType, message: str, hold: float | None, writes: bool) -> Fault:
    """A write may have done part of its work before the request that failed. Only the tool can say that it did not."""
    return Fault("permanent", "failed", message, hold) if writes else Fault("transient", error_type, message, hold)


def _names(value: object) -> set[str]:
    return {kind.__name__ for kind in type(value).__mro__}


def _functions(error: BaseException) -> set[tuple[str | None, str]]:
    """The module and the name of each function that an error has passed through."""
    return {(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in walk_tb(error.__traceback__)}


def _never_connected(error: BaseException) -> bool:
    return bool(_names(error) & _NEVER_CONNECTED or _functions(error) & _CONNECTING)


def _broke_midway(error: BaseException) -> bool:
    if _names(error) & _BROKE_MIDWAY or _lost_database(error):
        return True
    return bool(_names(error) & _CONNECTION) and not any(connecting for _, connecting in _chain(error))


def _lost_database(error: BaseException) -> bool:
    """SQLAlchemy says so. psycopg has no SQLSTATE then, or one for a broken link or a shutdown."""
    if "OperationalError" in _names(error) and hasattr(error, "sqlstate"):
        return (error.sqlstate or "08").startswith(("08", "57P"))
    return getattr(error, "connection_invalidated", False) is True


def may_have_happened(status: int) -> bool:
    """Only a 4xx says that a request was refused, and only these redirects that it must be sent elsewhere."""
    return not (400 <= status < 500 or status in (301, 307, 308))


def _leaves_doubt(link: BaseException, raised: BaseException) -> bool:
    """Whether a write may have happened, although no connection broke. `link` is in the chain of what it `raised`."""
    if isinstance(link, subprocess.CalledProcessError):
        return link.returncode < 0  # killed
    if status := _status(link):
        return may_have_happened(status)
    is_cut_short = bool(_names(link) & (_INTERRUPTED | _UNPARSED)) or not isinstance(link, Exception)
    return bool(_names(link) & _UNREADABLE_REPLY) or (link is raised and is_cut_short)


def _response(error: object) -> object:
    response = getattr(error, "response", None)
    return error if response is None else response  # urllib's and aiohttp's errors are their own responses


def _status(error: object) -> int | None:
    response = _response(error)
    if isinstance(response, dict):  # botocore's
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        found = [getattr(response, name, None) for name in ("status_code", "status", "http_status")]
    return next((status for status in found if isinstance(status, int) and 200 <= status < 600), None)


def _headers(error: BaseException) -> Mapping[str, str]:
    return getattr(_response(error), "headers", None) or {}


def _asked_wait(error: BaseException) -> float | None:
    return _bounded(retry_after(_headers(error)))


def _is_in_progress(error: BaseException) -> bool:
    """A 409 whose body cannot be read may be of that kind. urllib's and aiohttp's errors do not hold theirs."""
    if _status(error) != 409:
        return False
    try:
        body = f"{_text(error)} {getattr(error, 'http_body', '')} {getattr(_response(error), 'text', '')}"
    except RuntimeError:  # a stream that was not read
        return True
    return bool(_names(error) & {"URLError", "ClientResponseError"}) or is_in_progress(409, _headers(error), body)


def _by_http_status(error: BaseException, message: str, writes: bool) -> Fault:
    status, wait = _status(error) or 0, _asked_wait(error)
    if status == 429 or (400 <= status < 500 and wait is not None):
        return _transient("rate_limited", message, wait, writes)
    if status != 408 and (status < 500 or status in (501, 505)):
        return Fault("permanent", "failed", message)
    return _transient("unavailable", message, wait, writes)


def _bounded(wait: float | None) -> float | None:
    return None if wait is None or math.isnan(wait) else min(max(wait, 0), _LONGEST_HOLD)


def _chain(error: BaseException, *, with_handled: bool = True) -> Iterator[tuple[BaseException, bool]]:
    """An error and all those behind it, each with whether it was raised while connecting.

    What caused such an error was too. What was only being handled at the time may be an earlier request's.
    """
    waiting, seen = [(error, False)], {id(error)}
    while waiting:
        link, connecting = waiting.pop()
        connecting = connecting or _never_connected(link)
        yield link, connecting
        causes = (link.__cause__, *(link.exceptions if isinstance(link, BaseExceptionGroup) else link.args))
        handled = link.__context__ if with_handled and not link.__suppress_context__ else None
        for other, inherited in (*((cause, connecting) for cause in causes), (handled, False)):
            if isinstance(other, BaseException) and id(other) not in seen:
                seen.add(id(other))
                waiting.append((other, inherited))


def _text(error: BaseException) -> str:
    try:
        return str(error) or "no message"
    except Exception:
        return "no message"
