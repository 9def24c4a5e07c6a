"""A refund tool with whatever guards a test gives it, and the books of what it paid."""

import asyncio
from decimal import Decimal

from surecall import Agent, OutcomeUnknown, ToolError, tool
from tests.support import unique


class Shop:
    def __init__(self, effect="write", **options):
        self.paid, self.entered, self.gate = [], [], asyncio.Event()

        @tool(effect=effect, **options)
        async def refund(order_id: str, amount: Decimal = Decimal(10), note: str = "") -> str:
            """Refund an order."""
            self.entered.append(order_id)
            if "slow" in note:
                await self.gate.wait()
            if "fails" in note:
                raise ToolError("The card is closed.")
            if "doubt" in note:
                raise OutcomeUnknown("The bank hung up.")
            self.paid.append((order_id, amount))
            return f"receipt-{len(self.paid)}"

        self.refund = refund

    def agent(self, *more, **options):
        return Agent(name=unique(), tools=[self.refund, *more], **options)


async def start(client, order="ORD7", *, user="li", tenant="", roles=(), dry_run=False, **arguments):
    who = {"user": user, "tenant": tenant, "roles": roles, "dry_run": dry_run}
    return await client.call_tool("refund", {"order_id": order, **arguments}, **who)


async def ended(run):
    """The one call of a run."""
    (call,) = (await run.wait()).calls
    return call


async def refund(client, order="ORD7", **more):
    return await ended(await start(client, order, **more))
