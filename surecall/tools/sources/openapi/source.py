"""An OpenAPI document as a source of tools."""

import asyncio
import contextlib
import dataclasses
import fnmatch
import functools
import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2

from surecall.models.types import ToolSchema
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError, SurecallError
from surecall.protocol.option_checks import require_names, seconds
from surecall.tools.declaration import AnyTool, Tool, ToolSource, make_policy, naming
from surecall.tools.schema.json_schema import Schema, UnusableSchema
from surecall.tools.schema.parameters import SchemaParameters
from surecall.tools.sources import declaring
from surecall.tools.sources.declaring import SourceOptions
from surecall.tools.sources.headers import Headers, checked, credentials_in, headers_for, require_headers
from surecall.tools.sources.openapi.document import read_document
from surecall.tools.sources.openapi.endpoints import (
    PLACEHOLDER,
    Listed,
    Operation,
    declares_header,
    list_operations,
    read_operation,
)
from surecall.tools.sources.openapi.requests import Request, build_request
from surecall.tools.sources.openapi.schemas import Schemas
from surecall.tools.sources.openapi.sending import Exchange, IsFailure, Unauthorized, new_client
from surecall.tools.sources.openapi.shortening import shortened
from surecall.tools.sources.openapi.tokens import Tokens, require_oauth
from surecall.tools.sources.variables import expand

ALL = "*"
_CONNECT_SECONDS = 10
_SHARE_FOR_WAITING = 0.8  # of a tool's timeout: giving up before it runs out can still say why
_MALFORMED = (AttributeError, LookupError, TypeError, RecursionError)  # what a part of the wrong shape raises

logger = logging.getLogger(__name__)


class OpenAPI(ToolSource):
    """The operations of an OpenAPI 3 document, each as the tool `name__operationId`.

    `GET` and `HEAD` are reads and all else is dangerous, and results ground nothing, until `options` say otherwise.
    Their keys are operation ids, or `"*"` for all. `include` keeps only the ids that match one of its patterns.
    """

    def __init__(
        self,
        name: str,
        document: str | os.PathLike[str] | Mapping[str, Any],
        *,
        base_url: str | None = None,
        headers: Headers | None = None,
        oauth: Mapping[str, Any] | None = None,
        idempotency_header: str | None = None,
        is_failure: IsFailure | None = None,
        options: Mapping[str, SourceOptions] | None = None,
        include: Sequence[str] = (ALL,),
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DeclarationError('give a name first, as in OpenAPI("billing", "billing.json")')
        self._name, self._base_url, self._options = name, base_url, options or {}
        self._headers, self._idempotency_header = headers or {}, idempotency_header
        self._oauth, self._is_failure = oauth, is_failure
        self._http: httpx2.AsyncClient | None = None
        self._tools: list[AnyTool] = []
        self._users = 0  # agents and workers may share one source
        self._lock = asyncio.Lock()
        try:
            self._read(document, include)
        except SurecallError as error:
            raise DeclarationError(f"OpenAPI {name}: {error}") from None

    def _read(self, document: str | os.PathLike[str] | Mapping[str, Any], include: Sequence[str]) -> None:
        if isinstance(document, str) and document.lower().startswith(("http://", "https://")):
            raise DeclarationError("save the document in a file, so that its tools change only when you deploy")
        require_headers(self._headers)
        if self._oauth is not None:
            require_oauth(self._oauth)
        require_names("include", include)
        if self._idempotency_header is not None:
            checked({self._idempotency_header: ""})
        self._document = read_document(document if isinstance(document, Mapping) else Path(document).expanduser())
        if (self._headers or self._oauth) and not self._base_url:  # a document's first server is often a sandbox
            servers = [each.get("url") for each in self._document.get("servers") or () if isinstance(each, dict)]
            named = f" The document names {', '.join(map(str, servers))}" if servers else ""
            raise DeclarationError(f"give base_url, to say where the credentials may go.{named}")
        if not (self._is_failure is None or callable(self._is_failure)):
            raise DeclarationError('is_failure: give a function of the reply, such as lambda body: body["code"] != 0')
        listed = list_operations(self._document, self._leave_out)
        if not listed:
            raise DeclarationError("the document has no operations: a path needs a method in lower case, such as get")
        self._keyed = self._taking_the_key(listed)
        matches = [[id for id in listed if id == each or fnmatch.fnmatchcase(id, each)] for each in include]
        for pattern, ids in zip(include, matches, strict=True):
            if not ids:
                declaring.require_known(pattern, listed, "include")
        self._listed = {id: listed[id] for ids in matches for id in ids}
        for key, stated in self._options.items():
            declaring.require_known(key, [ALL, *self._listed], "options")
            declaring.require_sound_options(key, stated, is_shared=key == ALL)

    def _taking_the_key(self, listed: Mapping[str, Listed]) -> Collection[str]:
        """PayPal declares the header on the operations that honour it. Stripe declares it nowhere, and all do."""
        if not (header := self._idempotency_header):
            return ()
        return {id for id, each in listed.items() if declares_header(self._document, each, header)} or listed.keys()

    async def open(self) -> Sequence[AnyTool]:
        async with self._lock:
            if not self._users:
                try:
                    self._tools = await asyncio.to_thread(self._declare_all)
                except SurecallError as error:
                    raise type(error)(f"OpenAPI {self._name}: {error}") from None
                self._http = new_client()
            self._users += 1
            return self._tools

    async def close(self) -> None:
        async with self._lock:
            self._users = max(0, self._users - 1)
            if not self._users and self._http:
                await self._http.aclose()

    def _leave_out(self, what: str, error: Exception) -> None:
        logger.warning("OpenAPI %s: %r is left out: %s", self._name, what, error)

    def _declare_all(self) -> list[AnyTool]:
        fixed = {} if callable(self._headers) else self._headers
        self._fixed_headers = checked({name: expand(value) for name, value in fixed.items()})
        self._base = _url(expand(str(self._base_url))) if self._base_url else None
        schemes = (self._document.get("components") or {}).get("securitySchemes") or {}
        self._tokens = Tokens(self._oauth, schemes, self._base) if self._oauth and self._base else None
        keys = (each for each in schemes.values() if isinstance(each, dict) and each.get("type") == "apiKey")
        self._api_keys = {(each.get("in"), str(each.get("name")).lower()) for each in keys}
        schemas, tools = Schemas(self._document), []
        for id, listed in self._listed.items():
            try:
                try:
                    operation = read_operation(self._document, schemas, listed, self._is_supplied)
                except _MALFORMED as error:
                    raise UnusableSchema(f"it is malformed ({error!r})") from None
                tools.append(self._declare(id, operation))
            except UnusableSchema as error:
                if id in self._options:
                    raise DeclarationError(f"options names {id!r}, which cannot be used: {error}") from None
                self._leave_out(id, error)
        declaring.require_shared_guards_apply(ALL, self._options.get(ALL, {}), tools)
        return tools

    def _is_supplied(self, place: str, name: str) -> bool:
        if (place, name.lower()) in self._api_keys:
            return True
        if place == "query":
            return self._base is not None and name in self._base.params
        given = {*self._fixed_headers, (self._idempotency_header or "").lower()}
        return callable(self._headers) or (name.lower() if place == "header" else "cookie") in given

    def _declare(self, id: str, operation: Operation) -> AnyTool:
        base, shared, own = self._base or _server(operation), self._options.get(ALL, {}), self._options.get(id, {})
        defaults: SourceOptions = {"description": operation.description}
        if operation.reads:
            defaults["effect"] = "read"
        elif id in self._keyed:
            defaults["idempotent"] = True
        options: Any = declaring.merged_options(self._name, id, defaults, shared, own)
        name, description, effect = (options.pop(key) for key in ("name", "description", "effect"))
        options.pop("guards", None)
        build = functools.partial(build_request, operation, supplied=list(base.params))

        async def call(ctx: ToolContext, arguments: dict[str, Any]) -> Any:
            return await self._send(declared, operation, base, build(arguments), ctx)

        with naming(name):
            parameters = _Parameters(operation.schema, declaring.merged_guards(shared, own, operation.schema))
            parameters.build = build
            declared: AnyTool = _Tool(call, name, description, parameters, make_policy(effect, options))
        return declared

    async def _send(
        self, tool: AnyTool, operation: Operation, base: httpx2.URL, built: Request, ctx: ToolContext
    ) -> Any:
        assert self._http is not None
        given = await headers_for(self._headers, ctx) if callable(self._headers) else self._fixed_headers
        secrets = {*credentials_in({**base.params, **given}, [name for _, name in self._api_keys]), base.password}
        secrets |= {quote(secret, safe="") for secret in secrets}  # as in a link to the next page
        accepted = ", ".join(dict.fromkeys(sorted(operation.answers_with, key=lambda kind: "json" not in kind)))
        headers = {"accept": accepted or "*/*", **built.headers, **given}
        if built.cookies:
            headers["cookie"] = "; ".join(built.cookies)
        if self._idempotency_header and tool.policy.effect != "read":
            headers[self._idempotency_header.lower()] = ctx.idempotency_key
        path = base.raw_path.decode().partition("?")[0].rstrip("/") + built.path
        query = "&".join(filter(None, [base.query.decode(), *built.query]))
        patience = _SHARE_FOR_WAITING * seconds("timeout", tool.policy.timeout)
        request = self._http.build_request(
            operation.method,
            base.copy_with(raw_path=(f"{path}?{query}" if query else path).encode()),
            headers=headers,
            content=built.content,
            files=built.parts or None,
            timeout=httpx2.Timeout(None, connect=min(_CONNECT_SECONDS, patience)),  # the call has its tool's deadline
        )
        exchange = Exchange(self._http, request, operation, secrets, self._is_failure)
        resends_for = patience if tool.policy.idempotent else 0
        if not self._tokens:
            return await exchange.result(resends_for)
        token = await self._tokens.get(self._http, patience)
        with contextlib.suppress(Unauthorized):  # the token may have been revoked
            return await exchange.with_token(token).result(resends_for)
        return await exchange.with_token(await self._tokens.get(self._http, patience, token)).result(resends_for)


class _Parameters(SchemaParameters):
    build: Callable[[dict[str, Any]], Request]

    @staticmethod
    def _readable(schema: Schema) -> dict[str, Any]:
        """Its references are plain already. Written out, those of a large API would take megabytes."""
        return dict(schema)

    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        values = super().validate(arguments, ctx)
        self.build(values)  # nobody is asked about a request that cannot be sent
        return values


class _Tool(Tool[..., Any]):
    @functools.cached_property
    def schema(self) -> ToolSchema:
        return dataclasses.replace(super().schema, parameters=shortened(self.parameters.schema))


def _server(operation: Operation) -> httpx2.URL:
    try:
        server = operation.servers[0]
        return _url(PLACEHOLDER.sub(lambda found: str(server["variables"][found[1]]["default"]), server["url"]))
    except (*_MALFORMED, DeclarationError):
        raise DeclarationError('the document names no server with a whole address: give base_url="https://…"') from None


def _url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise DeclarationError("base_url must start with http:// or https://, and name a host")
    return url
