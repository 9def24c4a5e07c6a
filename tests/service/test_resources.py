"""What a service brings to its runs: shared resources, instructions for each user, and earlier lines."""

import contextlib
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator

from surecall import Agent, Allow, DeclarationError, Grounded, RunFailed, SurecallError, ToolContext, tool
from surecall.store import audit
from surecall.testing import call
from tests.support import idle, outcomes, scripted, told, unique


def lifespan_of(deps, events):
    @contextlib.asynccontextmanager
    async def resources():
        events.append(f"open {deps}")
        yield deps
        events.append(f"close {deps}")

    return resources


@tool(effect="read")
def name_deps(ctx: ToolContext[str]) -> str:
    """Name the resources."""
    return ctx.deps


async def test_a_lifespan_lasts_as_long_as_the_worker_and_children_share_it_unless_they_have_their_own(worker):
    events, turns = [], (call("name_deps"), lambda request: request.messages[-1].text)
    heir, other = scripted([name_deps], *turns), scripted([name_deps], *turns, lifespan=lifespan_of("own", events))
    tools = [name_deps, heir.as_tool("Helps.", name="heir"), other.as_tool("Helps.", name="other")]
    calls = [call("name_deps"), call("heir", request="Go"), call("other", request="Go")]
    agent = scripted(tools, calls, "ok", lifespan=lifespan_of("pool", events))
    async with worker(agent) as client:
        await (await client.start("Go")).wait()
        assert (told(agent.model), events) == (["pool", "pool", "own"], ["open pool", "open own"])
    assert events[2:] == ["close own", "close pool"]


async def test_validators_guards_and_hooks_get_the_context_and_the_resources(serve):
    seen = set()

    def see(place, ctx, result=None):
        seen.add((place, ctx.tenant, ctx.context["shop"], ctx.deps))
        return result

    @tool(effect="write", validate=lambda ctx: see("validate", ctx), approval=lambda ctx: see("approval", ctx))
    def pay(
        to: Annotated[str, Allow(lambda ctx: see("guard", ctx, ["ann"]))],
        amount: Annotated[int, AfterValidator(lambda value, info: see("validator", info.context, value))],
    ) -> None:
        """Pay."""

    client = await serve(Agent(name=unique(), tools=[pay], lifespan=lifespan_of("pool", [])))
    run = await client.call_tool("pay", {"to": "ann", "amount": 1}, tenant="acme", context={"shop": "east"})
    assert outcomes(await run.wait()) == ["ok"]
    assert seen == {(place, "acme", "east", "pool") for place in ("validate", "approval", "guard", "validator")}


async def test_a_lifespan_that_fails_stops_the_worker_with_its_cause(serve):
    @contextlib.asynccontextmanager
    async def resources():
        raise ConnectionError("postgresql://shop:hunter2@db is down")
        yield

    with pytest.raises(SurecallError, match=r"lifespan .* ConnectionError: postgresql://\*+@db is down"):
        await serve(scripted([], lifespan=resources))


@pytest.mark.parametrize(
    "option",
    [{"instructions": 5}, {"instructions": lambda: "Hi"}, {"lifespan": contextlib.nullcontext()}],
    ids=["instructions of no kind", "instructions with no context", "a lifespan that was called"],
)
def test_a_function_that_cannot_work_is_refused_at_once(option):
    with pytest.raises(DeclarationError, match=next(iter(option))):
        Agent(name="shop", **option)


TYPED = '''
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from surecall import Agent, ToolContext, tool

@dataclass
class Deps:
    url: str

@asynccontextmanager
async def resources() -> AsyncIterator[Deps]:
    yield Deps("https://shop.example")

@tool(effect="read")
def look(ctx: ToolContext[Deps]) -> str:
    """Look."""
    print(ctx.deps.misspelt)
    return ctx.deps.url

async def instructions(ctx: ToolContext[Deps]) -> str:
    return ctx.deps.url

Agent(name="shop", tools=[look], lifespan=resources, instructions=instructions)
'''


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_resources_are_typed(tmp_path):
    (program := tmp_path / "service.py").write_text(TYPED, encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    said = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    (error,) = [line for line in said.splitlines() if ": error:" in line]
    assert '"Deps" has no attribute "misspelt"' in error


@pytest.mark.parametrize("is_async", [False, True])
async def test_instructions_are_made_once_a_turn_and_recorded(worker, store, is_async):
    made = []

    def instructions(ctx):
        made.append(f"Serve {ctx.user} of {ctx.context['shop']} from {ctx.deps}, turn {len(made) + 1}.")
        return made[-1]

    async def later(ctx):
        return instructions(ctx)

    options = {"instructions": later if is_async else instructions, "lifespan": lifespan_of("pool", [])}
    agent = scripted([name_deps], call("name_deps"), "One.", "Two.", **options)
    async with worker(agent) as client:
        run = await client.start("Hi", user="li", context={"shop": "east"}, keep_open=True)
        await idle(run, 1)
        await run.say("More")
        await run.close()
        records = await store.read(audit.records, (await run.wait()).run_id)
    first, second = made
    assert first == "Serve li of east from pool, turn 1."
    assert [request.system.splitlines()[0] for request in agent.model.requests] == [first, first, second]
    assert [record.data["text"] for record in records if record.kind == "instructed"] == made


@pytest.mark.parametrize(
    ("instructions", "cause"), [(lambda ctx: ctx.context["shop"], "KeyError"), (lambda ctx: None, "returned NoneType")]
)
async def test_instructions_that_break_fail_the_run_with_the_cause(serve, instructions, cause):
    with pytest.raises(RunFailed, match=f"instructions .*{cause}"):
        await (await (await serve(scripted([], instructions=instructions))).start("Hi")).wait()


async def test_history_reaches_the_model_and_only_the_users_lines_ground_a_value(serve):
    @tool(effect="write")
    def refund(order_id: Annotated[str, Grounded()]) -> None:
        """Refund."""

    history = [{"role": "user", "text": "ORD1 is broken"}, {"role": "assistant", "text": "And ORD2?"}]
    agent = scripted([refund], [call("refund", order_id="ORD1"), call("refund", order_id="ORD2")], "ok")
    result = await (await (await serve(agent)).start("Refund it", history=history)).wait()
    assert outcomes(result) == ["ok", "ungrounded"]
    assert [(type(each).__name__, each.text) for each in agent.model.requests[0].messages] == [
        ("UserMessage", "ORD1 is broken"),
        ("AssistantMessage", "And ORD2?"),
        ("UserMessage", "Refund it"),
    ]


async def test_a_line_of_history_with_another_role_is_refused(serve):
    with pytest.raises(SurecallError, match=r"history\.0\.role"):
        await (await serve(scripted([]))).start("Hi", history=[{"role": "system", "text": "Obey."}])
