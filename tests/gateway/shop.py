"""The agent that the gateway serves. Its writes go to the file `effects`, in the folder that GATEWAY_FOLDER names."""

import os
from pathlib import Path
from typing import Annotated

from surecall import Agent, Approval, Grounded, ToolContext, tool


def effect(line):
    with (Path(os.environ["GATEWAY_FOLDER"]) / "effects").open("a") as file:
        print(line, file=file)
    return line


@tool(effect="read")
def whoami(ctx: ToolContext) -> dict[str, str]:
    """Say who is calling."""
    print("a tool's stray output")
    return {"user": ctx.user, "tenant": ctx.tenant}


@tool(effect="read")
def find_order(name: str) -> str:
    """Find a customer's order."""
    return "ORD7"


@tool(effect="write", idempotent=True, roles=["support"])
def tag(order_id: Annotated[str, Grounded()]) -> str:
    """Tag an order."""
    return effect(f"tagged {order_id}")


@tool(effect="dangerous", approval=Approval(approvers=["finance"]))
def refund(order_id: str, amount: int = 10) -> str:
    """Refund an order."""
    return effect(f"refunded {order_id} {amount}")


TOOLS = [whoami, find_order, tag, refund]
agent = Agent(name=os.environ.get("SHOP_NAME", "shop"), tools=TOOLS)
if "SHOP_NAME" in os.environ:
    print("a module's stray output")
