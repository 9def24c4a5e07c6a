"""The agent. Serve it with `surecall dev shop:agent`, with SURECALL_MODEL set."""

from typing import Annotated

from surecall import Agent, Approval, Grounded, Key, ToolContext, tool

OWNERS = {"ORD7": "li"}


def is_own(ctx: ToolContext, order_id: str) -> bool:
    return OWNERS.get(order_id) == ctx.user


@tool(effect="dangerous", approval=Approval(approvers=["finance"]), key=Key("order_id"), validate=is_own)
def refund(order_id: Annotated[str, Grounded()]) -> str:
    """Refund an order. Use when the user asks for their money back."""
    with open("payments.txt", "a") as payments:  # your payment service goes here
        print(order_id, file=payments)
    return f"Refunded {order_id}."


agent = Agent(name="shop", tools=[refund])
