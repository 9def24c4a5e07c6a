"""What the workers serve: a refund with a key, and a payout within a limit."""

import os

import httpx

from benchmarks.chaos.agent import NAME, TIMEOUT, Replaying, receipt
from surecall import Agent, Key, Limit, tool

MOST = 1000


def shop(url):
    http = httpx.AsyncClient(base_url=url, trust_env=False, timeout=TIMEOUT + 2)

    @tool(effect="write", timeout=TIMEOUT, key=Key("reference"))
    async def refund(reference: str, note: str) -> str:
        """Refund an order."""
        return receipt(await http.post(reference, json={"pid": os.getpid()}))

    @tool(effect="write", timeout=TIMEOUT, limits=[Limit("payouts", most=MOST, sum="amount", within=86400)])
    async def pay_out(reference: str, amount: int) -> str:
        """Pay a merchant."""
        return receipt(await http.post(reference, json={"pid": os.getpid()}))

    return Agent(name=NAME, model=Replaying(), tools=[refund, pay_out])
