"""For any tool, proposal and edit, the tool gets what a direct call with the edited input would give it."""

import asyncio
import functools
import inspect
import json
import operator
import os
import random

import httpx
import pytest

from surecall import Agent, tool
from surecall.console import running
from surecall.console.editing import EditForm
from surecall.store import accounts, pending
from surecall.store.tenants import TenantStore
from tests.cli.commands import Command, start_forking
from tests.edits.shapes import exactly, record
from tests.support import eventually, outcomes, unique


class Case:
    def __init__(self, seed):
        self.seed, self.dice, self.got = seed, random.Random(seed), []
        self.shape = record(self.dice, depth=3, size=4)
        fields = self.shape.annotation.__annotations__

        def function(**values):
            """Take the values."""
            self.got.append(exactly(values))

        function.__annotations__ = dict(fields)
        function.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in fields]
        )
        self.tool = tool(effect="dangerous", name=f"tool_{seed}")(function)

    async def play(self, client, store, send):
        value = self.shape.draw(self.dice)
        run = await client.call_tool(self.tool.name, value, user="li")
        item = await run.next_pending()
        assert item, (self.seed, await run.wait())
        call = await eventually(lambda: store.read(pending.get, item.call_id))
        sent = call.arguments
        for _ in range(self.dice.randint(1, 2)):
            value, sent = self.shape.edit(self.dice, value, sent)
        await send(run, call, sent)
        assert outcomes(await run.wait()) == ["ok"], self.seed
        assert self.got == [exactly(self.shape.annotation.model_validate(value))], self.seed


def text_of(value):
    return value if isinstance(value, str) else json.dumps(value)


@pytest.fixture
def by_signal():
    async def send(run, call, arguments):
        reply = await run.decide(call.call_id, "approve", by="li", arguments=arguments, wait=60)
        assert reply.accepted, (call.tool, reply.reason)

    return send


@pytest.fixture
def by_command(server, database_url, tmp_path):
    start_forking()
    environment = os.environ | {"TEMPORAL_ADDRESS": server.address, "SURECALL_DATABASE_URL": database_url}

    async def send(run, call, arguments):
        changes = [f"--set={key}={text_of(value)}" for key, value in arguments.items() if value != call.arguments[key]]
        await Command(["approve", call.call_id, "--by", "li", *changes], tmp_path, environment).ended()

    return send


@pytest.fixture
async def by_form(temporal, store, database_url):
    async def send(run, call, arguments):
        posted = {"digest": call.digest}
        for field in EditForm(call.arguments, call.parameters).fields:
            value = functools.reduce(operator.getitem, field.path, arguments)
            typed = json.dumps(value) if field.widget in ("choice", "json") else text_of(value)
            posted[field.name] = field.shown if value == field.value else typed
        response = await browser.post(f"/calls/{call.call_id}/edit", data=posted)
        assert response.status_code in (202, 303), (call.tool, response.text)

    own = TenantStore(store, "")
    await own.write(accounts.add, accounts.person("li", [], "", False))
    headers = {"Authorization": f"Bearer {(await own.write(accounts.issue, 'li'))[1]}"}
    async with (
        running(temporal, database_url=database_url) as console,
        httpx.AsyncClient(base_url=console.url, headers=headers, trust_env=False, timeout=60) as browser,
    ):
        yield send


@pytest.fixture
def play(serve, store):
    async def play(send, seeds):
        cases = [Case(seed) for seed in seeds]
        client = await serve(Agent(name=unique(), tools=[case.tool for case in cases], max_tools=120))
        for first in range(0, len(cases), 6):
            await asyncio.gather(*(case.play(client, store, send) for case in cases[first : first + 6]))

    return play


def seeds(quick, thorough):
    return pytest.mark.parametrize("seeds", [quick, pytest.param(thorough, marks=pytest.mark.slow)], ids=str)


@seeds(range(12), range(100, 160))
@pytest.mark.slow
async def test_a_tool_gets_exactly_the_input_that_a_signal_edited(play, by_signal, seeds):
    await play(by_signal, seeds)


@seeds(range(30, 33), range(300, 306))
@pytest.mark.slow
async def test_a_tool_gets_exactly_the_input_that_the_command_edited(play, by_command, seeds):
    await play(by_command, seeds)


@seeds(range(40, 46), range(400, 424))
@pytest.mark.slow
async def test_a_tool_gets_exactly_the_input_that_the_form_edited(play, by_form, seeds):
    await play(by_form, seeds)
