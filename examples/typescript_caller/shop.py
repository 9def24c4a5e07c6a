"""The agent. Serve it with `surecall dev shop:agent`, with SURECALL_MODEL set."""

from typing import Annotated

from surecall import Agent, Approval, Grounded, Key, tool


@tool(effect="dangerous", approval=Approval(approvers=["finance"]), key=Key("order_id"))
def refund(order_id: Annotated[str, Grounded()]) -> str:
    """Refund an order. Use when the user asks for their money back."""
    with open("payments.txt", "a") as payments:  # your payment service goes here
        print(order_id, file=payments)
    return f"Refunded {order_id}."


agent = Agent(name="shop", tools=[refund])
