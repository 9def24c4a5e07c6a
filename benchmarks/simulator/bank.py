"""The other service. It keeps its own books, and loses, delays and garbles its replies."""

import asyncio
from collections import defaultdict

from benchmarks.simulator.clock import PROCESS
from surecall import OutcomeUnknown, ToolError

KEY_SECONDS = 3600  # how long it remembers an idempotency key
BALANCE = 100  # of each order, for charges
BEHAVIOURS = {"ok": 80, "refuses": 4, "busy": 3, "request lost": 2, "reply lost": 3, "slow": 2, "bug": 2, "500": 2}
BEHAVIOURS["500 after"] = 1


class Bank:
    def __init__(self, world):
        self._world, self._dice = world, world.dice("bank")
        self._replies = {}  # by idempotency key: since when, and the behaviour or None while in progress
        self._effects, self._in_flight, self._charged = {}, {}, {}
        self.used_references = defaultdict(list)  # by tenant: those that have had a webhook

    def has_effect(self, key):
        return key in self._effects

    def is_in_flight(self, key):
        return self._in_flight.get(key, 0) > 0

    def balance(self, tenant, order):
        return BALANCE - self._charged.get((tenant, order), 0)

    async def request(self, ctx, tool, arguments, *, honours_keys=False, later=None):
        """`later` is called with whether the write will happen, if its result comes by webhook."""
        if (process := PROCESS.get()) and process.is_dead:
            raise asyncio.CancelledError
        key, world = ctx.idempotency_key, self._world
        who = {"tenant": ctx.tenant, "user": ctx.user, "run": ctx.run_id, "call": ctx.call_id, "key": key}
        request = {"tool": tool, "arguments": arguments, **who}
        world.note("request", **request)
        behaviour = self._dice.choices(list(BEHAVIOURS), list(BEHAVIOURS.values()))[0] if world.is_hostile else "ok"
        deadline = ctx.deadline and ctx.deadline.timestamp()
        self._in_flight[key] = self._in_flight.get(key, 0) + 1
        behaviour = await asyncio.shield(world.spawn(self._serve(request, behaviour, honours_keys, deadline, later)))
        if behaviour in ("refuses", "busy"):
            raise ToolError(f"The bank {behaviour}.", retryable=behaviour == "busy")
        if behaviour in ("request lost", "reply lost", "in progress"):
            raise ConnectionResetError
        if behaviour.startswith("500"):
            raise OutcomeUnknown("HTTP 500")
        return {}["receipt"] if behaviour == "bug" else "done"

    async def _serve(self, request, behaviour, honours_keys, deadline, later):
        key, now = request["key"], self._world.now
        try:
            since, earlier = self._replies.get(key, (0, None))
            if honours_keys and now() < since + KEY_SECONDS:
                return earlier or "in progress"
            if behaviour in ("request lost", "busy"):
                return behaviour
            self._replies[key] = (began := now(), None)
            await asyncio.sleep(self._dice.uniform(4, 25) if behaviour == "slow" else self._dice.uniform(0, 0.2))
            behaviour = "refuses" if deadline and now() > deadline else behaviour
            self._replies[key] = (began, behaviour if behaviour in ("refuses", "500", "500 after") else "ok")
            happens = behaviour not in ("refuses", "500")
            if later and happens:
                happens = self._dice.random() < 0.8
                self._in_flight[key] += 1
                self._world.spawn(self._complete(key, later, happens))
            if happens:
                self._book(request)
            return behaviour
        finally:
            self._in_flight[key] -= 1

    async def _complete(self, key, later, happens):
        try:
            await later(happens)
        finally:
            self._in_flight[key] -= 1

    def _book(self, request):
        self._effects[request["key"]] = request
        self._world.note("effect", **request)
        if request["tool"] == "charge":
            place = (request["tenant"], request["arguments"]["order"])
            self._charged[place] = self._charged.get(place, 0) + request["arguments"]["amount"]
