"""The tools, with their guards. Serve them with `surecall dev shop:agent --role finance`."""

from typing import Annotated

from surecall import Agent, Approval, Grounded, tool


@tool(effect="dangerous", approval=Approval(approvers=["finance"]))
def refund(order_id: Annotated[str, Grounded()]) -> str:
    """Refund an order. Use when the user asks for their money back."""
    with open("payments.txt", "a") as payments:  # your payment service goes here
        print(order_id, file=payments)
    return f"Refunded {order_id}."


agent = Agent(name="shop", tools=[refund])
