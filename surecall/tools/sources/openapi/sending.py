"""Sending a request, and telling from the reply whether it took effect."""

import asyncio
import base64
import functools
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Self

import httpx2

from surecall._utils.in_progress import is_in_progress
from surecall._utils.private_urls import unlogged
from surecall._utils.retry_after import retry_after
from surecall._utils.text import clip, dumps, structured
from surecall.guards.secrets import scrub
from surecall.protocol.attachments import media_type_of
from surecall.protocol.deferred import Deferred
from surecall.protocol.errors import OutcomeUnknown, ToolError
from surecall.protocol.limits import HOOK_SECONDS, MAX_RESULT_BYTES
from surecall.tools.faults import may_have_happened
from surecall.tools.invoking import invoke
from surecall.tools.sources.openapi.endpoints import Operation, is_json
from surecall.tools.sources.results import NO_OUTPUT, as_data, left_out, reported_failure

_MOST_REDIRECTS = 5
_ERROR_CHARS = 1500
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4

IsFailure = Callable[[dict[str, Any]], bool | Awaitable[bool | None] | None]


class ServerError(Exception):
    """It carries its response, so the rules for any tool's HTTP errors say what follows."""

    def __init__(self, message: str, response: httpx2.Response) -> None:
        super().__init__(message)
        self.response = response


class _InProgress(ServerError):
    pass


class Unauthorized(ToolError):
    pass


def new_client() -> httpx2.AsyncClient:
    """It keeps no cookie, which would pass from one user's call to the next."""
    jar = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return httpx2.AsyncClient(cookies=jar, limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20))


@dataclass(frozen=True)
class Exchange:
    http: httpx2.AsyncClient
    request: httpx2.Request
    operation: Operation
    secrets: Collection[str]
    is_failure: IsFailure | None

    def with_token(self, token: str) -> Self:
        self.request.headers["authorization"] = f"Bearer {token}"
        return replace(self, secrets={*self.secrets, token})

    async def result(self, patience: float) -> Any:
        """While the API says that an earlier request with its key is still running, asks again for that long."""
        deadline, pause, is_resend = time.monotonic() + patience, _FIRST_PAUSE, False
        while True:
            try:
                return await self._judged(await self._send())
            except _InProgress as error:
                pause = max(pause, retry_after(error.response.headers) or 0)
                if time.monotonic() + pause > deadline:
                    raise
            except ToolError as error:
                if is_resend:
                    raise OutcomeUnknown(f"An earlier request was still in progress. Then: {error}") from None
                raise
            await asyncio.sleep(pause)
            pause, is_resend = min(2 * pause, _LONGEST_PAUSE), True

    async def _send(self) -> Any:
        request = self.request
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                with unlogged():
                    response = await self.http.send(request, stream=True)
                try:
                    if (following := _redirected(response, self.operation)) is None:
                        return _result(response, await _body_of(response), self.operation, self.secrets)
                finally:
                    await response.aclose()
                request = following
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise ToolError(f"The API could not be reached ({type(error).__name__}).", retryable=True) from None
        except httpx2.HTTPError as error:  # its own words may quote the URL
            raise OutcomeUnknown(f"The request broke off ({type(error).__name__}).") from ConnectionResetError()
        raise ToolError(f"The API redirected the request more than {_MOST_REDIRECTS} times.")

    async def _judged(self, result: Any) -> Any:
        """Some APIs report a failure with the status 200."""
        body = structured(result) if isinstance(result, str) else result  # text, if a float would lose a digit
        if not isinstance(body, dict):
            return result
        try:
            verdict = self.is_failure and await invoke(functools.partial(self.is_failure, body), HOOK_SECONDS)
        except Exception as error:
            raise OutcomeUnknown(f"The API answered, but is_failure raised {type(error).__name__}.") from None
        if not isinstance(verdict, bool | None):
            raise OutcomeUnknown("The API answered, but is_failure did not return True, False or None.")
        if verdict or (verdict is None and _reports_failure(body)):
            raise reported_failure(f"The API's reply reports a failure: {clip(dumps(body), _ERROR_CHARS)}")
        return result


def _reports_failure(body: dict[str, Any]) -> bool:
    """As Slack, DingTalk, WeChat and GraphQL do. Beside other data, an `error` may be about something else."""
    given = {key for key, value in body.items() if value}
    is_only_error = bool(given) and given <= {"error", "errors"}
    has_code = body.get("errcode") not in (None, 0, "0", "")
    return body.get("ok") is False or body.get("success") is False or has_code or is_only_error


def _redirected(response: httpx2.Response, operation: Operation) -> httpx2.Request | None:
    """Only within the origin. Any other redirect of a write than these two may come after its effect."""
    asked, following = response.request, response.next_request
    if following is None or not (operation.reads or response.status_code in (307, 308)):
        return None
    if (following.url.scheme, following.url.netloc) != (asked.url.scheme, asked.url.netloc):
        return None
    if "cookie" in asked.headers:  # the client drops it
        following.headers["cookie"] = asked.headers["cookie"]
    return following


async def _body_of(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > MAX_RESULT_BYTES:
            break  # the check of every tool's result then refuses it
    return bytes(body)


def _result(response: httpx2.Response, body: bytes, operation: Operation, secrets: Collection[str]) -> Any:
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    text = body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
    if not response.is_success:
        raise _failure(response, scrub(text[: 2 * _ERROR_CHARS], secrets))
    if len(body) > MAX_RESULT_BYTES:
        return body
    place = scrub(response.headers.get("location", ""), secrets)
    if response.status_code == 202 and place and response.request.method not in ("GET", "HEAD"):
        told = f"It is accepted, and not done yet. Its state is at {place}. {scrub(text, secrets)}"
        return Deferred(f"{clip(place, 200)}#{uuid.uuid4().hex[:8]}", timedelta(days=30), meanwhile=told.strip())
    if not text.strip():
        return {"status": response.status_code, "location": place} if place else NO_OUTPUT
    if _is_from_elsewhere(kind, text, operation):
        raise OutcomeUnknown(f"The API answered HTTP {response.status_code}, but not with what its document promises.")
    if is_json(kind) or kind.startswith("text/") or not ("\ufffd" in text or "\0" in text or kind.endswith("/pdf")):
        return scrub(as_data(scrub(text, secrets)), secrets)  # again, for one that JSON's escapes hid
    data = base64.b64encode(body).decode()
    known = media_type_of(data)
    return {"type": "file", "mime_type": known, "data": data} if known else {"type": "file", **left_out(kind, data)}


def _is_from_elsewhere(kind: str, text: str, operation: Operation) -> bool:
    """Such as a proxy's login page, or JSON that was cut."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        if is_json(kind):
            return True
    else:
        return False
    is_page = "html" in kind or text.lstrip()[:14].lower().startswith(("<!doctype html", "<html"))
    return is_page and not any("html" in each or each == "text/*" for each in operation.answers_with)


def _failure(response: httpx2.Response, text: str) -> Exception:
    status = response.status_code
    words = "It points elsewhere, which is not followed." if 300 <= status < 400 else clip(text.strip(), _ERROR_CHARS)
    message = f"The API answered HTTP {status}. {words}".strip()
    if is_in_progress(status, response.headers, text):
        return _InProgress(f"An earlier request is still in progress. {message}", response)
    if may_have_happened(status):
        return ServerError(message, response)
    if status == 401:
        return Unauthorized(message)
    wait = retry_after(response.headers) if status >= 400 else None
    return ToolError(message, retryable=status == 408, retry_after=(wait or 1) if status == 429 else wait)
