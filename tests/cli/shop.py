"""The agent that the commands are tried on. Its writes go to the file `effects`, in the worker's folder."""

import asyncio
import os
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, SecretStr

from surecall import Agent, Approval, Deferred, Key, Limit, OutcomeUnknown, ToolContext, ToolError, Undo, tool
from surecall.tools import ask_user, sleep


def record(line):
    with Path("effects").open("a", encoding="utf-8") as file:
        print(line, file=file)


@tool(effect="read")
def look(text: str) -> str:
    """Give the text back."""
    return text


@tool(effect="dangerous")
def pay(account: str, amount: int = 1) -> str:
    """Pay an account."""
    record(f"pay {account} {amount}")
    return "paid"


@tool(effect="dangerous", approval=Approval(approvers=["finance"], quorum=2))
def refund(account: str, amount: int) -> str:
    """Refund an account."""
    record(f"refund {account} {amount}")
    return "refunded"


@tool(
    effect="write",
    key=Key("order"),
    preview=lambda order: {"status": "delivered"},
    limits=[Limit("credits", 100, sum="amount", per="ctx.user", within=86400, beyond=Approval(approvers=["finance"]))],
)
def credit(order: str, amount: Decimal) -> str:
    """Credit an order."""
    if order == "lost":
        raise OutcomeUnknown("The bank hung up.")
    record(f"credit {order} {amount}")
    return "credited"


class Payee(BaseModel):
    name: str
    card: SecretStr


@tool(effect="dangerous")
def payout(
    payees: list[Payee],
    cents: Annotated[int, AfterValidator(lambda whole: whole * 100)],
    fee: Decimal,
    at: datetime,
    serial: int,
    note: str = "none",
) -> str:
    """Pay several people."""
    cards = [f"{payee.name}:{payee.card.get_secret_value()}" for payee in payees]
    record(f"payout {note} {','.join(cards)} {cents} {fee} {at.isoformat()} {serial}")
    return "paid"


@tool(effect="read")
def whoami(ctx: ToolContext) -> dict:
    """Say whom the run is for."""
    return {"tenant": ctx.tenant, **ctx.context}


@tool(effect="write", undo=Undo(lambda room: record(f"release {room}")))
def book(room: str) -> str:
    """Book a room."""
    record(f"book {room}")
    return "booked"


@tool(effect="write")
def ship(parcel: str) -> str:
    """Ship a parcel."""
    if parcel == "broken":
        raise ToolError("The carrier refused it.")
    if parcel == "lost":
        raise OutcomeUnknown("The carrier hung up.")
    return "shipped"


@tool(effect="write")
async def hold() -> str:
    """Wait until the file `go` is there."""
    record("holding")
    while not Path("go").exists():
        await asyncio.sleep(0.05)
    record("held")
    return "held"


@tool(effect="write")
def wire(reference: str) -> dict | Deferred:
    """Send money, whose result comes later."""
    return Deferred(reference)


name = os.environ["SHOP_NAME"]
clerk = Agent(name=f"{name}-clerk", tools=[look, book, ask_user])
tools = [look, whoami, pay, refund, credit, payout, book, ship, hold, clerk.as_tool("Ask the clerk.", name="clerk")]
agent = Agent(name=name, tools=[*tools, wire, ask_user, sleep], max_tools=20, max_tool_calls=6)
