"""Rendering a page in the visitor's language."""

import functools
import re
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, get_args

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from surecall._utils.text import clip, dumps, encodable, fold, size
from surecall.console import access
from surecall.console.visible import as_json, visible
from surecall.guards.operations import plain_number
from surecall.store.readers import is_auditor
from surecall.store.tool_stats import HELD_BACK, MISTAKES

Language = Literal["en", "zh"]
LANGUAGE_COOKIE = "surecall_language"
CHINESE: dict[str, str] = tomllib.loads(Path(__file__).with_name("chinese.toml").read_text(encoding="utf-8"))


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    page = _environment(_language(request)).get_template(template)
    person = getattr(request.state, "person", None)
    return HTMLResponse(encodable(page.render(request=request, person=person, here=here(request), **values)), status)


def here(request: Request) -> str:
    """The page's own address, to come back to. It leaves out a sign-in key and a one-time notice."""
    url = request.url.remove_query_params(["key", "done"])
    return f"{url.path}?{url.query}" if url.query else url.path


def _language(request: Request) -> str:
    wanted = f"{request.cookies.get(LANGUAGE_COOKIE, '')},{request.headers.get('accept-language', '')}"
    return next((tag for tag in re.findall("[a-z]+", wanted.lower()) if tag in get_args(Language)), "en")


@functools.cache
def _environment(language: str) -> jinja2.Environment:
    def translate(english: str, /, **values: object) -> Markup | str:
        """Only a template's own sentences have `values`, so no one else's words become markup."""
        text = CHINESE.get(english, english) if language == "zh" else english
        return Markup(text).format(**{name: visible(value) for name, value in values.items()}) if values else text

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("surecall.console"),
        autoescape=True,
        undefined=jinja2.ChainableUndefined,  # a tampered audit record must still show
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(_=translate, language=language, MISTAKES=MISTAKES, HELD_BACK=HELD_BACK)
    environment.globals.update(is_auditor=is_auditor, may_decide=access.may_decide, may_object=access.may_object)
    environment.filters.update(visible=visible, json=as_json, compact=dumps, clip=clip, size=size, fold=fold)
    environment.filters.update(time=_time, duration=_duration, seconds_left=_seconds_left, amount=plain_number)
    return environment


def _time(seconds: float) -> Markup:
    """In UTC, until the page's script puts it in the visitor's zone."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}">{0:%Y-%m-%d %H:%M:%S} UTC</time>').format(moment)


def _duration(seconds: object) -> str:
    if not isinstance(seconds, int | float):
        return "–"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def _seconds_left(moment: datetime) -> int:
    return int((moment - datetime.now(UTC)).total_seconds())
