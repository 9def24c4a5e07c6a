"""refund_order."""

import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field, WithJsonSchema

from surecall.protocol.context import ToolContext
from surecall.toolkit.section import requests
from surecall.toolkit.shop import CENT, OrderId, ShopDatabase
from surecall.tools.declaration import Tool, tool
from surecall.tools.options import Approval, Key, Limit
from surecall.tools.schema.annotations import Unit

# A Decimal in Python, and a plain number in the schema that the model sees.
Money = Annotated[Decimal, Field(gt=0, lt=10**15), WithJsonSchema({"type": "number", "exclusiveMinimum": 0})]


def refund_tool(shop: ShopDatabase) -> Tool[..., Any]:
    settings = shop.settings

    def left_to_refund(connection: sa.Connection, ctx: ToolContext, order_id: str) -> Decimal:
        order = shop.order(connection, shop.table(connection, "orders"), order_id, ctx)
        refunds = shop.table(connection, "refunds")
        refunded = sa.select(sa.func.sum(shop.parts(refunds["amount"]))).where(refunds["order_id"] == order_id)
        return shop.money(order.parts) - shop.money(connection.scalar(refunded))

    def refundable(ctx: ToolContext, order_id: str, amount: Decimal) -> None:
        with shop.transaction() as connection:
            _require_within(amount, left_to_refund(connection, ctx, order_id))

    def describe(ctx: ToolContext, order_id: str) -> dict[str, Any]:
        with shop.transaction() as connection:
            order = shop.order(connection, shop.table(connection, "orders"), order_id, ctx)
            paid, left = shop.money(order.parts), left_to_refund(connection, ctx, order_id)
        return shop.with_currency({"customer": order.user_id, "paid": f"{paid:.2f}", "left_to_refund": f"{left:.2f}"})

    two_approvers = Approval(settings.refund_approvers, quorum=2)

    def approval(amount: Decimal) -> Approval | None:
        return two_approvers if amount > settings.large_refund else None

    @tool(
        effect="dangerous",
        idempotent=True,
        roles=shop.staff_roles,
        validate=refundable,
        approval=approval,
        key=Key("order_id", "amount", within=timedelta(days=1)),  # an order may be refunded in parts
        lock="order_id",
        preview=describe,
        # A large refund that is split into small ones still needs its approvers.
        limits=[Limit("order_refunds", settings.large_refund, sum="amount", per="order_id", beyond=two_approvers)],
        trusted=False,
        examples=requests(
            "Refund 20 on order ORD1",
            "Give the customer their money back",
            "给订单ORD1退款20元",
            "把钱退给客户，全额退还",
        ),
    )
    def refund_order(
        ctx: ToolContext,
        order_id: OrderId,
        amount: Annotated[Money, "How much to pay back.", Unit(settings.currency or "the order's currency")],
    ) -> dict[str, Any]:
        """Pay back all or part of an order. Use only when the user asks for a refund."""
        amount, key = Decimal(str(amount)), ctx.idempotency_key or uuid.uuid4().hex
        with shop.transaction(writes=True) as connection:
            orders, refunds = shop.table(connection, "orders"), shop.table(connection, "refunds")
            # An update that changes nothing locks the order on any database, so racing refunds take turns.
            connection.execute(orders.sql.update().where(orders["id"] == order_id).values({orders["id"]: orders["id"]}))
            left = left_to_refund(connection, ctx, order_id)
            if connection.scalar(sa.select(refunds["id"]).where(refunds["id"] == key)) is None:
                _require_within(amount, left)
                row = {
                    refunds["id"]: key,
                    refunds["order_id"]: order_id,
                    refunds["amount"]: shop.stored_money(amount),
                    refunds["created_at"]: shop.stored_time(refunds["created_at"], datetime.now(UTC)),
                }
                connection.execute(refunds.sql.insert().values(row))
                left -= amount
        return shop.with_currency({"order_id": order_id, "refunded": f"{amount:.2f}", "left_to_refund": f"{left:.2f}"})

    return refund_order


def _require_within(amount: Decimal, left: Decimal) -> None:
    if amount > left:
        raise ValueError(f"Only {left} is left to refund on this order.")
    if amount <= 0 or amount != amount.quantize(CENT):
        raise ValueError("The amount must be above zero, with at most two decimals.")
