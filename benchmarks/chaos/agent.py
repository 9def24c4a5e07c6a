"""What the workers serve: four kinds of write, and a model that proposes what the request lists."""

import dataclasses
import json
import os

import httpx

from surecall import Agent, Approval, ToolContext, ToolError, tool
from surecall.models.types import AssistantMessage, Model, Reply, ToolCall
from surecall.store import ledger

NAME = "chaos"
KINDS = ("plain", "idempotent", "checked", "dangerous")
TIMEOUT = 3


class Replaying(Model):
    """The request lists replies, each a list of `[tool, reference, other arguments]`. Any worker can play the next."""

    name = "replaying"

    async def complete(self, request):
        replies = json.loads(request.messages[0].text)
        step = sum(isinstance(message, AssistantMessage) for message in request.messages)
        if step == len(replies):
            return Reply(AssistantMessage("All paid."))
        calls = (ToolCall("", kind, json.dumps(dict(*more, reference=id))) for kind, id, *more in replies[step])
        return Reply(AssistantMessage("", tuple(calls)))


def receipt(response):
    if response.status_code != 200:
        raise ToolError(f"the service said {response.status_code}", retryable=response.status_code == 503)
    return "paid"


def paying(url):
    options = {"base_url": url, "trust_env": False, "timeout": TIMEOUT + 2}
    blocking, http, body = httpx.Client(**options), httpx.AsyncClient(**options), {"pid": os.getpid()}

    async def is_paid(reference):
        return (await http.get(reference)).status_code == 200

    @tool(effect="write", timeout=TIMEOUT)
    def plain(reference: str) -> str:
        """Pay, with no help from the service."""
        return receipt(blocking.post(reference, json=body))

    @tool(effect="write", timeout=TIMEOUT, idempotent=True)
    async def idempotent(ctx: ToolContext, reference: str) -> str:
        """Pay under a key."""
        return receipt(await http.post(reference, json=body, headers={"Idempotency-Key": ctx.idempotency_key}))

    @tool(effect="write", timeout=TIMEOUT, check=is_paid, settles_after=TIMEOUT)
    def checked(ctx: ToolContext, reference: str) -> str:
        """Pay by a deadline, in a way that can be looked up."""
        return receipt(blocking.post(reference, json={**body, "deadline": ctx.deadline.timestamp()}))

    @tool(effect="dangerous", timeout=TIMEOUT, approval=Approval(approvers=["finance"]))
    async def dangerous(reference: str) -> str:
        """Pay, once finance agrees."""
        return receipt(await http.post(reference, json=body))

    return Agent(name=NAME, model=Replaying(), tools=[plain, idempotent, checked, dangerous])


def paying_without_ledger(url):
    """An attempt sees nothing of those before it, which is how a plain Temporal activity runs."""

    def claim(entry, connection, token, *_, **__):
        granted = {"token": token, "claimed_at": ledger.clock(connection), "attempts": 1}
        return dataclasses.replace(entry._lock(connection), **granted)

    ledger.related, ledger.Entry.claim = lambda *_: [], claim
    return paying(url)
