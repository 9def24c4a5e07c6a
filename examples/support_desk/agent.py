"""The agent and its tools. Only the worker imports this."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

import httpx2
from pydantic import BaseModel, Field

from surecall import Agent, Approval, Deferred, Grounded, Key, Limit, ToolContext, Unit, tool

from .settings import AGENT, Settings

Context = ToolContext[httpx2.AsyncClient]


class Order(BaseModel):
    id: str
    item: str
    paid: Decimal


@asynccontextmanager
async def payment_service() -> AsyncIterator[httpx2.AsyncClient]:
    async with httpx2.AsyncClient(base_url=Settings().payments_url, trust_env=False) as http:
        yield http


@tool(effect="read")
async def list_orders(ctx: Context) -> list[Order]:
    """List the customer's orders. Use when they ask about one, or do not know its id."""
    # The shop and the customer come from the login. The model cannot ask for someone else's orders.
    response = await ctx.deps.get("/orders", params={"shop": ctx.tenant, "customer": ctx.user})
    return [Order(**order) for order in response.raise_for_status().json()]


async def find_order(ctx: Context, order_id: str) -> Order:
    for order in await list_orders(ctx):
        if order.id == order_id:
            return order
    raise ValueError("The customer has no order with this id.")


async def require_paid(ctx: Context, order_id: str, amount: Decimal) -> None:
    if amount > (await find_order(ctx, order_id)).paid:
        raise ValueError("That is more than the customer paid.")


async def describe(ctx: Context, order_id: str) -> dict[str, str]:
    return (await find_order(ctx, order_id)).model_dump(mode="json")


DAILY_REFUNDS = Limit(
    "refunds",
    most=500,
    sum="amount",
    per="ctx.user",
    within=timedelta(days=1),
    beyond=Approval(approvers=["finance"], expires=timedelta(days=2)),
)


@tool(
    effect="dangerous",
    validate=require_paid,
    preview=describe,
    key=Key("order_id"),
    limits=[DAILY_REFUNDS],
    idempotent=True,
)
async def refund(
    ctx: Context,
    order_id: Annotated[str, "The order's id.", Grounded("user", "list_orders.id")],
    amount: Annotated[Decimal, "How much to pay back.", Field(gt=0, decimal_places=2), Unit("USD")],
) -> str | Deferred:
    """Pay money back for an order. Use when the customer asks for a refund."""
    response = await ctx.deps.post(
        "/refunds",
        json={"shop": ctx.tenant, "order_id": order_id, "amount": str(amount)},
        headers={"Idempotency-Key": ctx.idempotency_key},
    )
    # The service has only accepted the refund. Its webhook will say whether the money arrived.
    return Deferred(response.raise_for_status().json()["id"], timeout=timedelta(days=3))


agent = Agent(
    name=AGENT,
    tools=[list_orders, refund],
    lifespan=payment_service,
    instructions=lambda ctx: f"You are the support desk of the shop {ctx.tenant}. Answer briefly.",
)
