"""The tools and settings that every contender gets."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

READY = "The worker is ready"
MODEL = "gpt-4o"
MOST_STEPS = 10_000
PAGE_BYTES = 2048
TOOL_TIMEOUT = timedelta(seconds=10)
MODEL_TIMEOUT = timedelta(seconds=60)
# Surecall's worker sets these, and its workflows skip the SDK's sandbox. So do the others', or they would be held back.
WORKER_OPTIONS: dict[str, Any] = {
    "max_concurrent_activities": 2000,
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=2),
}


def page(number: int, size: int = PAGE_BYTES) -> str:
    return random.Random(number).randbytes(size // 2).hex()


def leave_mark(path: str) -> None:
    with Path(path).open("a") as marks:
        marks.write("ran\n")


async def look_up(order_id: str) -> str:
    """Look up one order."""
    return f"{order_id} is paid"


async def ship(order_id: str) -> str:
    """Ship one order."""
    return f"{order_id} is sent"


async def read_page(number: int) -> str:
    """Read one page of the log."""
    return page(number)


async def pay(path: str) -> str:
    """Make a payment."""
    leave_mark(path)
    await asyncio.sleep(2)  # in which the worker is killed
    return "paid"


TOOLS: dict[str, Callable[..., Awaitable[str]]] = {each.__name__: each for each in (look_up, ship, read_page, pay)}
