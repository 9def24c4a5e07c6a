from decimal import Decimal

import pytest
from pydantic import BaseModel

from surecall import Agent, DeclarationError, Key, Limit, Tool, tool


class Item(BaseModel):
    sku: str
    price: Decimal


def declare(effect="write", name="refund", **options):
    @tool(effect=effect, name=name, **options)
    def refund(order_id: str, amount: Decimal | None, items: list[Item], urgent: bool) -> str:
        """Refund."""

    return refund


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda: {"key": Key("order")}, "key names `order`, but the parameters are"),
        (lambda: {"key": Key("items.colour")}, "`items.colour`"),
        (lambda: {"key": Key("order_id.length")}, "`order_id.length`"),
        (lambda: {"key": Key()}, "names of parameters"),
        (lambda: {"key": Key(["order_id"])}, "names of parameters"),
        (lambda: {"key": "order_id"}, "give key=Key"),
        (lambda: {"key": Key("order_id", within=0)}, "within=0"),
        (lambda: {"key": Key("order_id", again=["finance"])}, "give Approval"),
        (lambda: {"key": Key("order_id"), "effect": "read"}, "key is for writes"),
        (lambda: {"lock": "order_id", "effect": "read"}, "lock is for writes"),
        (lambda: {"lock": "order"}, "lock names `order`"),
        (lambda: {"lock": ""}, "lock names ``"),
        (lambda: {"lock": ["order_id"]}, "one parameter"),
        (lambda: {"limits": Limit("a", most=1)}, "give a list"),
        (lambda: {"limits": [Limit("a", most=1, sum="order_id")]}, "not a number"),
        (lambda: {"limits": [Limit("a", most=1, sum="urgent")]}, "not a number"),
        (lambda: {"limits": [Limit("a", most=1, sum="items")]}, "not a number"),
        (lambda: {"limits": [Limit("a", most=1, per=["ctx.user", "user"])]}, "names `user`"),
        (lambda: {"limits": [Limit("a", most=-1)]}, "most=-1"),
        (lambda: {"limits": [Limit("a", most=float("nan"))]}, "most=nan"),
        (lambda: {"limits": [Limit("a", most="5")]}, "most='5'"),
        (lambda: {"limits": [Limit("", most=5)]}, "a name"),
        (lambda: {"limits": [Limit("a", most=lambda order: 1)]}, "asks for `order`"),
        (lambda: {"limits": [Limit("a", most=1), Limit("a", most=2)]}, "two of its limits"),
        (lambda: {"preview": lambda order: ""}, "asks for `order`"),
        (lambda: {"preview": "text"}, "give a function"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(options, cause):
    with pytest.raises(DeclarationError, match=cause):
        declare(**options())


def test_names_lead_through_models_and_lists_also_in_a_schema():
    limits = [Limit("a", most=1, sum="items.price", per="items.sku"), Limit("b", most=1, sum="amount")]
    declared = declare(key=Key("order_id", "items.sku"), limits=limits)
    imported = Tool.from_schema(
        print,
        name="refund",
        description="Refund.",
        parameters=declared.parameters.schema,
        effect="write",
        limits=limits,
    )
    assert imported.policy.limits == limits


def test_tools_that_share_a_limit_must_measure_the_same():
    daily, ever = declare(limits=[Limit("a", most=1, within=86400)]), declare(name="credit", limits=[Limit("a", 1)])
    with pytest.raises(DeclarationError, match="refund and credit share the limit a, but differ in `within`"):
        Agent(name="shop", tools=[daily, ever])
    with pytest.raises(DeclarationError, match="policy: give a function"):
        Agent(name="shop", policy=lambda call: None)
