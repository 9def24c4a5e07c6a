"""Rendering a page in the visitor's language."""

import functools
import re
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2.runtime import Context
from markupsafe import Markup

from surecall._utils.text import clip, digest, dumps, encodable, fold, size
from surecall.console import access, uploads
from surecall.console.language import CHINESE, language_of
from surecall.console.markdown import markdown
from surecall.console.visible import as_json, visible
from surecall.guards.amounts import plain_number
from surecall.protocol.reasons import Reason
from surecall.protocol.runs import SESSION_TITLE
from surecall.store.audit import LATEST_TIME
from surecall.store.call_records import cause_for_people, cause_in
from surecall.store.readers import is_auditor
from surecall.tools.arguments import means_the_same

_DONE_COOKIE = "surecall_done"


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    """A notice that `done` left is shown once, and only on the page that it was left for."""
    is_opened = "x-refresh" not in request.headers
    notice, _, path = request.cookies.get(_DONE_COOKIE, "").partition(".") if is_opened else ("", "", "")
    common = {
        "request": request,
        "person": getattr(request.state, "person", None),
        "here": here(request),
        "done": notice if path == _place(quote(request.scope["path"])) else "",
        "once": secrets.token_hex(8),  # a form that is sent twice with it counts once
        "has_failed": status != 200,
    }
    common["open_agents"] = request.app.state.site.settings.console_agents
    page = _environment(values.pop("language", None) or language_of(request)).get_template(template)
    response = HTMLResponse(encodable(page.render(common | values)), status)
    if notice:
        response.delete_cookie(_DONE_COOKIE)
    return response


def own_path(path: str) -> str:
    """Only ever one of the console's own pages."""
    return path if re.fullmatch(r"/(\w[!-~]*|\?[!-~]*)?", path) else "/"


def redirect(path: str, done: str = "") -> Response:
    """`done` names what has just been done, for the notice on that page."""
    response = RedirectResponse(own_path(path), 303)
    if done:
        response.set_cookie(_DONE_COOKIE, f"{done}.{_place(own_path(path))}", max_age=60, httponly=True)
    return response


def _place(address: str) -> str:
    return digest(unquote(urlsplit(address).path))[:16]


def here(request: Request) -> str:
    """The page's own address, to come back to. It leaves out a sign-in key."""
    query = urlencode(
        [(name, value) for name, value in request.query_params.multi_items() if name not in ("key", "once")]
    )
    path = quote(request.scope["path"])
    return f"{path}?{query}" if query else path


@jinja2.pass_context
def _address(context: Context, path: str = "", /, **changes: object) -> str:
    """This page's address with other parameters, or else `path` with just these. Empty ones are left out."""
    request = context["request"]
    values = changes if path else {**request.query_params, **changes}
    query = urlencode({name: value for name, value in values.items() if value not in ("", None)})
    return (path or quote(request.scope["path"])) + (f"?{query}" if query else "")


@functools.cache
def _environment(language: str) -> jinja2.Environment:
    def translate(english: str | Reason, /, **values: object) -> Markup | str:
        """Only a template's own sentences have `values`, so no one else's words become markup."""
        if isinstance(english, Reason):
            return english.text("zh" if language == "zh" else "en")
        text = CHINESE.get(str(english), english) if language == "zh" else english
        return Markup(text).format(**{name: visible(value) for name, value in values.items()}) if values else text

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("surecall.console"),
        autoescape=True,
        undefined=jinja2.ChainableUndefined,  # a tampered audit record must still show
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(_=translate, language=language, address=_address)
    environment.globals.update(
        is_auditor=is_auditor, has_role=access.has_role, may_decide=access.may_decide, may_object=access.may_object
    )
    environment.filters.update(cause=cause_in, cause_for_people=cause_for_people, markdown=markdown)
    environment.tests["same_as"] = means_the_same
    environment.globals.update(SESSION_TITLE=SESSION_TITLE, uploads=uploads)
    environment.filters.update(
        visible=visible, json=_lenient(as_json), compact=_lenient(dumps), clip=clip, size=size, fold=fold
    )
    environment.filters.update(time=_time, duration=_duration, seconds_left=_seconds_left, amount=plain_number)
    environment.filters["grouped"] = lambda number: f"{Decimal(plain_number(Decimal(number))):,f}"
    return environment


def _lenient(write: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: "" if isinstance(value, jinja2.Undefined) else write(value)


def _time(seconds: object) -> Markup:
    """In UTC, until the page's script puts it in the visitor's zone. A record that was tampered with may have none."""
    if not isinstance(seconds, int | float) or not 0 < seconds < LATEST_TIME:
        return Markup("–")
    moment = datetime.fromtimestamp(seconds, UTC)
    return Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}">{0:%Y-%m-%d %H:%M:%S} UTC</time>').format(moment)


def _duration(seconds: object) -> str:
    if not isinstance(seconds, int | float) or not 0 <= seconds < LATEST_TIME:
        return "–"
    if seconds >= 60:
        minutes, rest = divmod(int(seconds), 60)
        return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def _seconds_left(moment: datetime) -> int:
    return int((moment - datetime.now(UTC)).total_seconds())
