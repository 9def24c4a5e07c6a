"""An agent whose tools note that they were entered, which in an evaluation they never are."""

from datetime import date
from typing import Annotated, Literal

from pydantic import Field, SecretStr

from surecall import Agent, Grounded, tool

entered = []


@tool(effect="read")
def find_order(customer: str, day: date | None = None, with_parcels: bool = False) -> dict:
    """Find a customer's order."""
    entered.append("find_order")
    return {"order_id": "ORD7"}


@tool(effect="dangerous")
def refund(order_id: Annotated[str, Grounded()], amount: Annotated[float, Field(gt=0)]) -> str:
    """Pay money back."""
    entered.append("refund")
    return "refunded"


@tool(effect="read", trusted=False)
def weather(city: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> str:
    """Get a weather forecast."""
    entered.append("weather")
    return "sunny"


@tool(effect="write", roles=["admin"])
def set_password(name: str, password: SecretStr) -> str:
    """Set a password."""
    entered.append("set_password")
    return "set"


TOOLS = {each.name: each for each in (find_order, refund, weather, set_password)}
agent = Agent(name="shop", tools=list(TOOLS.values()), timezone="Asia/Shanghai", max_steps=8)
