"""Putting the demo's agent together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

from sqlalchemy import URL
from tzlocal import get_localzone_name

from surecall._utils.settings import Settings
from surecall.agent import Agent
from surecall.demo.receivers import HOST, Mailbox, Received, Robot
from surecall.demo.shop import DOMAIN, TABLES, create_shop
from surecall.models.types import Model
from surecall.protocol.errors import SurecallError
from surecall.toolkit.command import bubblewrap_runs
from surecall.toolkit.shop import ToolName
from surecall.tools.ops import Toolkit

MAX_TOOLS = 4  # one place goes to search_tools
MAX_STEPS = 12
MODEL_TIMEOUT = 1800  # on one slow, busy core, the local model reads its first prompt for many minutes
PROGRAMS = ("ls", "cat", "head", "tail", "wc", "grep")
INSTRUCTIONS = "You are the operations assistant of a shop. Answer briefly, in the user's language."


@dataclass(frozen=True)
class Demo:
    agent: Agent
    received: list[Received]  # grows as the loopback receivers get messages
    stays_local: bool  # every effect stays on this machine, and in the sample data
    folder: Path  # holds shop.db and files/
    user: str
    roles: tuple[str, ...]


@asynccontextmanager
async def demo_agent(
    *, name: str = "demo", model: str | Model | None = None, timezone: str | None = None
) -> AsyncIterator[Demo]:
    """Make the sample shop anew and start the receivers. What `SURECALL_OPS_*` configures is used in their place."""
    settings, own = Settings(), Toolkit()
    folder, zone = settings.home.expanduser().resolve() / "demo", timezone or get_localzone_name() or "UTC"
    try:
        await asyncio.to_thread(create_shop, folder, datetime.now(ZoneInfo(zone)).date())
    except OSError as error:
        raise SurecallError(
            f"Cannot write the sample shop to {folder} ({error.strerror}): set SURECALL_HOME."
        ) from None
    received: list[Received] = []
    samples = sample_settings(folder, zone)
    if own.shop:
        del samples["sql"]  # it would answer from other data than the shop's tools
    if not bubblewrap_runs():
        del samples["command"]
    async with AsyncExitStack() as stack:
        if not own.dingtalk:
            robot = Robot(received)
            samples["dingtalk"] = {"webhook": stack.enter_context(robot.listening()), "secret": robot.secret}
        if not own.mail:
            port = await stack.enter_async_context(Mailbox(received).listening())
            samples["mail"] = {"host": HOST, "port": port, "security": "none", "sender": f"assistant@{DOMAIN}"}
            samples["mail"] |= {"domains": [DOMAIN], "notify": [f"admin@{DOMAIN}"]}
        toolkit = Toolkit(**{section: values for section, values in samples.items() if not getattr(own, section)})
        agent = assistant(name, toolkit, zone, model or settings.model or "local")
        stays_local = not (own.shop or own.sql or own.dingtalk or own.mail or own.command)
        yield Demo(agent, received, stays_local, folder, user="demo", roles=toolkit.staff_roles)


def assistant(name: str, toolkit: Toolkit, zone: str, model: Any = None) -> Agent:
    return Agent(
        name=name,
        model=model,
        tools=toolkit.tools(),
        rate_limits=toolkit.rate_limits(),
        instructions=INSTRUCTIONS,
        timezone=zone,
        max_tools=MAX_TOOLS,
        max_steps=MAX_STEPS,
        model_timeout=MODEL_TIMEOUT,
    )


def sample_settings(folder: Path, zone: str) -> dict[str, Any]:
    url = str(URL.create("sqlite", database=str(folder / "shop.db")))
    about = ", ".join(f"{table}({', '.join(columns)})" for table, columns in TABLES.items())
    return {
        "shop": {"url": url, "tools": get_args(ToolName), "timezone": zone, "currency": "CNY"},
        "sql": {"url": url, "tables": list(TABLES), "about": about},
        "command": {"folder": folder / "files", "programs": PROGRAMS},
    }
