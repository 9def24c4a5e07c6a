"""One script of a user's messages and a model's replies, played on each way in."""

import asyncio
import contextlib
import json

from surecall import Agent
from surecall.gateway.server import Caller, Gateway
from surecall.models import ToolMessage
from surecall.store.tenants import TenantStore
from surecall.testing import ScriptedModel, call
from tests.gateway.serving import outcome, over_http
from tests.support import eventually, scripted, unique

WAYS = ("loop", "child", "session", "gateway")
MESSAGE = "Please see to ORD7."


class Player:
    """A turn is a list of replies, and a reply is a call or a list of calls. Whatever waits gets the `verdict`."""

    def __init__(self, way, worker, store):
        self.way, self._worker, self._store, self._name = way, worker, store, unique()
        self.asked, self.verdict = [], "reject"

    async def play(self, tools, *turns, user="li", tenant="", keep_open=True):
        """Returns each call's outcome, with `repeat` for one that got an earlier result."""
        turns = [[reply if isinstance(reply, list) else [reply] for reply in turn] for turn in turns]
        who = {"user": user, "tenant": tenant}
        model = ScriptedModel(*(reply for turn in turns for reply in (*turn, "Done.")))
        agent = own = Agent(name=self._name, model=model, tools=tools)
        if self.way == "child":
            agent = scripted([own.as_tool("Helps.", name="clerk")], *[call("clerk", request="Go"), "Ok."] * len(turns))
        async with self._worker(agent) as client:
            if self.way == "session":
                return await self._as_session(await client.session(**who), turns, user)
            if self.way == "gateway":
                gateway = Gateway(client, TenantStore(self._store, None), unique())
                return await self._through_gateway(gateway, turns, who)
            return await self._as_agent(client, model, turns, keep_open, who)

    async def _as_agent(self, client, model, turns, keep_open, who):
        run = await client.start(MESSAGE, keep_open=keep_open, **who)
        for number in range(1, len(turns) + 1):
            async with self._deciding(run, who["user"]):
                await eventually(lambda number=number: self._has_answered(run, number))
            if keep_open:
                await (run.say("ok, great") if number < len(turns) else run.close())
        await run.wait()
        messages = (each for request in model.requests for each in request.messages)
        told = {each.call_id: each.text for each in messages if isinstance(each, ToolMessage)}
        return list(map(_outcome_told, told.values()))

    async def _has_answered(self, run, number):
        return (await run.status()).turns >= number

    async def _as_session(self, session, turns, user):
        ended = []
        for turn in turns:
            await session.say(MESSAGE)
            for reply in turn:
                async with self._deciding(session, user):
                    ended += await asyncio.gather(*(session.call(it.name, json.loads(it.arguments)) for it in reply))
        return [_outcome_told(each.text) for each in ended]

    async def _through_gateway(self, gateway, turns, who):
        ended = []
        async with over_http(gateway) as served:
            token = await served.token(who["user"], tenant=who["tenant"])
            session = await gateway.session(Caller(who["user"].lower(), tenant=who["tenant"]))
            for reply in (reply for turn in turns for reply in turn):
                async with self._deciding(session, who["user"]):
                    ended += await asyncio.gather(
                        *(served.call(it.name, token, **json.loads(it.arguments)) for it in reply)
                    )
        return [
            "repeat" if "did not run again" in str(each.content) and outcome(each) == "ok" else outcome(each)
            for each in ended
        ]

    @contextlib.asynccontextmanager
    async def _deciding(self, run, user):
        async def decide():
            while item := await run.next_pending():
                self.asked.append(item)
                by = "fay" if item.approvers else user
                await run.decide(item.call_id, self.verdict, by=by, roles=item.approvers, digest=item.digest)

        deciding = asyncio.create_task(decide())
        try:
            yield
        finally:
            deciding.cancel()


def _outcome_told(text):
    if text.startswith("TOOL_ERROR: "):
        return json.loads(text.removeprefix("TOOL_ERROR: "))["error_type"]
    return "repeat" if "did not run again" in text else "ok"
