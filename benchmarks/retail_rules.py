"""The rules of the shop's written policy that code can check, as Surecall's guards.

A real shop would ask its database in `validate=`. A recording has none, so these rules look at what the run has read.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from surecall import Allow, Grounded, Key, ProposedCall, ToolContext
from surecall.protocol.context import EndedCall

Json = Mapping[str, Any]

STATUS_NEEDED = {
    "cancel_pending_order": "pending",
    "modify_pending_order_address": "pending",
    "modify_pending_order_items": "pending",
    "modify_pending_order_payment": "pending",
    "exchange_delivered_order_items": "delivered",
    "return_delivered_order_items": "delivered",
}
ONCE = ("cancel_pending_order", "modify_pending_order_items", "exchange_delivered_order_items")
FINDS_USER = ("find_user_id_by_email", "find_user_id_by_name_zip")
GUARDS_OF_WRITES = {
    "user_id": Grounded(*FINDS_USER),
    "order_id": Grounded("user", "get_user_details.orders"),
    "item_ids": Grounded("get_order_details.items.item_id"),
    "new_item_ids": Grounded("get_product_details.variants.*.item_id"),
    "payment_method_id": Grounded(
        "get_user_details.payment_methods.*.id", "get_order_details.payment_history.payment_method_id"
    ),
    "reason": Allow(["no longer needed", "ordered by mistake"]),
}


def options_of_write(tool: str, parameters: Sequence[str]) -> dict[str, Any]:
    return {
        "guards": {name: [GUARDS_OF_WRITES[name]] for name in parameters if name in GUARDS_OF_WRITES},
        "key": Key("order_id") if tool in ONCE else None,
        "lock": "order_id" if "order_id" in parameters else None,
    }


class Facts:
    """What the run has learnt. A write answers with the order or the profile as it then is."""

    def __init__(self, earlier: Sequence[EndedCall]) -> None:
        done = [(call.tool, call.result) for call in earlier if call.outcome == "ok"]
        records = [result for _, result in done if isinstance(result, dict)]
        self.user = next((result for tool, result in done if tool in FINDS_USER), None)
        self.orders = {record["order_id"]: record for record in records if "order_id" in record}
        self.variants = {record["product_id"]: record["variants"] for record in records if "variants" in record}
        self.methods = {id: method for record in records for id, method in record.get("payment_methods", {}).items()}


def require(condition: object, rule: str) -> None:
    if not condition:
        raise PermissionError(rule)


def shop_policy(ctx: ToolContext, call: ProposedCall) -> None:
    facts, arguments = Facts(call.earlier), call.arguments
    if arguments.keys() & {"user_id", "order_id"}:
        require(facts.user, "Find the user by email, or by name and zip code, first.")
        require(arguments.get("user_id", facts.user) == facts.user, "Help only one user in a conversation.")
    if call.tool not in STATUS_NEEDED:
        return
    require(arguments["order_id"] in facts.orders, "Check the order's status first.")
    order, status = facts.orders[arguments["order_id"]], STATUS_NEEDED[call.tool]
    require(order["user_id"] == facts.user, "Help only one user in a conversation.")
    require(order["status"] == status, f"The order must be {status}.")
    if "item_ids" in arguments:
        held = Counter(item["item_id"] for item in order["items"])
        require(Counter(arguments["item_ids"]) <= held, "Each item must be in the order.")
    if "payment_method_id" in arguments:
        _check_payment(call.tool, arguments, order, facts)


def _check_payment(tool: str, arguments: Json, order: Json, facts: Facts) -> None:
    method, original = arguments["payment_method_id"], order["payment_history"][0]
    is_gift_card, is_original = method.startswith("gift_card"), method == original["payment_method_id"]
    if tool == "return_delivered_order_items":
        require(is_original or is_gift_card, "A refund goes to the original payment method or to a gift card.")
        return
    if tool == "modify_pending_order_payment":
        require(not is_original, "The new payment method must differ from the original one.")
        due = original["amount"]
    else:
        due = _price_difference(arguments["item_ids"], arguments["new_item_ids"], order, facts)
    if is_gift_card:
        require(facts.methods.get(method, {}).get("balance", 0) >= round(due, 2), "The gift card must cover the cost.")


def _price_difference(old_ids: Sequence[str], new_ids: Sequence[str], order: Json, facts: Facts) -> float:
    require(len(old_ids) == len(new_ids), "Each item needs one new item.")
    items, difference = {item["item_id"]: item for item in order["items"]}, 0.0
    for old, new in zip(old_ids, new_ids, strict=True):
        require(new != old, "A new item must have another option.")
        variants = facts.variants.get(items[old]["product_id"], {})
        require(new in variants, "A new item must be of the same product.")
        require(variants[new]["available"], "A new item must be available.")
        difference += variants[new]["price"] - items[old]["price"]
    return difference
