"""HTTP requests to URLs that hold a credential."""

import asyncio
import functools
import logging
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import httpx2

from surecall.protocol.errors import OutcomeUnknown, ToolError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
CONNECT_SECONDS = 5

_tls_context = functools.cache(httpx2.create_ssl_context)
_in_private_request = ContextVar("in_private_request", default=False)
# httpx2 logs each URL at INFO. Only the lines about this module's requests are dropped.
logging.getLogger("httpx2").addFilter(lambda _: not _in_private_request.get())


def require_url(url: str) -> str:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("give the whole URL, starting with https://")
    return url


async def exchange(
    service: str,
    url: str,
    query: Mapping[str, Any],
    *,
    timeout: float,
    post: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    method: str = "POST",
) -> tuple[int, dict[str, Any]]:
    """Sends a request, and returns the status and the reply's JSON object, which is empty if the reply was anything
    else.

    A POST counts as a write: once it may have been sent, any fault is an unknown outcome.
    """
    target = httpx2.URL(url).copy_merge_params(query)
    private = _in_private_request.set(True)
    try:
        async with (
            asyncio.timeout(timeout),
            httpx2.AsyncClient(
                verify=_tls_context(),
                trust_env=target.host not in LOOPBACK,  # a proxy cannot reach this machine's loopback
                timeout=httpx2.Timeout(None, connect=min(CONNECT_SECONDS, timeout / 2)),
            ) as client,
        ):
            if post is None:
                response = await client.get(target)
            else:
                headers = {"Content-Type": "application/json", **(headers or {})}
                response = await client.request(method, target, content=post, headers=headers)
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise ToolError(f"{service} cannot be reached ({type(error).__name__}).", retryable=True) from None
    except (httpx2.HTTPError, TimeoutError) as error:
        message = f"{service} gave no reply ({type(error).__name__})."
        raise (ToolError(message, retryable=True) if post is None else OutcomeUnknown(message)) from None
    finally:
        _in_private_request.reset(private)
    try:
        reply = response.json()
    except ValueError:
        reply = None
    return response.status_code, reply if isinstance(reply, dict) else {}


def quoted(said: object, *secrets: str | None) -> str:
    """Shortens a service's error message to one line, and removes any credentials that it echoes."""
    text = str(said)
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return " ".join(text.split())[:300]
