"""Keys, limits, locks and previews, on the tools of an MCP server and of LangChain."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from langchain_core.tools import tool

from surecall import Agent, DeclarationError, Key, Limit, MCPServers, from_langchain
from tests.support import unique, waiting

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}, "amount": {"type": "number", "default": 10}}}


def from_mcp(**options):
    server = {
        "command": sys.executable,
        "args": [str(Path(__file__).with_name("unruly_server.py"))],
        "env": {"TOOLS": json.dumps([{"name": name, "inputSchema": SCHEMA} for name in ("refund", "look")])},
    }
    return MCPServers({"s": server}, options={"s/refund": {"name": "refund", **options}})


def from_chain(**options):
    @tool
    def refund(order_id: str, amount: float = 10) -> str:
        """Refund an order."""
        return "Paid."

    return from_langchain(refund, **options)


pytestmark = pytest.mark.parametrize("source", [from_mcp, from_chain])


async def outcome(client, **arguments):
    return (await (await client.call_tool("refund", arguments, user="li")).wait()).calls[0].outcome


async def test_a_key_and_a_limit_hold_across_runs_and_count_a_default(serve, source):
    limit = Limit("refunds", most=100, sum="amount", per="ctx.user")
    client = await serve(Agent(name=unique(), tools=[source(effect="write", key=Key("order_id"), limits=[limit])]))
    assert await outcome(client, order_id="ORD7", amount=95) == "ok"
    assert await outcome(client, order_id="#ord7", amount=1) == "duplicate"
    assert await outcome(client, order_id="ORD8") == "over_limit"
    assert await outcome(client, order_id="ORD8", amount=5) == "ok"


async def test_a_lock_keeps_writes_apart_and_a_changed_preview_is_asked_again(serve, source):
    inside, most, status = [], [], ["paid"]

    async def validate(order_id):
        if status == ["shipped"]:  # from here on, every check is a last one
            inside.append(order_id)
            await asyncio.sleep(0.2)
            most.append(len(inside))
            inside.pop()

    def preview(order_id, amount):
        return {"order": order_id, "status": status[0], "amount": int(amount)}

    client = await serve(Agent(name=unique(), tools=[source(lock="order_id", validate=validate, preview=preview)]))
    runs = [await client.call_tool("refund", {"order_id": each}, user="li") for each in ("ORD7", "ord7")]
    first = [await waiting(run) for run in runs]
    assert first[0].preview == {"order": "ORD7", "status": "paid", "amount": 10}
    status[0] = "shipped"

    async def see_through(run, pending):
        await run.decide(pending.call_id, "approve", by="li")
        while (again := await waiting(run)).preview == pending.preview:
            await asyncio.sleep(0.05)
        assert (again.previous_preview, again.preview["status"]) == (pending.preview, "shipped")
        await run.decide(again.call_id, "approve", by="li", digest=again.digest)
        return (await run.wait()).calls[0].outcome

    async with asyncio.timeout(90):
        assert await asyncio.gather(*map(see_through, runs, first)) == ["ok", "ok"]
    assert set(most) == {1}


async def test_a_key_that_names_no_parameter_is_refused(serve, source):
    with pytest.raises(DeclarationError, match="order"):
        await serve(Agent(name=unique(), tools=[source(key=Key("order"))]))
