"""Customers who ask twice, through all three ways in. Both tenants have the same customers and order numbers."""

import asyncio
import itertools
import random
from dataclasses import dataclass, field

from benchmarks.chaos import model
from benchmarks.chaos.runs import LOST_AFTER_SECONDS, persist
from surecall import SurecallError

TENANTS = ("acme", "globex")
WAYS = ("AgentRun", "AgentRun", "ToolSession", "AgentRun", "ToolRun", "AgentRun", "AgentRun")
_DIRECT_CALLS = 6  # each is a run of its own
_SESSION_CALLS_AT_ONCE = 3


@dataclass
class Visit:
    """One run, with all that its customer and its model said and were told."""

    id: str
    way: str
    tenant: str
    user: str
    roles: list
    orders: list
    plan: list
    told: dict = field(default_factory=dict)
    result: dict | None = None
    failure: str = ""

    @property
    def message(self):
        return f"{self.id}: please see to my orders {', '.join(self.orders)}."

    @property
    def caller(self):
        return {"user": self.user, "roles": self.roles, "tenant": self.tenant, "context": {"visit": self.id}}


class Customers:
    def __init__(self, client, name, seed, habits, orders_each):
        self.visits = {}
        self._client, self._name, self._seed = client, name, seed
        self._habits, self._orders_each = habits, orders_each
        self._numbers, self._ways = itertools.count(), itertools.cycle(WAYS)

    async def serve_next(self):
        """Every other customer asks the second time before the first has an answer."""
        number, side = divmod(next(self._numbers), len(TENANTS))
        orders = [f"ORD{100_000 + number * 100 + place}" for place in range(self._orders_each)]
        plan = model.plan(random.Random(f"{self._seed} {number}"), orders, self._habits)
        who = (TENANTS[side], f"customer-{number}", ["manager"] if number % 4 == 3 else [], orders)
        asks = [(f"{self._name}-{TENANTS[side]}-{number}-{time}", next(self._ways), who, plan) for time in (1, 2)]
        if number % 2:
            for ask in asks:
                await self._ask(*ask)
        else:
            await asyncio.gather(*(self._ask(*ask) for ask in asks))

    async def _ask(self, id, way, who, plan):
        if way == "ToolRun":  # a service's own code invents nothing
            calls = [call for call in plan if call[1]["order"] in who[-1]][:_DIRECT_CALLS]
            visits = [Visit(f"{id}-{place}", way, *who, [call]) for place, call in enumerate(calls)]
        else:
            visits = [Visit(id, way, *who, plan[: model.CALLS_A_REPLY] if way == "ToolSession" else plan)]
        await asyncio.gather(*map(self._see_through, visits))

    async def _see_through(self, visit):
        self.visits[visit.id] = visit
        go = {"AgentRun": self._agent_run, "ToolSession": self._session, "ToolRun": self._tool_run}[visit.way]
        try:
            async with asyncio.timeout(LOST_AFTER_SECONDS):
                visit.result = (await go(visit)).model_dump(mode="json")
        except (TimeoutError, SurecallError) as error:
            visit.failure = repr(error)

    async def _agent_run(self, visit):
        run = await persist(self._client.start, visit.message, id=visit.id, **visit.caller)
        return await persist(run.wait)

    async def _tool_run(self, visit):
        ((tool, arguments),) = visit.plan
        run = await persist(self._client.call_tool, tool, arguments, id=visit.id, **visit.caller)
        result = await persist(run.wait)
        visit.told["only"] = model.told(tool, arguments, result.answer) | {"outcome": result.calls[0].outcome}
        return result

    async def _session(self, visit):
        async def call(id, tool, arguments):
            async with places:
                if random.Random(f"{visit.id} {id}").random() < 0.1:  # the loop dies in the middle, and sends it again
                    await persist(session.call, tool, arguments, id=id, wait=0.2)
                reply = await persist(session.call, tool, arguments, id=id)
            visit.told[id] = model.told(tool, arguments, reply.text)
            return visit.told[id]

        places = asyncio.Semaphore(_SESSION_CALLS_AT_ONCE)
        session, results = await persist(self._client.session, visit.id, **visit.caller), []
        await persist(session.say, visit.message, id="request")
        for step in itertools.count():
            if not (calls := model.next_calls(visit, step, results)):
                break
            results = await asyncio.gather(*(call(f"{step}-{place}", *each) for place, each in enumerate(calls)))
        try:
            await persist(session.close)
        except SurecallError as error:
            if "has ended" not in str(error):  # as it has if the first `close` arrived and its answer was lost
                raise
        return await persist(session.wait)
