import asyncio
import contextlib
import sqlite3
from decimal import Decimal

import pytest
from pydantic import SecretStr

from surecall import Agent, Approval, Deferred, Key, Limit, ToolContext, ToolError, Undo, tool
from surecall.store import histories
from surecall.testing import ScriptedModel
from tests.memory import temporal  # noqa: F401
from tests.support import eventually, unique


class Bank:
    """An agent's tools, and what they have really paid."""

    def __init__(self):
        self.name, self.paid, self.keys, self.gate = unique("bank"), [], {}, asyncio.Event()

    def agent(self, *turns, more=()):
        def pay(ctx, what):
            self.paid.append(what)
            self.keys[what] = ctx.idempotency_key

        @tool(
            effect="write",
            key=Key("customer"),
            limits=[Limit("credits", 100, sum="amount")],
            undo=Undo(lambda customer: self.paid.append(f"undo {customer}")),
        )
        async def credit(ctx: ToolContext, customer: str, amount: Decimal, note: str | None = None) -> dict:
            """Credit a customer."""
            if note == "refuse":
                raise ToolError(f"No account of {customer}.")
            pay(ctx, customer)
            if note == "crash":
                raise KeyError("id")
            if note == "hang":
                await self.gate.wait()
            return {"id": f"cr_{customer}", "fee": 1}

        @tool(effect="dangerous", approval=Approval(approvers=["finance"]), key=Key("order"))
        def refund(ctx: ToolContext, order: str, amount: int, currency: str, card: SecretStr | None = None) -> str:
            """Refund an order."""
            pay(ctx, order)
            return f"Refunded {order}."

        @tool(effect="write", key=Key("reference"))
        def wire(ctx: ToolContext, reference: str) -> dict | Deferred:
            """Send money, whose result comes later."""
            pay(ctx, reference)
            return Deferred(reference)

        @tool(effect="write")
        def voucher(ctx: ToolContext, text: str) -> str:
            """Send a voucher."""
            pay(ctx, text[:20])
            return "sent"

        @tool(effect="read")
        def look(text: str, times: int = 1) -> str:
            """Give the text back."""
            return text * times

        return Agent(name=self.name, model=ScriptedModel(*turns), tools=[credit, refund, wire, voucher, look, *more])


@pytest.fixture
def bank(database_url, monkeypatch):
    monkeypatch.setenv("SURECALL_DATABASE_URL", database_url)
    return Bank()


async def called(client, tool, user="", tenant="", **arguments):
    """The outcome of a direct call, once its run has ended."""
    return (await (await client.call_tool(tool, arguments, user=user, tenant=tenant)).wait()).calls[0].outcome


async def listed(client, agent, ended, running=0):
    """Waits until Temporal's list, which lags, shows so many runs."""

    async def look():
        found = [each async for each in histories.executions(client, [agent], [*histories.RUNS, *histories.SEQUELS])]
        return sorted(bool(each.closed_at) for each in found) == [False] * running + [True] * ended

    await eventually(look)


@pytest.fixture
def backup(request, database_url, tmp_path):
    """Makes a backup as an operator would, and gives the function that restores it, under any open connection."""
    file, path = tmp_path / "backup", database_url.removeprefix("sqlite:///")

    def copy(source, target):
        with contextlib.closing(sqlite3.connect(source)) as old, contextlib.closing(sqlite3.connect(target)) as new:
            old.backup(new)

    async def make():
        if database_url.startswith("sqlite"):
            copy(path, file)
            return lambda: asyncio.to_thread(copy, file, path)
        run = request.getfixturevalue("postgres").client
        await asyncio.to_thread(run, "pg_dump", "-Fc", "-f", file, database_url)
        return lambda: asyncio.to_thread(run, "pg_restore", "--clean", "--single-transaction", "-d", database_url, file)

    return make
