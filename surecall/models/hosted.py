"""Reaches a provider over HTTP. Its own library only supplies the headers: sending through it is slow."""

import json
import os
import socket
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx2

from surecall._utils.text import float_or_text
from surecall.models.adapter import Adapter, encode
from surecall.models.facts import Facts, find_facts
from surecall.models.failures import ProviderError
from surecall.models.proxy import proxy_for
from surecall.models.settings import DEFAULTS, ModelSettings
from surecall.models.types import ModelError, ModelRequest, Reply
from surecall.protocol.errors import SurecallError

Json = dict[str, Any]
OnText = Callable[[str], Awaitable[None]]
Assemble = Callable[[AsyncIterator[Json], OnText], Awaitable[Json]]

CONNECT_SECONDS = 10
CONNECTIONS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
# Without probes, a router on the way may forget a connection while the model thinks.
KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
KEEP_ALIVE += [(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)] if hasattr(socket, "TCP_KEEPIDLE") else []


class CutStream(ValueError):
    def __init__(self, *, looks_whole: bool = False) -> None:
        super().__init__("the stream ended before the reply did")
        self.looks_whole = looks_whole


class Hosted(Adapter):
    default_url: str  # the provider's own API, which always needs a key
    # The provider's own names for its settings. `PREFIX_BASE_URL` and `PREFIX_API_KEY` are read as well.
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()

    def __init__(self, provider: str, model: str, settings: ModelSettings = DEFAULTS) -> None:
        super().__init__(f"{provider}:{model}", settings)
        self.provider, self.model = provider, model
        self._client: Any = None
        self._origin = provider  # the key in `extra` of what this provider needs back, and no other may see

    @cached_property
    def facts(self) -> Facts | None:
        return find_facts(self.provider, self.model, self._address()[1])

    @abstractmethod
    def _connect(self, url: str, key: str, **options: Any) -> Any:
        """Makes the library's client."""

    async def open(self) -> None:
        if self._client:
            return
        variable, url = self._address()
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        except ValueError:
            valid = False
        if not valid:
            raise SurecallError(f"{variable} is not a URL. It should look like http://localhost:8000/v1.")
        key = self._key(required=self._needs_key(url))
        self._origin = f"{self.provider}@{parts.hostname}"
        self._secrets = [key, parts.password or "", parts.query]
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)  # each request brings its own deadline
        transport = httpx2.AsyncHTTPTransport(proxy=proxy_for(url), limits=CONNECTIONS, socket_options=KEEP_ALIVE)
        self._http = httpx2.AsyncClient(transport=transport, timeout=timeout, follow_redirects=True)
        self._client = client = self._connect(url, key or "none", http_client=self._http)
        headers = {**client.auth_headers, **client.default_headers}
        self._http.headers.update({name: value for name, value in headers.items() if isinstance(value, str)})
        self._urls: dict[str, httpx2.URL] = {}  # by path, since parsing one is slow
        _ = self.facts  # the list of models takes a moment to load, which no request should wait for

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    def _address(self) -> tuple[str, str]:
        """The variable that sets the base URL, and that URL."""
        variable, url = _setting(*self.url_variables, f"{self.provider.upper()}_BASE_URL")
        return variable, url or self.default_url

    def _needs_key(self, url: str) -> bool:
        return urlsplit(url).hostname == urlsplit(self.default_url).hostname

    def _key(self, required: bool) -> str:
        variable, key = _setting(*self.key_variables, f"{self.provider.upper()}_API_KEY")
        if required and not key:
            raise SurecallError(f"{self.name} needs a key. Set {variable}, or use the model `local`, which needs none.")
        if not (key.isascii() and key.isprintable()):
            raise SurecallError(f"{variable} holds a character that no key has. Copy the key again.")
        return key

    def _explain(self, error: Exception, request: ModelRequest) -> ModelError:
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            explained = super()._explain(error, request)
            address = self._client.base_url.netloc.decode()
            return ModelError(f"{explained}. Check that {address} is up, and {self._address()[0]}.", "transient")
        return super()._explain(error, request)

    async def _post(
        self,
        path: str,
        body: Json,
        on_text: OnText | None,
        read: Callable[[Json], Reply],
        assemble: Assemble,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """`assemble` makes of a stream the body that would have come without streaming. `read` may raise anything."""
        if path not in self._urls:
            base: httpx2.URL = self._client.base_url
            self._urls[path] = base.copy_with(path=base.path.rstrip("/") + path)
        sent = httpx2.Request("POST", self._urls[path], headers=self._http.headers, content=encode(body))
        sent.headers.update(headers)
        response = await self._http.send(sent, stream=True)
        try:
            if not response.is_success:
                await response.aread()
                raise ProviderError(response.text, response.status_code, response.headers)
            if on_text and response.headers.get("content-type", "").startswith("text/event-stream"):
                return read(await assemble(_events(response), on_text))
            reply = read(parse_body(await response.aread(), response.headers))
        finally:
            await response.aclose()
        if on_text and reply.message.text:  # the server would not stream
            await on_text(reply.message.text)
        return reply


def _setting(*variables: str) -> tuple[str, str]:
    """The first of these variables that is set, with its value."""
    values = ((name, os.environ.get(name, "").strip()) for name in variables)
    return next((each for each in values if each[1]), (variables[0], ""))


async def _events(response: httpx2.Response) -> AsyncIterator[Json]:
    async for event in httpx2.EventSource(response, max_event_size=None):
        if event.data.strip() == "[DONE]":
            yield {"type": "done"}
        elif event.data.strip():
            yield parse_body(event.data, response.headers)


def parse_body(content: bytes | str, headers: Mapping[str, str]) -> Json:
    text = content if isinstance(content, str) else content.decode("utf-8-sig", errors="replace")
    try:
        body = json.loads(text, strict=False, parse_float=float_or_text)
    except ValueError:
        raise ValueError(f"the reply is not JSON, so the base URL may be wrong: {text}") from None
    if not isinstance(body, dict) or body.get("error") or body.get("object") == "error":
        raise ProviderError(text, headers=headers)
    return body
