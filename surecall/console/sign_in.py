"""Signing in and out, and choosing a language."""

import re
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from surecall.console.access import guest_with
from surecall.console.rendering import LANGUAGE_COOKIE, Language, here, render
from surecall.console.site import Site, ThisSite
from surecall.store import accounts

BAD_TOKEN = "This token is wrong, revoked or expired."
BAD_LINK = "This link no longer works: use the one that was printed last."

Field = Annotated[str, Form()]

router = APIRouter()


def redirect_to_sign_in(request: Request) -> Response:
    """To the sign-in page, and from there back."""
    return RedirectResponse(f"/sign-in?{urlencode({'next': here(request)})}", 303)


@router.get("/sign-in")
async def sign_in_page(request: Request, site: ThisSite, key: str = "", next: str = "/") -> Response:
    if guest_with(site, key):
        return _signed_in(request, site, key, next)
    return render(request, "sign_in.html", 401 if key else 200, next=next, error=BAD_LINK if key else "")


@router.post("/sign-in")
async def sign_in(request: Request, site: ThisSite, token: Field = "", next: Field = "/") -> Response:
    if session := await site.all_tenants.write(accounts.open_session, token.strip()):
        return _signed_in(request, site, session, next)
    return render(request, "sign_in.html", 401, next=next, error=BAD_TOKEN)


@router.post("/sign-out")
async def sign_out(request: Request, site: ThisSite) -> Response:
    await site.all_tenants.write(accounts.close_session, request.cookies.get(site.cookie, ""))
    response = _redirect("/sign-in")
    response.delete_cookie(site.cookie)
    return response


@router.get("/language/{language}")
async def choose_language(language: Language, next: str = "/") -> Response:
    response = _redirect(next)
    response.set_cookie(LANGUAGE_COOKIE, language, max_age=365 * 86400, httponly=True)
    return response


def _signed_in(request: Request, site: Site, session: str, next: str) -> Response:
    response = _redirect(next)
    over_tls = request.headers.get("origin", "").startswith("https:")  # the proxy that ends TLS hides the scheme
    response.set_cookie(site.cookie, session, max_age=accounts.SESSION_SECONDS, httponly=True, secure=over_tls)
    return response


def _redirect(path: str) -> Response:
    """Only ever to one of the console's own pages."""
    return RedirectResponse(path if re.fullmatch(r"/(\w[!-~]*|\?[!-~]*)?", path) else "/", 303)
