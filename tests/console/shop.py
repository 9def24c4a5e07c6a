"""Tools whose calls wait for people."""

import dataclasses
import html
import json
import os
import re
import shutil
from typing import Annotated, Any

import pytest
from pydantic import Field, SecretStr

from surecall import Approval, Grounded, OutcomeUnknown, tool
from surecall.store import pending
from tests.support import eventually, scripted, waiting

PHONE = {"width": 360, "height": 700}


class Shop:
    def __init__(self, serve, store):
        self._serve, self._store, self.done = serve, store, []

    async def open(self, *turns, quorum=1, **options):
        self.client = await self._serve(self.agent(*turns, quorum=quorum, **options))
        return self

    def agent(self, *turns, quorum=1, name=None, more_tools=(), **options):
        @tool(effect="dangerous", approval=Approval(approvers=["finance"], quorum=quorum, expires=3600))
        def refund(
            order: Annotated[str, Grounded()],
            amount: Annotated[float, Field(gt=0)] = 5,
            memo: str = "",
            extra: dict[str, Any] | None = None,
            pin: SecretStr | None = None,
        ) -> str:
            """Pay money back."""
            secret = pin and pin.get_secret_value()
            self.done.append({"order": order, "amount": amount, "memo": memo, "extra": extra, "pin": secret})
            return "refunded"

        @tool(effect="dangerous")
        def close_account() -> str:
            """Close the user's account."""
            return "closed"

        @tool(effect="write")
        def ship() -> str:
            """Send the parcel."""
            raise OutcomeUnknown("the line went dead")

        @tool(effect="read", max_chars=300)
        def orders() -> list[str]:
            """List the orders."""
            return [f"ORD{number}" for number in range(500)]

        agent = scripted([refund, close_account, ship, orders, *more_tools], *turns, **options)
        return dataclasses.replace(agent, name=name) if name else agent

    async def ask(self, tool="refund", user="ann", tenant="", **arguments):
        """A run, and its call once that is in the inbox."""
        arguments = {"order": "ORD1", **arguments} if tool == "refund" else arguments
        run = await self.client.call_tool(tool, arguments, user=user, tenant=tenant)
        return run, await self.listed(run)

    async def listed(self, run):
        call = await waiting(run)
        return await eventually(lambda: self._store.read(pending.get, call.call_id))


def program(*names):
    """The path of one that the system must have."""
    for name in names:
        if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
            return found
    stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
    return stop(f"this test needs {names[0]}: apt-get install {names[0]}")


async def events(client, run, until=None, after=0):
    """Pairs of an event's id and the event."""
    found, number = [], None
    async with client.stream("GET", f"/api/runs/{run}/events", headers={"Last-Event-ID": str(after)}) as stream:
        async for line in stream.raise_for_status().aiter_lines():
            name, _, value = line.partition(": ")
            if name == "id":
                number = int(value)
            elif name == "data":
                found, number = [*found, (number, json.loads(value))], None
                if found[-1][1]["type"] == until:
                    break
    return found


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def words(visitor, path, language="en"):
    """A page's text, with single spaces."""
    page = (await visitor.get(path, headers={"Accept-Language": language})).raise_for_status().text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


async def inbox_of(visitor):
    return [call["call_id"] for call in (await visitor.get("/api/inbox")).json()["calls"]]


def decide(visitor, call, verdict="approve", headers=None, params=None, **fields):
    body = {"verdict": verdict, "digest": call.digest, **fields}
    return visitor.post(f"/api/calls/{call.call_id}/decision", json=body, headers=headers, params=params)
