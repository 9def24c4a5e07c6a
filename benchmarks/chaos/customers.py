"""Customers who ask twice, through every way in. Both tenants have the same customers and order numbers."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.chaos import model
from benchmarks.chaos.interruptions import INTERRUPTIONS, interrupt
from benchmarks.chaos.runs import LOST_AFTER_SECONDS, persist
from surecall import RunFailed, SurecallError

TENANTS = ("acme", "globex")
WAYS = ("agent", "agent", "session", "child agent", "direct call", "turnless session", "agent")
_DIRECT_CALLS = 6  # each is a run of its own
_SESSION_CALLS_AT_ONCE = 3
_LATEST_INTERRUPTION_SECONDS = 20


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
    interruption: str = ""
    undone_at: float = 0  # when its undo was asked for
    undo: dict | None = None  # the result of that

    @property
    def message(self):
        return f"{self.id}: please see to my orders {', '.join(self.orders)}."

    @property
    def caller(self):
        return {"user": self.user, "roles": self.roles, "tenant": self.tenant, "context": {"visit": self.id}}


def visit_of(workflow_id):
    """Also for a child agent's run, and for an undo."""
    return workflow_id.removeprefix("undo-").partition("-c_")[0]


class Customers:
    def __init__(self, client, temporal, payments, name, seed, setting):
        self.visits, self.suffered = {}, Counter()
        self._client, self._temporal, self._payments = client, temporal, payments
        self._name, self._seed, self._setting = name, seed, setting
        self._numbers, self._ways = itertools.count(), itertools.cycle(setting.ways)

    async def serve_next(self):
        """Every other customer asks the second time before the first has an answer."""
        number, side = divmod(next(self._numbers), len(TENANTS))
        orders = [f"ORD{100_000 + number * 100 + place}" for place in range(self._setting.orders_each)]
        plan = model.plan(random.Random(f"{self._seed} {number}"), orders, self._setting.habits)
        who = (TENANTS[side], f"customer-{number}", ["manager"] if number % 4 == 3 else [], orders)
        asks = [(f"{self._name}-{TENANTS[side]}-{number}-{nth}", next(self._ways), who, plan) for nth in (1, 2)]
        if number % 2:
            for ask in asks:
                await self._ask(*ask)
        else:
            await asyncio.gather(*(self._ask(*ask) for ask in asks))

    async def _ask(self, id, way, who, plan):
        if way == "direct call":  # a service's own code invents nothing
            calls = [call for call in plan if call[1]["order"] in who[-1]][:_DIRECT_CALLS]
            visits = [Visit(f"{id}-{place}", way, *who, [call]) for place, call in enumerate(calls)]
        else:
            visits = [Visit(id, way, *who, plan[: model.CALLS_A_REPLY] if "session" in way else plan)]
        await asyncio.gather(*map(self._see_through, visits))

    async def _see_through(self, visit):
        self.visits[visit.id], dice, kinds = (
            visit,
            random.Random(f"{self._seed} {visit.id}"),
            self._setting.interruptions,
        )
        (visit.interruption,) = dice.choices(kinds, [INTERRUPTIONS[each] for each in kinds])
        is_session = "session" in visit.way
        go = self._session if is_session else self._direct_call if visit.way == "direct call" else self._agent_run
        # An undo reaches only a session's latest run, and one that was interrupted may have several.
        is_undone = dice.random() < self._setting.share_undone and not (is_session and visit.interruption)
        try:
            async with asyncio.timeout(LOST_AFTER_SECONDS):
                with contextlib.suppress(*[RunFailed] * (visit.interruption == "terminate")):
                    visit.result = (await go(visit)).model_dump(mode="json")
                if is_undone and self._payments.asked[visit.id]:
                    await self._undo(visit)
        except (TimeoutError, SurecallError) as error:
            visit.failure = repr(error)

    async def _interrupt(self, visit):
        """While the service has one of the run's requests, if it gets that many."""
        if visit.interruption:
            dice = random.Random(f"{self._seed} {visit.id} interruption")
            due = 1 + int(dice.random() * len(visit.plan) / 2)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LATEST_INTERRUPTION_SECONDS):
                    while self._payments.asked[visit.id] < due:
                        await asyncio.sleep(0.02)
            was_taken = await interrupt(self._temporal, visit.id, visit.interruption, dice)
            self.suffered[f"{visit.interruption}: {visit.way}"] += was_taken

    async def _undo(self, visit):
        visit.undone_at = time.time()
        undo = await persist(self._client.undo, visit.id, user=visit.user, roles=visit.roles, tenant=visit.tenant)
        visit.undo = (await persist(undo.wait)).model_dump(mode="json")
        self.suffered[f"undo: {visit.way}"] += 1

    async def _agent_run(self, visit):
        run = await persist(self._client.start, visit.message, id=visit.id, **visit.caller)
        await self._interrupt(visit)
        return await persist(run.wait)

    async def _direct_call(self, visit):
        ((tool, arguments),) = visit.plan
        run = await persist(self._client.call_tool, tool, arguments, id=visit.id, **visit.caller)
        await self._interrupt(visit)
        result = await persist(run.wait)
        visit.told["only"] = model.told(tool, arguments, result.answer) | {"outcome": result.calls[0].outcome}
        return result

    async def _session(self, visit):
        async def call(name, tool, arguments):
            id = "" if is_turnless else name
            async with places:
                if random.Random(f"{visit.id} {name}").random() < 0.1:  # the loop dies midway, and sends it again
                    visit.told[f"{name} at first"] = await ask(tool, arguments, id=id, wait=0.2)
                visit.told[name] = await ask(tool, arguments, id=id)
            return visit.told[name]

        async def ask(tool, arguments, **options):
            reply = await persist(session.call, tool, arguments, **options)
            return model.told(tool, arguments, reply.text) | {"outcome": reply.outcome}

        async def loop():
            results = []
            for step in itertools.count():
                if not (calls := model.next_calls(visit, step, results)):
                    return
                if not is_turnless:  # it counts once, unless the session has had to begin again
                    await persist(session.say, visit.message, id="request")
                results = await asyncio.gather(*(call(f"{step}-{place}", *each) for place, each in enumerate(calls)))

        places, is_turnless = asyncio.Semaphore(_SESSION_CALLS_AT_ONCE), visit.way == "turnless session"
        session = await persist(self._client.session, visit.id, turnless=is_turnless, **visit.caller)
        await asyncio.gather(loop(), self._interrupt(visit))
        try:
            await persist(session.close)
        except SurecallError as error:
            if "has ended" not in str(error):  # as it has if it was interrupted, or the first `close` arrived
                raise
        return await persist(session.wait)
