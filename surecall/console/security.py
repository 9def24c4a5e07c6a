"""What holds for every request: a known host, no forgery from another site, and strict headers on the answer."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from surecall.console.codec_endpoint import allowed_origins
from surecall.console.site import Site

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._site, self._public_url = app, site, site.settings.console_url
        own = (_host_name(urlsplit(url).netloc) for url in (site.url, self._public_url) if url)
        self._hosts = {"localhost", "127.0.0.1", "[::1]", *own}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": caching})
            await send(message)

        headers, answer = Headers(scope=scope), self._app
        if _host_name(headers.get("host", "")) not in self._hosts:
            answer = JSONResponse({"detail": "Unknown host. Set SURECALL_CONSOLE_URL to the console's address."}, 400)
        elif scope["method"] not in ("GET", "HEAD") and not (
            self._is_same_origin(headers) or headers.get("origin") in allowed_origins(self._site, scope["path"])
        ):
            answer = JSONResponse({"detail": "This request did not come from the console's own pages."}, 403)
        await answer(scope, receive, send_with_headers)

    def _is_same_origin(self, headers: Headers) -> bool:
        """Browsers name a POST's origin. Programs do not, but send what no other site's form can."""
        if headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return False
        if origin := headers.get("origin"):
            return origin in (self._public_url, f"http://{headers['host']}", f"https://{headers['host']}")
        is_json = headers.get("content-type", "").startswith("application/json")
        return is_json or headers.get("authorization", "").lower().startswith("bearer ")


def _host_name(host: str) -> str:
    return re.sub(r":\d+$", "", host).lower()
