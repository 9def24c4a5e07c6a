"""Reading the values that several commands take."""

import asyncio
import mimetypes
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from surecall._utils.durations import parse_duration
from surecall._utils.text import loads_exactly
from surecall.protocol.attachments import TEXTS, text_in
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_REQUEST_BYTES

AgentName = Annotated[str, typer.Argument(help="The name of an agent that a worker serves, or module:agent.")]
RunName = Annotated[str, typer.Argument(help="The run's id, as `surecall runs` lists it.")]
Operator = Annotated[str, typer.Option(help="Who does this, for the record. Your login name by default.")]
Context = Annotated[
    list[str] | None, typer.Option(help="For the tools' ctx.context: a JSON object, or NAME=TEXT. May be repeated.")
]
ReadOnly = Annotated[bool, typer.Option("--read-only", help="Allow no tool that writes.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check the writes, but run none and ask nobody.")]


def read_context(options: Sequence[str]) -> dict[str, Any]:
    context: dict[str, Any] = {}
    for option in options:
        name, equals, value = option.partition("=")
        if option.lstrip().startswith("{"):
            try:
                context |= loads_exactly(option)
            except (ValueError, TypeError, RecursionError) as error:
                raise SurecallError(f"--context is not a JSON object: {error}") from None
        elif equals and name.strip():
            context[name.strip()] = value
        else:
            raise SurecallError("""--context takes NAME=TEXT or a JSON object, such as '{"shop": "east"}'""")
    return context


def split_roles(roles: Sequence[str] | None) -> list[str]:
    return [role.strip() for role in re.split("[,，]", ",".join(roles or ())) if role.strip()]


def age(option: str, text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise SurecallError(f"{option} {text!r} is not an age: {error}") from None


async def agent_name(agent: str) -> str:
    if ":" not in agent:
        return agent.strip()
    from surecall.admin.loading import load_agent

    return (await asyncio.to_thread(load_agent, agent)).name


def attachment(place: str) -> dict[str, Any]:
    """A URL is passed on for the provider to fetch."""
    is_url = place.lower().startswith(("http://", "https://"))
    media_type, _ = mimetypes.guess_type(urlsplit(place).path if is_url else place)
    if media_type is None:
        raise SurecallError(f"--attach {place}: its name does not tell its type, as .png or .pdf would")
    if is_url:
        return {"media_type": media_type, "url": place}
    try:
        with Path(place).expanduser().open("rb") as file:
            data = file.read(MAX_REQUEST_BYTES + 1)  # the client refuses that much
    except OSError as error:
        raise SurecallError(f"--attach {place} cannot be read: {error.strerror}") from None
    if media_type.startswith(TEXTS) and len(data) <= MAX_REQUEST_BYTES and text_in(data) is None:
        raise SurecallError(f"--attach {place} is not UTF-8 text. Save it as UTF-8.")
    return {"media_type": media_type, "data": data}
