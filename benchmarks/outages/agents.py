"""What the workers serve."""

import os

import httpx

from benchmarks.chaos.agent import NAME, receipt
from surecall import Agent, Deferred, tool
from surecall.tools import ask_user, sleep

DAY = 86400


def paying(url):
    """Its model is the one that `SURECALL_MODEL` names."""
    http = httpx.AsyncClient(base_url=url, trust_env=False, timeout=60)

    @tool(effect="write", timeout=60)
    async def pay(reference: str) -> str:
        """Pay, with no help from the service against paying twice."""
        return receipt(await http.post(reference, json={"pid": os.getpid()}))

    return Agent(name=NAME, tools=[pay], unknown_outcome_timeout=30)


def patient():
    @tool(effect="dangerous")
    async def refund(order_id: str) -> None:
        """Refund, once approved."""

    @tool(effect="write")
    async def transfer(reference: str) -> str | Deferred:
        """Transfer, and hear of it later."""
        return Deferred(reference, timeout=DAY)

    @tool(effect="read")
    async def look() -> None:
        """Wait for nothing."""

    return Agent(name="patient", tools=[refund, transfer, look, ask_user, sleep])
