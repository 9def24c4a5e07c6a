"""A tool that pays, and remembers whom."""

import asyncio
from collections import Counter
from typing import Annotated

from pydantic import Field

from surecall import Agent, Approval, ToolError, tool
from tests.support import unique

FINANCE = Approval(approvers=["finance"])


class Bank:
    def __init__(self, effect="write", **options):
        self.paid, self.taken_back, self.tries = [], [], Counter()
        self.faults = {}  # by customer: what to raise, or to return
        self.gate = asyncio.Event()
        self.gate.set()

        @tool(effect="dangerous" if isinstance(options.get("approval"), Approval) else effect, **options)
        async def credit(customer: str, amount: Annotated[int, Field(gt=0)]):
            """Credit a customer's account."""
            self.tries[customer] += 1
            await self.gate.wait()
            if isinstance(fault := self.faults.get(customer), Exception):
                raise fault
            self.paid.append((customer, amount))
            return fault or f"credited {customer}"

        self.credit = credit

    def close(self, *customers):
        self.faults |= dict.fromkeys(customers, ToolError("The account is closed."))

    def agent(self, **options):
        return Agent(name=unique(), tools=[self.credit], **options)

    @property
    def customers(self):
        return sorted(customer for customer, _ in self.paid)


def items(*amounts):
    return [{"customer": f"c{number}", "amount": amount} for number, amount in enumerate(amounts, 1)]


def over(most, approval=FINANCE):
    return lambda amount: approval if amount > most else None
