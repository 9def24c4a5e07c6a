"""Surecall as it comes: ids are grounded, writes go through the ledger, and all is audited in the default store."""

from typing import Annotated

from temporalio.client import Client

from benchmarks.contenders import shared
from surecall import Agent, Grounded, Worker, tool


@tool(effect="read", timeout=shared.TOOL_TIMEOUT)
async def look_up(order_id: Annotated[str, Grounded()]) -> str:
    """Look up one order."""
    return await shared.look_up(order_id)


@tool(effect="write", timeout=shared.TOOL_TIMEOUT)
async def ship(order_id: Annotated[str, Grounded()]) -> str:
    """Ship one order."""
    return await shared.ship(order_id)


@tool(effect="dangerous", timeout=shared.TOOL_TIMEOUT)
async def refund(order_id: Annotated[str, Grounded()]) -> str:
    """Refund one order."""
    return f"{order_id} is refunded"


read_page = tool(effect="read", timeout=shared.TOOL_TIMEOUT)(shared.read_page)
pay = tool(effect="write", timeout=shared.TOOL_TIMEOUT)(shared.pay)


async def worker(address: str, queue: str) -> Worker:
    agent = Agent(
        name=queue,
        model=f"openai:{shared.MODEL}",
        tools=[look_up, ship, read_page, pay, refund],
        max_steps=shared.MOST_STEPS,
    )
    return Worker(await Client.connect(address), agent)
