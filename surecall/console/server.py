"""Putting the console together, and serving it."""

import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from temporalio.client import Client

from surecall._utils.web_server import listen, serving_app, url_of
from surecall.admin.sweeping import Sweep, in_background
from surecall.codec.connection import with_codec
from surecall.console import (
    Console,
    api,
    batch_pages,
    chat_pages,
    codec_endpoint,
    controls,
    inbox_pages,
    ledger,
    messengers,
    result_pages,
    run_api,
    run_list,
    run_pages,
    sign_in,
)
from surecall.console.deciding import shown
from surecall.console.messengers.serving import serve
from surecall.console.rendering import render
from surecall.console.security import SecurityMiddleware
from surecall.console.settings import read_settings
from surecall.console.site import Guest, Site, provider_of
from surecall.store import accounts
from surecall.store.indexing import keep_indexed
from surecall.store.tenants import TenantStore
from surecall.web.errors import as_json, new_app

ROUTERS = (
    api.router,
    run_list.api,
    batch_pages.api,
    run_api.router,
    ledger.router,
    codec_endpoint.router,
    sign_in.router,
    inbox_pages.router,
    run_list.router,
    run_pages.router,
    batch_pages.router,
    result_pages.router,
    controls.router,
    chat_pages.router,
)
NO_DATABASE = "The console cannot use its database just now. Its log has the cause."

_log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def serving(
    temporal: Client,
    host: str,
    port: int,
    database_url: str | None,
    person: accounts.Person | None,
    agents: Sequence[str],
) -> AsyncIterator[Console]:
    settings, temporal = read_settings(), with_codec(temporal)
    settings.console_agents = list(dict.fromkeys([*agents, *settings.console_agents]))
    guest = Guest(person, accounts.new_secret()) if person else None
    provider, chats = provider_of(settings), {name: messengers.load(name) for name in messengers.configured()}
    if settings.console_roles_header and not settings.oidc_roles:
        _log.warning("The proxy's groups give no role until SURECALL_OIDC_ROLES maps them, as in finance=finance.")
    with listen("the console", host, port) as listener:
        url = url_of(host, listener)
        async with (
            TenantStore.open(None, database_url) as store,
            serving_app(create_app(site := Site(store, temporal, settings, url, guest, provider)), listener),
            in_background(serve(site, chats)),
            in_background(Sweep(temporal, store).run_forever()),
            in_background(keep_indexed(store)),
            in_background(provider.keep_roles_current(store)) if provider else contextlib.nullcontext(),
        ):
            landing = "next=/chat&" if agents else ""
            yield Console(url, f"{url}/sign-in?{landing}key={guest.key}" if guest else f"{url}/sign-in")


def create_app(site: Site) -> FastAPI:
    app = new_app("Surecall console", api.DESCRIPTION, _refusal)
    app.exception_handler(OperationalError)(_no_database)
    app.state.site = site
    app.add_middleware(codec_endpoint.CodecCors, site=site)
    app.add_middleware(SecurityMiddleware, site=site)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    # include_router would build each route anew, which holds the first request up by a third of a second.
    app.routes.extend(route for router in ROUTERS for route in router.routes)
    return app


async def _refusal(request: Request, error: HTTPException) -> Response:
    if request.url.path.startswith("/api/"):
        return await as_json(request, error)
    if error.status_code == 401:
        return await sign_in.ask_to_sign_in(request)
    return render(request, "refusal.html", error.status_code, message=shown(error))


async def _no_database(request: Request, error: OperationalError) -> Response:
    _log.warning("The console cannot use its database: %s", error.orig)
    return await _refusal(request, HTTPException(503, NO_DATABASE))
