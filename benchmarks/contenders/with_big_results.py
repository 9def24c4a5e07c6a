"""Surecall with tools whose results no model could read."""

from collections.abc import Iterator
from pathlib import Path

import psutil
from temporalio.client import Client

from benchmarks.contenders.shared import MODEL, leave_mark, page
from surecall import Agent, Worker, tool


@tool(effect="read")
def export_text(size: int, path: str) -> str:
    """Export the log."""
    leave_mark(path)
    return page(0, size)


@tool(effect="read")
def export_rows(size: int, path: str) -> list[dict[str, int | str]]:
    """Export the orders."""
    leave_mark(path)
    rows = order_rows(size)
    Path(f"{path}.memory").write_text(str(psutil.Process().memory_info().rss))  # before Surecall has seen them
    return rows


@tool(effect="read", timeout=300)
def yield_rows(size: int, path: str) -> Iterator[dict[str, int | str]]:
    """Export the orders."""
    leave_mark(path)
    yield from each_order(size)


def each_order(size: int) -> Iterator[dict[str, int | str]]:
    return ({"id": number, "region": "NESW"[number % 4], "cents": number % 997} for number in range(size))


def order_rows(size: int) -> list[dict[str, int | str]]:
    return list(each_order(size))


async def worker(address: str, queue: str) -> Worker:
    agent = Agent(name=queue, model=f"openai:{MODEL}", tools=[export_text, export_rows, yield_rows])
    return Worker(await Client.connect(address), agent)
