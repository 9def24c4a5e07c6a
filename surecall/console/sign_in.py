"""Signing in and out, and choosing a language."""

from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Request, Response

from surecall.console.access import guest_with
from surecall.console.forms import posted_fields
from surecall.console.language import LANGUAGE_COOKIE
from surecall.console.rendering import here, own_path, redirect, render
from surecall.console.site import Site, ThisSite
from surecall.protocol.reasons import Language
from surecall.store import accounts

BAD_TOKEN = "This token is wrong, revoked or expired."
BAD_LINK = "This link no longer works: use the one that was printed last."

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
    if not (session := await site.all_tenants.write(accounts.open_session, posted.get("token", "").strip())):
        return render(request, "sign_in.html", 401, next=next, kept=kept, error=BAD_TOKEN)
    fields = parse_qsl(kept, keep_blank_values=True)
    onward = render(request, "send_again.html", next=next, fields=fields) if kept else redirect(next)
    return _signed_in(request, site, session, onward)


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
    over_tls = request.headers.get("origin", "").startswith("https:")  # the proxy that ends TLS hides the scheme
    response.set_cookie(site.cookie, session, max_age=accounts.SESSION_SECONDS, httponly=True, secure=over_tls)
    return response
