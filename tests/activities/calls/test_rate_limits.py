"""Ceilings are asserted, since no load may break them. How near a limit the rate comes is a benchmark's to show."""

import asyncio
import threading
import time

import pytest

from surecall import Agent, RateLimit, ToolError, tool
from surecall.core.write import Start
from surecall.store import ledger, rates
from surecall.testing import call
from tests.support import eventually, history, on_both_databases, outcomes, scripted, unique


def api_tool(name="fetch", effect="read", api="shop", act=lambda n: None, **options):
    """A tool, and the times at which it was entered."""
    entries = []

    @tool(effect=effect, name=name, api=api, **options)
    def fetch(n: int = 0) -> int:
        """Use the service."""
        entries.append(time.monotonic())
        act(n)
        return n

    return fetch, entries


def most_within(seconds, entries):
    return max(sum(first <= other <= first + seconds for other in entries) for first in entries)


def many(count, name="fetch"):
    return [call(name, n=n) for n in range(count)]


def fails_first(count, **more):
    left = [ToolError("busy", retryable=True, **more)] * count

    def act(_):
        if left:
            raise left.pop()

    return act


async def timers(temporal, run):
    return [
        event for event in (await history(temporal, run)).events if event.HasField("timer_started_event_attributes")
    ]


@pytest.fixture
def run_on_two_workers(serve_twice):
    async def run(agent):
        return await (await (await serve_twice(agent, disable_eager_activity_execution=True)).start("Go")).wait()

    return run


@on_both_databases
async def test_a_limit_is_a_ceiling_across_workers_and_tools(run_on_two_workers):
    (fetch, reads), (send, writes) = api_tool(), api_tool("send", "write")
    agent = scripted([fetch, send], many(6) + many(6, "send"), "Done.", rate_limits={"shop": "5/s"})
    assert outcomes(await run_on_two_workers(agent)) == ["ok"] * 12
    assert len(reads) == len(writes) == 6
    assert most_within(1, reads + writes) <= 5


@on_both_databases
@pytest.mark.slow
async def test_calls_in_flight_are_capped_across_workers(run_on_two_workers):
    inside, crowds = set(), []

    def stay(n):
        inside.add(n)
        crowds.append(len(inside))
        time.sleep(0.3)
        inside.remove(n)

    agent = scripted([api_tool(act=stay)[0]], many(6), "Done.", rate_limits={"shop": RateLimit(in_flight=2)})
    assert outcomes(await run_on_two_workers(agent)) == ["ok"] * 6
    assert max(crowds) == 2


async def test_a_thread_that_outlives_its_timeout_is_still_in_flight(serve, monkeypatch):
    monkeypatch.setattr(rates, "LEASE_SECONDS", 1.5)  # so that the thread outlives its first lease too
    fetch, entries = api_tool(act=lambda _: len(entries) > 1 or time.sleep(2), timeout=0.5)
    client = await serve(Agent(name=unique(), tools=[fetch], rate_limits={"shop": RateLimit(in_flight=1)}))
    assert outcomes(await (await client.call_tool("fetch")).wait()) == ["ok"]
    assert entries[1] - entries[0] >= 2


async def test_a_dead_workers_place_in_flight_comes_free(serve, store, monkeypatch):
    monkeypatch.setattr(rates, "LEASE_SECONDS", 1)
    (fetch, entries), limit, began = api_tool(timeout=3600), RateLimit(in_flight=1), time.monotonic()
    await store.write(rates.reserve, "shop", limit, rates.Wanted("never renewed", 0, 0))
    client = await serve(Agent(name=unique(), tools=[fetch], rate_limits={"shop": limit}))
    assert outcomes(await (await client.call_tool("fetch")).wait()) == ["ok"]
    assert entries[0] - began >= 1


async def test_retries_count_against_the_limit(serve):
    fetch, entries = api_tool(act=fails_first(1))
    client = await serve(Agent(name=unique(), tools=[fetch], rate_limits={"shop": "1/s"}))
    assert outcomes(await (await client.call_tool("fetch")).wait()) == ["ok"]
    assert (len(entries), most_within(1, entries)) == (2, 1)


@pytest.mark.slow
async def test_a_throttled_or_slow_api_delays_no_other(serve):
    go_on = threading.Event()
    throttled, sent = api_tool("throttled", api="mail")
    slow, stuck = api_tool("slow", api="bank", act=lambda _: go_on.wait(60), timeout=60)
    limits = {"mail": "1/min", "bank": RateLimit(in_flight=1), "shop": "100/s"}
    tools = [throttled, slow, api_tool()[0]]
    client = await serve(scripted(tools, many(8, "throttled") + many(8, "slow"), rate_limits=limits))
    crowd = await client.start("Go")
    await eventually(lambda: sent and stuck)
    assert outcomes(await (await client.call_tool("fetch")).wait()) == ["ok"]
    assert len(sent) == len(stuck) == 1
    await crowd.cancel()
    assert (await crowd.wait()).status == "cancelled"
    go_on.set()


@pytest.mark.slow
async def test_a_long_wait_is_a_timer_and_uses_up_no_timeout_and_no_retry(serve, temporal):
    fetch, reads = api_tool(timeout=2, retries=0)
    send, writes = api_tool("send", "write", "mail", timeout=2, retries=0)
    agent = scripted([fetch, send], many(2) + many(2, "send"), "Done.", rate_limits={"shop": "1/4s", "mail": "1/4s"})
    run = await (await serve(agent)).start("Go")
    assert outcomes(await run.wait()) == ["ok"] * 4
    assert [(len(entries), most_within(4, entries)) for entries in (reads, writes)] == [(2, 1)] * 2
    assert await timers(temporal, run)


@on_both_databases
async def test_waiting_callers_are_told_to_come_back_in_turn_but_not_behind_an_endless_line(store):
    turns = [await store.write(rates.line_up, "shop", RateLimit("1/25s"), 10) for _ in range(6)]
    assert turns == pytest.approx([10, 35, 60, 70, 70, 70], abs=5)


async def test_a_write_is_made_even_when_its_start_takes_longer_than_a_slot_stays_open(serve, monkeypatch):
    apply = ledger.apply
    monkeypatch.setattr(ledger, "apply", lambda *args: time.sleep(0.25 * isinstance(args[2], Start)) or apply(*args))
    send, entries = api_tool(effect="write")
    client = await serve(Agent(name=unique(), tools=[send], rate_limits={"shop": "10/s"}))
    assert (outcomes(await (await client.call_tool("fetch")).wait()), len(entries)) == (["ok"], 1)


async def test_a_call_with_no_slot_within_an_hour_is_refused_at_once(serve):
    send, entries = api_tool(effect="write")
    run = await (await serve(scripted([send], many(2), "Done.", rate_limits={"shop": "1/day"}))).start("Go")
    assert (sorted(outcomes(await run.wait())), len(entries)) == (["ok", "rate_limited"], 1)


async def test_a_write_cancelled_while_it_waits_never_runs(serve, temporal):
    send, entries = api_tool(effect="write")
    client = await serve(Agent(name=unique(), tools=[send], rate_limits={"shop": "1/min"}))
    await (await client.call_tool("fetch")).wait()
    run = await client.call_tool("fetch")
    await eventually(lambda: timers(temporal, run))
    await run.cancel()
    assert (outcomes(await run.wait()), len(entries)) == (["failed"], 1)


@pytest.mark.parametrize("limits", [{}, {"shop": "100/s"}], ids=["no limit", "a limit"])
async def test_retry_after_holds_back_every_caller_of_the_api(serve, store, limits):
    (fetch, refused), (send, sent) = api_tool(act=fails_first(1, retry_after=1.5)), api_tool("send", "write")
    first, second = [await serve(Agent(name=unique(), tools=[each], rate_limits=limits)) for each in (fetch, send)]
    runs = [await first.call_tool("fetch")]
    await eventually(lambda: len(refused) > 1 or store.read(rates.held_for, "shop"))
    runs.append(await second.call_tool("send"))
    assert [outcomes(result) for result in await asyncio.gather(*(run.wait() for run in runs))] == [["ok"]] * 2
    assert min(refused[1], sent[0]) - refused[0] >= 1.5
