"""What the workers serve: a shop whose tools each lean on other guards. `SURECALL_MODEL` names its model."""

import os
from typing import Annotated

import httpx

from benchmarks.chaos import oracle
from surecall import Agent, Approval, Deferred, Grounded, Key, Limit, ToolContext, ToolError, Undo, tool

NAME = "chaos"
TIMEOUT = 3
CALLBACK_SECONDS = 8
Order = Annotated[str, Grounded()]


def receipt(response):
    if response.status_code == 503:
        raise ToolError("The service is busy.", retryable=True)
    return response.raise_for_status().text


def reference(tenant, tool, order):
    return f"{tenant}/{tool}/{oracle.order_of({'order': order})}"


def who_approves(amount):
    quorum = 2 if amount > oracle.TWO_APPROVERS_ABOVE else 1
    return Approval(["finance"], quorum, expires=oracle.URGENT_SECONDS if amount > oracle.URGENT_ABOVE else None)


def shop(url):
    http = httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT + 2, limits=httpx.Limits())
    async_http = httpx.AsyncClient(base_url=url, trust_env=False, timeout=TIMEOUT + 2, limits=httpx.Limits())

    def request(ctx, tool, order, amount, **more):
        who = {"tenant": ctx.tenant, "user": ctx.user, "visit": ctx.context["visit"], "call": ctx.call_id}
        what = {"tool": tool, "order": oracle.order_of({"order": order}), "amount": amount, "pid": os.getpid()}
        return {"url": reference(ctx.tenant, tool, order), "json": who | what | more}

    async def find(ctx, tool, order):
        return (await async_http.get(reference(ctx.tenant, tool, order))).json()

    async def balance(ctx, order):
        return {"balance": oracle.BALANCE - oracle.total(await find(ctx, "withdraw", order))}

    async def is_covered(ctx, order, amount):
        return 0 < amount <= (await balance(ctx, order))["balance"]

    async def was_credited(ctx, order):
        return any(each["id"] == ctx.idempotency_key for each in await find(ctx, "credit", order))

    def taking_back(tool):
        async def take_back(ctx, order, amount):
            return receipt(await async_http.post(**request(ctx, f"{tool}.undo", order, amount)))

        return Undo(take_back)

    @tool(effect="write", timeout=TIMEOUT, undo=taking_back("gift"))
    def gift(ctx: ToolContext, order: Order, amount: int) -> str:
        """Pay, with no help from the service."""
        return receipt(http.post(**request(ctx, "gift", order, amount)))

    refunds = Limit("refunds", most=oracle.REFUNDS_A_CUSTOMER, sum="amount", per="ctx.user", within=86400)

    @tool(
        effect="write", timeout=TIMEOUT, idempotent=True, key=Key("order"), limits=[refunds], undo=taking_back("refund")
    )
    async def refund(ctx: ToolContext, order: Order, amount: int, note: str = "") -> str:
        """Pay once for an order, under an idempotency key."""
        headers = {"Idempotency-Key": ctx.idempotency_key}
        return receipt(await async_http.post(**request(ctx, "refund", order, amount), headers=headers))

    credits = Limit("credits", most=oracle.CREDITS_AN_ORDER, sum="amount", per="order")

    @tool(effect="write", timeout=TIMEOUT, check=was_credited, settles_after=TIMEOUT, limits=[credits])
    def credit(ctx: ToolContext, order: Order, amount: int) -> str:
        """Pay by a deadline, in a way that can be looked up."""
        more = {"id": ctx.idempotency_key, "deadline": ctx.deadline.timestamp()}
        return receipt(http.post(**request(ctx, "credit", order, amount, **more)))

    @tool(effect="write", timeout=TIMEOUT, lock="order", validate=is_covered)
    async def withdraw(ctx: ToolContext, order: Order, amount: int) -> str:
        """Pay from an order's balance, which the service does not check."""
        return receipt(await async_http.post(**request(ctx, "withdraw", order, amount)))

    @tool(effect="dangerous", timeout=TIMEOUT, approval=who_approves, key=Key("order"), lock="order", preview=balance)
    async def payout(ctx: ToolContext, order: Order, amount: int) -> str:
        """Pay, once finance has seen the balance and agrees."""
        return receipt(await async_http.post(**request(ctx, "payout", order, amount)))

    @tool(effect="write", timeout=TIMEOUT, key=Key("order"))
    async def transfer(ctx: ToolContext, order: Order, amount: int) -> str | Deferred:
        """Pay, and hear of the result by webhook."""
        response = await async_http.post(**request(ctx, "transfer", order, amount, calls_back=True))
        return Deferred(receipt(response), timeout=CALLBACK_SECONDS)

    @tool(effect="write", timeout=TIMEOUT, roles=["manager"])
    async def write_off(ctx: ToolContext, order: Order, amount: int) -> str:
        """Pay, for a manager."""
        return receipt(await async_http.post(**request(ctx, "write_off", order, amount)))

    tools = [gift, refund, credit, withdraw, payout, transfer, write_off]
    return Agent(name=NAME, tools=[*tools, Agent(name="clerk", tools=tools).as_tool("Sees to orders.", name="clerk")])
