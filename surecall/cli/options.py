"""Reading the values that several commands take."""

import asyncio
import mimetypes
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from surecall._utils.text import fold
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_REQUEST_BYTES

# A bare "m" is left out: taking months for minutes would prune nearly everything.
_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}

AgentName = Annotated[str, typer.Argument(help="The name of an agent that a worker serves, or module:agent.")]
RunName = Annotated[str, typer.Argument(help="The run's id, as `surecall runs` lists it.")]
Operator = Annotated[str, typer.Option(help="Who does this, for the record. Your login name by default.")]


def age(option: str, text: str) -> timedelta:
    if found := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) *([a-z]+)", fold(text)):
        for short, unit in _UNITS.items():
            if found[2] in (short, unit, unit.removesuffix("s")):
                return timedelta(**{unit: float(found[1])})
    raise SurecallError(f"{option} {text!r} is not an age: give a number and s, min, h, d or w, such as 90d")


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
    return {"media_type": media_type, "data": data}
