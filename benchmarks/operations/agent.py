"""What the workers serve: a refund with a key, and a payout within a limit."""

import json
import os

import httpx

from benchmarks.chaos.agent import NAME, TIMEOUT, receipt
from surecall import Agent, Key, Limit, tool
from surecall.models.types import AssistantMessage, Model, Reply, ToolCall

MOST = 1000


class Replaying(Model):
    """The request lists the calls of one reply, each as `[tool, reference, other arguments]`."""

    name = "replaying"

    async def complete(self, request):
        if len(request.messages) > 1:
            return Reply(AssistantMessage("All paid."))
        wanted = json.loads(request.messages[0].text)
        calls = (ToolCall("", tool, json.dumps({**more, "reference": reference})) for tool, reference, more in wanted)
        return Reply(AssistantMessage("", tuple(calls)))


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
