"""A shop with one tool for each way of declaring a write, and a model that proposes what the user's message lists."""

import asyncio
import contextlib
import contextvars
import json
import re
from datetime import timedelta

from pydantic import BaseModel

from surecall import Agent, Approval, Deferred, Key, Limit, SurecallError, ToolContext, Undo, tool
from surecall.models.types import AssistantMessage, Model, ModelError, Reply, ToolCall, UserMessage

WORLD = contextvars.ContextVar("world")
PLAN, TAKE_BACK = "Do this: ", "Never mind."
DAY = timedelta(days=1)


def bank():
    return WORLD.get().bank


async def by_amount(amount: int):
    return Approval(approvers=["finance"], quorum=2 if amount >= 90 else 1) if amount >= 50 else None


async def take_back(ctx: ToolContext, order: str, amount: int):
    return await bank().request(ctx, "refund.undo", {"order": order, "amount": amount})


_REFUND = {
    "effect": "dangerous",
    "key": Key("order"),
    "limits": [Limit("refunds", most=300, sum="amount", per="ctx.user", within=DAY)],
    "approval": by_amount,
    "undo": Undo(take_back, needs_approval=False),
    "timeout": 3,
}


@tool(**_REFUND)
async def refund(ctx: ToolContext, order: str, amount: int) -> str:
    """Refund an order."""
    return await bank().request(ctx, "refund", {"order": order, "amount": amount})


async def cancel_voucher(ctx: ToolContext, customer: str, amount: int):
    return await bank().request(ctx, "voucher.undo", {"customer": customer, "amount": amount})


@tool(effect="write", timeout=3, undo=Undo(cancel_voucher))
async def voucher(ctx: ToolContext, customer: str, amount: int) -> str:
    """Send a voucher."""
    return await bank().request(ctx, "voucher", {"customer": customer, "amount": amount})


async def is_covered(ctx: ToolContext, order: str, amount: int):
    if amount > bank().balance(ctx.tenant, order):
        raise ValueError("The balance is too low.")


@tool(effect="write", idempotent=True, lock="order", validate=is_covered, timeout=3)
async def charge(ctx: ToolContext, order: str, amount: int) -> str:
    """Charge an order's balance."""
    return await bank().request(ctx, "charge", {"order": order, "amount": amount}, honours_keys=True)


async def was_shipped(ctx: ToolContext):
    return bank().has_effect(ctx.idempotency_key)


_SHIP = {"effect": "write", "key": Key("order"), "check": was_shipped, "settles_after": 10, "timeout": 3}


@tool(**_SHIP)
async def ship(ctx: ToolContext, order: str) -> str:
    """Ship an order."""
    return await bank().request(ctx, "ship", {"order": order})


@tool(effect="write", key=Key("order"), timeout=3)
async def payout(ctx: ToolContext, order: str, amount: int) -> Deferred:
    """Pay a seller. The bank answers later."""
    world = WORLD.get()
    reference, dice = f"po_{ctx.idempotency_key}_{world.now()}", world.dice("webhook", order)

    used = world.bank.used_references[ctx.tenant]
    reusable = [each for each, since in used if since < world.now()]
    is_reused = bool(reusable) and dice.random() < 0.2
    reference = dice.choice(reusable) if is_reused else reference

    async def webhooks(happens):
        if is_reused:  # so only a person can settle it
            return
        truth, lie = ({"result": reference}, {"error": "Returned."})[:: 1 if happens else -1]
        for outcome in dice.choices([[truth], [truth, truth], [truth, lie], []], [6, 2, 1, 1])[0]:
            await asyncio.sleep(dice.choice([0, 0.1, 2, 10]))
            with contextlib.suppress(SurecallError):
                reply = await world.client.complete(reference, **outcome, tenant=ctx.tenant, wait=600)
                # For a minute, one that no call has taken would count as early for the next write.
                used.append((reference, world.now() + (61 if reply.state != "delivered" else 0)))

    await bank().request(ctx, "payout", {"order": order, "amount": amount}, later=webhooks)
    return Deferred(reference, timeout=dice.choice([8, 86400]), meanwhile=dice.choice(["", "On its way."]))


class Line(BaseModel):
    customer: str
    amount: int


@tool(
    effect="write",
    key=Key("incident", "lines.customer"),
    limits=[Limit("credits", most=100, sum="lines.amount", per="lines.customer")],
    timeout=3,
)
async def credit(ctx: ToolContext, incident: str, lines: list[Line]) -> str:
    """Credit the customers of an incident."""
    return await bank().request(ctx, "credit", {"incident": incident, "lines": [dict(each) for each in lines]})


class Planner(Model):
    name = "planner"

    async def complete(self, request):
        world = WORLD.get()
        await asyncio.sleep(world.network.random() * 0.3)
        if world.is_hostile and (mishap := world.network.random()) < 0.02:
            if mishap < 0.002:
                world.note("model hangs")
                await asyncio.Event().wait()
            raise ModelError("The model is down.", "permanent" if mishap < 0.01 else "unavailable")
        return Reply(_next_reply(request.messages))


def _next_reply(messages):
    said = ((at, each.text) for at, each in enumerate(messages) if isinstance(each, UserMessage))
    at, text = [each for each in said if each[1].startswith((PLAN, TAKE_BACK))][-1]
    if text == TAKE_BACK:
        waiting = dict.fromkeys(
            re.findall(r"(?:Its id is |still wait: |; )(c_\w+)", " ".join(each.text for each in messages[:at]))
        )
        plan = [[("withdraw_call", {"call_id": id}) for id in list(waiting)[-3:]]]
    else:
        plan = json.loads(text.removeprefix(PLAN))
    replies = [each for each in messages[at:] if isinstance(each, AssistantMessage)]
    step = plan[len(replies)] if len(replies) < len(plan) and all(each.calls for each in replies) else ()
    calls = [ToolCall(f"c{len(messages)}_{place}", name, json.dumps(given)) for place, (name, given) in enumerate(step)]
    return AssistantMessage("" if calls else "Done.", tuple(calls))


def _shop(tools):
    clerk = Agent(name="clerk", tools=tools, model=Planner()).as_tool("Does the paperwork.", name="clerk")
    return Agent(
        name="shop", tools=[*tools, voucher.as_batch(), clerk], model=Planner(), max_steps=200, max_tool_calls=1000
    )


async def by_amount_strictly(amount: int):
    return await by_amount(max(amount, 50))


def next_release():
    """Every refund needs finance, and `ship` has another name."""
    stricter = tool(**_REFUND | {"approval": by_amount_strictly})(refund._function)
    renamed = tool(**_SHIP, name="dispatch", was=["ship"])(ship._function)
    tools = [stricter, voucher, charge, renamed, payout, credit]
    return _shop(tools)


shop, new_shop = _shop([refund, voucher, charge, ship, payout, credit]), next_release()
