"""The HTTP headers of a source: the same for all calls, or a function of each call's context."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Mapping

from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError, SurecallError, ToolError
from surecall.protocol.limits import HOOK_SECONDS
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke

HeadersFunction = Callable[[ToolContext], Mapping[str, str] | Awaitable[Mapping[str, str]]]
Headers = Mapping[str, str] | HeadersFunction

_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_VALUE = re.compile(r"[\t -~]*")
_CREDENTIAL = re.compile("auth|key|token|secret|passw|cookie|session|signature|credential", re.IGNORECASE)


def require_headers(headers: object) -> None:
    try:
        if not isinstance(headers, Mapping):
            inspect.signature(headers).bind(None)  # type: ignore[arg-type]
        elif not all(isinstance(each, str) for pair in headers.items() for each in pair):
            raise TypeError
    except (TypeError, ValueError):
        raise DeclarationError("headers: give a dict of texts, or a function of the context that returns one") from None


def is_sendable(value: object) -> bool:
    return isinstance(value, str) and _VALUE.fullmatch(value) is not None


def checked(headers: object) -> dict[str, str]:
    """With names in lower case, so that one replaces another. An HTTP client's own error would quote the value."""
    if not isinstance(headers, Mapping):
        raise SurecallError(f"the headers must be a dict, not {type(headers).__name__}")
    for name, value in headers.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise SurecallError("a header's name must be one word of ASCII")
        if not isinstance(value, str) or not is_sendable(value.strip()):
            raise SurecallError(f"the header {name} must be one line of ASCII text")
    return {name.lower(): value.strip() for name, value in headers.items()}


async def headers_for(function: HeadersFunction, ctx: ToolContext) -> dict[str, str]:
    """Whatever goes wrong here, the call has not been sent."""
    try:
        return checked(await invoke(functools.partial(function, ctx), HOOK_SECONDS))
    except ToolError as error:
        raise ToolError(str(error), error.retryable, retry_after=error.retry_after) from None
    except Exception as error:
        # Of others only the type, since the message may quote a credential.
        cause = str(error) if isinstance(error, SurecallError | PermissionError) else type(error).__name__
        may_pass = classify(error, writes=False).kind != "permanent"
        raise ToolError(f"Nothing was sent, since the headers could not be made: {cause}", may_pass) from None


def credentials_in(headers: Mapping[str, str], named: Collection[str] = ()) -> set[str]:
    """What to mask if a server repeats it: such values whole, without a scheme such as `Bearer`, and each cookie."""
    found = set()
    for name, value in headers.items():
        if name.lower() in named or _CREDENTIAL.search(name):
            cookies = re.findall(r"=([^;]{8,})", value) if name.lower() == "cookie" else []
            found |= {value, value.rpartition(" ")[2], *cookies}
    return found
