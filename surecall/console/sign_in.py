"""Signing in and out, and choosing a language."""

from typing import Annotated
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from surecall.console.access import AGENTS_TOKEN, guest_with
from surecall.console.forms import posted_fields
from surecall.console.language import LANGUAGE_COOKIE
from surecall.console.rendering import here, own_path, redirect, render
from surecall.console.site import Site, ThisSite
from surecall.protocol.errors import SurecallError
from surecall.protocol.reasons import Language
from surecall.store import accounts

BAD_TOKEN = "This token is wrong, revoked or expired."
BAD_LINK = "This link no longer works: use the one that was printed last."
TOO_LATE = "This sign-in took too long, or was begun in another browser. Try again."

_CALLBACK = "/sign-in/callback"
_FLOW_SECONDS = 1800

router = APIRouter(include_in_schema=False)


async def ask_to_sign_in(request: Request) -> Response:
    """And from there back. What a form held is carried along, to be sent again."""
    if request.method != "POST":
        return redirect(f"/sign-in?{urlencode({'next': here(request)})}")
    kept = urlencode(await posted_fields(request))
    return render(request, "sign_in.html", 401, next=here(request), kept=kept)


@router.get("/sign-in")
async def sign_in_page(request: Request, site: ThisSite, key: str = "", next: str = "/") -> Response:
    if guest_with(site, key):
        return _signed_in(request, site, key, redirect(next))
    return render(request, "sign_in.html", 401 if key else 200, next=next, error=BAD_LINK if key else "")


@router.post("/sign-in")
async def sign_in(request: Request, site: ThisSite, language: Language | None = None) -> Response:
    """With `language`, it only shows the form again in that one."""
    posted = dict(await posted_fields(request))
    next, kept = own_path(posted.get("next", "/")), posted.get("kept", "")
    if language:
        return _in_language(render(request, "sign_in.html", next=next, kept=kept, language=language), language)
    token = posted.get("token", "").strip()
    if not (session := await site.all_tenants.write(accounts.open_session, token)):
        holder = await site.all_tenants.read(accounts.holder, token)
        error = AGENTS_TOKEN if holder and holder.purpose == "agent" else BAD_TOKEN
        return render(request, "sign_in.html", 401, next=next, kept=kept, error=error)
    fields = parse_qsl(kept, keep_blank_values=True)
    onward = render(request, "send_again.html", next=next, fields=fields) if kept else redirect(next)
    return _signed_in(request, site, session, onward)


@router.get("/sign-in/provider")
async def go_to_provider(request: Request, site: ThisSite, next: str = "/") -> Response:
    """Each attempt has a cookie of its own, so that two notices' links can be open at once."""
    next = own_path(next if len(next) < 1000 else "/")
    if site.provider is None:
        return redirect(f"/sign-in?{urlencode({'next': next})}")
    try:
        begun = await site.provider.begin(site.public_url + _CALLBACK)
    except SurecallError as error:
        return render(request, "sign_in.html", 503, next=next, error=str(error))
    response = RedirectResponse(begun.pop("url"), 303)
    name, is_tls = f"surecall_flow_{begun.pop('state')}", site.public_url.startswith("https:")
    flow = urlencode({**begun, "next": next})
    response.set_cookie(name, flow, max_age=_FLOW_SECONDS, path=_CALLBACK, httponly=True, secure=is_tls)
    return response


@router.get(_CALLBACK)
async def back_from_provider(
    request: Request, site: ThisSite, state: Annotated[str, Query(pattern=r"^[A-Za-z0-9]{0,64}$")] = ""
) -> Response:
    begun = dict(parse_qsl(request.cookies.get(name := f"surecall_flow_{state}", "")))
    next = begun.get("next", "/")
    try:
        if site.provider is None or not begun:
            raise SurecallError(TOO_LATE)
        session = await site.provider.finish(site.all_tenants, site.public_url + _CALLBACK, request.query_params, begun)
        response = _signed_in(request, site, session, redirect(next))
    except SurecallError as error:
        response = render(request, "sign_in.html", 401, next=next, error=str(error))
    response.delete_cookie(name, _CALLBACK)
    return response


@router.get("/sign-in/kept")
async def send_kept(request: Request) -> Response:
    """What a form held waits in the browser's tab during single sign-on, and the page's script fills it in."""
    return render(request, "send_again.html", next="/", fields=[], is_in_tab=True)


@router.post("/sign-out")
async def sign_out(request: Request, site: ThisSite) -> Response:
    await site.all_tenants.write(accounts.close_session, request.cookies.get(site.cookie, ""))
    response = redirect("/sign-in")
    response.delete_cookie(site.cookie)
    return response


@router.get("/language/{language}")
async def choose_language(language: Language, next: str = "/") -> Response:
    return _in_language(redirect(next), language)


def _in_language(response: Response, language: Language) -> Response:
    response.set_cookie(LANGUAGE_COOKIE, language, max_age=365 * 86400, httponly=True)
    return response


def _signed_in(request: Request, site: Site, session: str, response: Response) -> Response:
    origin = site.public_url if request.url.path == _CALLBACK else request.headers.get("origin", "")
    over_tls = origin.startswith("https:")  # the proxy that ends TLS hides the scheme
    response.set_cookie(site.cookie, session, max_age=accounts.SESSION_SECONDS, httponly=True, secure=over_tls)
    return response
