"""The agents whose runs are recorded for each release, and read back by every later one."""

import re
from typing import Annotated

from pydantic import SecretStr

from surecall import Agent, Approval, Deferred, Grounded, Key, Limit, OutcomeUnknown, ToolContext, ToolError, Undo, tool
from surecall.models import ModelError, ToolMessage, UserMessage
from surecall.testing import ScriptedModel, call
from surecall.tools import ask_user, sleep

EFFECTS = []


@tool(effect="read", max_items=2)
def list_orders() -> list[str]:
    """List the orders."""
    return ["ORD1", "ORD2", "订单\x003"]


@tool(
    effect="dangerous",
    approval=Approval(["finance"], 2, expires=86400),
    undo=Undo(lambda amount: EFFECTS.append(-amount), False),
)
def refund(order_id: Annotated[str, Grounded()], amount: int, pin: SecretStr | None = None) -> str:
    """Refund an order."""
    EFFECTS.append(amount)
    return "refunded"


@tool(effect="write")
def send() -> None:
    """Send, and lose the reply."""
    raise OutcomeUnknown("the line dropped")


@tool(effect="read", api="slow", retries=1)
def ping(n: int) -> None:
    """Find the service busy."""
    raise ToolError("busy", retry_after=3.5)


@tool(effect="dangerous", approval=Approval(expires=0.2))
def hurry() -> None:
    """Wait very briefly for approval."""


@tool(
    effect="dangerous",
    approval=Approval(["finance"], remind=0.5, escalate_after=1, escalate_to=["manager"]),
    key=Key("order_id"),
    lock="order_id",
    preview=lambda order_id: {"order": order_id, "paid": 100},
    limits=[Limit("payouts", most=100, sum="amount", per="ctx.user")],
)
def pay_out(order_id: str, amount: int) -> str:
    """Pay an order's money out."""
    EFFECTS.append(amount)
    return "paid"


@tool(effect="write")
def transfer(reference: str) -> str | Deferred:
    """Start a transfer, whose result comes by webhook."""
    return Deferred(reference, timeout=86400)


REFUND = [[call("list_orders"), call("nope")], call("refund", order_id="ORD1", amount=5, pin="0000")]
SCRIPTS = {
    "refund": REFUND,
    "send": [call("send")],
    "throttle": [[call("ping", n=1), call("hurry")]],
    "delegate": [call("clerk", request="refund")],
    "chat": [],
    "pay out": [call("pay_out", order_id="ORD7", amount=60)],
    "transfer": [call("transfer", reference="tr_1")],
    "ask": [call("sleep", seconds=1), call("ask_user", question="Which order?"), call("sleep", seconds=3600)],
    "step by step": [call("list_orders")] * 4,
    "outage": [ModelError("overloaded", "transient", retry_after=601)],
}


class Player(ScriptedModel):
    """Plays the script that the user's last message names."""

    async def complete(self, request):
        self.requests.append(request)
        start = max(place for place, each in enumerate(request.messages) if isinstance(each, UserMessage))
        step = sum(not isinstance(each, ToolMessage) for each in request.messages[start + 1 :])
        return await ScriptedModel([*SCRIPTS[request.messages[start].text], "完成"][step]).complete(request)


def shop():
    clerk = Agent(name="recorded-clerk", model=Player(), tools=[list_orders, refund])
    tools = [list_orders, refund, send, ping, hurry, clerk.as_tool("Does the paperwork.", name="clerk")]
    return Agent(name="recorded", model=Player(), tools=tools, max_tools=4, max_time=86400, notify=[lambda _: None])


def bank():
    """Has what came with release 0.2."""
    tools = [list_orders, pay_out, transfer, ask_user, sleep]
    hooks = {"notify": [lambda _: None], "on_end": [lambda _: None]}
    return Agent(name="recorded-bank", model=Player(), tools=tools, max_steps=4, **hooks)


@tool(effect="dangerous", approval=Approval(["finance"]))
def send_money(ctx: ToolContext) -> str | Deferred:
    """Send money, which takes days."""
    return Deferred(ctx.user, meanwhile="It is on its way.")


class Talker(ScriptedModel):
    async def complete(self, request):
        said, heard = request.messages[-1].text, " ".join(each.text for each in request.messages)
        turn = call("send_money") if said == "send money" else "完成"
        if said == "take back":
            turn = call("withdraw_call", call_id=re.findall(r"c_\w+", heard)[-1])
        return await ScriptedModel(turn).complete(request)


def desk():
    """Has what came with release 0.3."""
    return Agent(name="recorded-desk", model=Talker(), tools=[send_money, refund])
