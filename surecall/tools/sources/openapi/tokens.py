"""Access tokens from OAuth's client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import math
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus

import httpx2

from surecall._utils.retry_after import retry_after
from surecall.protocol.errors import DeclarationError, ToolError
from surecall.tools.sources.declaring import require_known
from surecall.tools.sources.headers import is_sendable
from surecall.tools.sources.openapi.document import Json
from surecall.tools.sources.variables import expand

_KEYS = ("client_id", "client_secret", "scopes", "token_url")
_SHARE_OF_LIFE = 0.9  # so that none runs out on its way


def require_oauth(oauth: Any) -> None:
    if not isinstance(oauth, Mapping) or not all(isinstance(oauth.get(key), str) for key in _KEYS[:2]):
        raise DeclarationError('give oauth={"client_id": "…", "client_secret": "${SECRET}"}')
    for key in oauth:
        require_known(key, _KEYS, "oauth")


class Tokens:
    def __init__(self, oauth: Mapping[str, Any], schemes: Json, base: httpx2.URL) -> None:
        self._url = base.join(expand(oauth["token_url"])) if oauth.get("token_url") else _token_url(schemes, base)
        self._client = quote_plus(expand(oauth["client_id"])), quote_plus(expand(oauth["client_secret"]))
        scopes = oauth.get("scopes") or ()
        self._form = {"grant_type": "client_credentials"}
        self._form |= {"scope": scopes if isinstance(scopes, str) else " ".join(scopes)} if scopes else {}
        self._token, self._good_until = "", 0.0
        self._lock = asyncio.Lock()

    async def get(self, http: httpx2.AsyncClient, within: float, refused: str = "") -> str:
        """A token other than `refused`. Whatever goes wrong here, the call has not been sent."""
        try:
            async with asyncio.timeout(within), self._lock:
                if self._token == refused or time.monotonic() >= self._good_until:
                    self._take(await http.post(self._url, data=self._form, auth=self._client, timeout=None))
                return self._token
        except (httpx2.HTTPError, TimeoutError) as error:
            raise ToolError(f"Nothing was sent, since no access token came ({type(error).__name__}).", True) from None

    def _take(self, response: httpx2.Response) -> None:
        try:
            reply = response.json()
            token, life = reply["access_token"], float(reply.get("expires_in") or math.inf)
        except (ValueError, LookupError, TypeError):
            token = None
        if not (response.is_success and token and is_sendable(token)):
            status = response.status_code
            message = (
                f"Nothing was sent, since the API gave no access token (HTTP {status}). An operator must check oauth."
            )
            raise ToolError(message, status == 429 or status >= 500, retry_after=retry_after(response.headers))
        self._token, self._good_until = token, time.monotonic() + _SHARE_OF_LIFE * life


def _token_url(schemes: Json, base: httpx2.URL) -> httpx2.URL:
    """A document alone cannot send the secret to another host, which may be a sandbox's."""
    for scheme in schemes.values():
        match scheme:
            case {"flows": {"clientCredentials": {"tokenUrl": str(written)}}}:
                url = base.join(written)
                if (url.scheme, url.netloc) == (base.scheme, base.netloc):
                    return url
                raise DeclarationError(
                    f'the document gets its tokens from {url}: if so, give that as oauth\'s "token_url"'
                )
    raise DeclarationError('the document has no flow for client credentials: give oauth a "token_url"')
