"""query_orders, query_order and list_orders.

The last two ground ids, so they return no notes or other free text, and their labels are sanitized.
"""

import re
from datetime import date
from decimal import ROUND_HALF_UP
from typing import Annotated, Any, Literal

import sqlalchemy as sa

from surecall.guards.parameter_guards import Grounded
from surecall.protocol.context import ToolContext
from surecall.toolkit.section import requests
from surecall.toolkit.shop import (
    CENT,
    MAX_LISTED,
    Condition,
    OrderId,
    ShopDatabase,
    Table,
    is_called,
    listing,
    sanitized,
)
from surecall.tools.declaration import Tool, tool
from surecall.tools.schema.annotations import Meanings

METRICS = {"count": "how many orders (订单数)", "amount": "total money (总额)", "avg_amount": "average order (平均)"}


def _require_range(start_date: date | None, end_date: date | None) -> None:
    if start_date and end_date and start_date > end_date:
        raise ValueError(f"start_date {start_date} is after end_date {end_date}.")
    if not all(1900 <= day.year < 9999 for day in (start_date, end_date) if day):
        raise ValueError("Give dates in the years 1900 to 9998.")


def _parcel(carrier: Any, number: Any, status: Any) -> dict[str, Any]:
    number = number if re.fullmatch(r"[\w-]+", str(number)) else sanitized(number)
    return {"carrier": sanitized(carrier), "tracking_no": number, "status": sanitized(status)}


def _statuses(connection: sa.Connection, orders: Table, among: Condition) -> list[str]:
    if not orders.has("status"):
        return []
    return sorted(map(str, connection.scalars(sa.select(orders["status"]).where(among).distinct().limit(MAX_LISTED))))


def order_tools(shop: ShopDatabase) -> list[Tool[..., Any]]:
    def described(row: sa.Row[Any], ctx: ToolContext) -> dict[str, Any]:
        return {
            "order_id": row.id,
            "user_id": row.user_id,
            "amount": str(shop.money(row.parts)),
            "status": sanitized(row.status),
            "created_at": shop.local_time(row.created_at, ctx.timezone),
        }

    @tool(
        effect="read",
        validate=_require_range,
        roles=shop.staff_roles,
        trusted=False,  # a count of 7 must not ground user 7
        examples=requests(
            "How many orders did we get yesterday?",
            "What were the total sales and revenue last week?",
            "Average order value this month",
            "查一下这几天的订单总额",
            "昨天有多少订单？统计今天的订单数量，卖了几单",
            "上周的销售额、营业额、收入和平均客单价是多少",
        ),
    )
    def query_orders(
        ctx: ToolContext,
        start_date: Annotated[date, "First day, included."],
        end_date: Annotated[date, "Last day, included. For one day, the same as start_date."],
        metric: Annotated[Literal["count", "amount", "avg_amount"], Meanings(METRICS)],
    ) -> dict[str, Any]:
        """Get the number, total or average of the orders in a date range. Use for sales figures."""
        _require_range(start_date, end_date)
        with shop.transaction() as connection:
            orders = shop.table(connection, "orders")
            query = sa.select(
                sa.func.count(), sa.func.count(orders["amount"]), sa.func.sum(shop.parts(orders["amount"]))
            )
            days = shop.during(connection, orders, start_date, end_date, ctx.timezone)
            if counted := [status.lower() for status in shop.settings.counted_statuses]:
                days &= sa.func.lower(sa.cast(orders["status"], sa.String)).in_(counted)
            count, priced, parts = connection.execute(query.where(days)).one()
            statuses = _statuses(connection, orders, days) if count else counted
        result: dict[str, Any] = {"start_date": str(start_date), "end_date": str(end_date)}
        result |= {"statuses_counted": statuses} if statuses else {}
        if count == 0:
            return result | {"count": 0, "note": "There are no orders in this range."}
        if metric == "count":
            return result | {"count": count}
        total = shop.money(parts)
        value = total if metric == "amount" else (total / max(priced, 1)).quantize(CENT, ROUND_HALF_UP)
        return shop.with_currency(result | {metric: str(value)})

    @tool(
        effect="read",
        examples=requests(
            "What is the status of order ORD1?",
            "Where is my parcel? Has it shipped, and what is the tracking number?",
            "查一下订单ORD1的状态和详情",
            "ORD1是谁买的，付了多少钱",
            "这个订单发货了吗，快递物流到哪了",
        ),
    )
    def query_order(
        ctx: ToolContext,
        order_id: OrderId,
        with_logistics: Annotated[bool, "True to add the carrier and the tracking (物流)."] = False,
    ) -> dict[str, Any]:
        """Look up one order. Use when the user gives an order id and asks about it."""
        with shop.transaction() as connection:
            order = shop.order(connection, shop.table(connection, "orders"), order_id, ctx)
            result = shop.with_currency(described(order, ctx))
            if with_logistics:
                shipments = shop.table(connection, "shipments")
                query = sa.select(*(shipments[name] for name in ("carrier", "tracking_no", "status")))
                parcels = connection.execute(query.where(shipments["order_id"] == order_id))
                result["logistics"] = [_parcel(*parcel) for parcel in parcels] or "Nothing has been shipped."
        return result

    @tool(
        effect="read",
        validate=_require_range,
        max_items=10,
        examples=requests(
            "List this customer's orders",
            "Show the latest orders. What did she buy?",
            "列出这位客户的订单",
            "他最近买了什么，有哪些订单？看看订单列表和明细",
        ),
    )
    def list_orders(
        ctx: ToolContext,
        customer: Annotated[str | None, "A customer's name, address or user id.", Grounded()] = None,
        start_date: Annotated[date | None, "First day, included."] = None,
        end_date: Annotated[date | None, "Last day, included."] = None,
    ) -> dict[str, Any]:
        """List single orders with their ids, newest first. Use to see which orders there are, not for totals."""
        _require_range(start_date, end_date)
        with shop.transaction() as connection:
            orders = shop.table(connection, "orders")
            days = shop.during(connection, orders, start_date, end_date, ctx.timezone)
            query = shop.select_orders(orders).where(days, shop.visible(orders, ctx))
            if customer:
                users = shop.table(connection, "users")
                query = query.where(orders["user_id"].in_(sa.select(users["id"]).where(is_called(users, customer))))
            rows = connection.execute(query.order_by(orders["created_at"].desc(), orders["id"]).limit(MAX_LISTED + 1))
            return listing("orders", [described(row, ctx) for row in rows])

    return [query_orders, query_order, list_orders]
