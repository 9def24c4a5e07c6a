"""An undo meets a resume, another undo, a cancellation, an error, a pause or a webhook."""

import asyncio

import pytest

from surecall import Deferred, RunFailed, SurecallError, ToolError, Undo, tool
from surecall.models import ModelError
from surecall.store import ledger, pauses
from surecall.testing import approve, call
from tests.memory import on_a_real_server
from tests.support import eventually, on_both_databases, outcomes, scripted, waiting

BAD_KEY = ModelError("bad key", "final")
BOOKINGS = [call("book", what=what) for what in ("flight", "hotel", "car")]


class Agency:
    def __init__(self, effect="write"):
        self.booked, self.cancelling, self.gate = [], [], asyncio.Event()
        self.gate.set()

        async def cancel(what):
            self.cancelling.append(what)
            await self.gate.wait()
            if what == "stuck":
                raise ToolError("Not now.")
            self.booked.remove(what)

        @tool(effect=effect, undo=Undo(cancel))
        def book(what: str) -> str | Deferred:
            """Book something."""
            self.booked.append(what)
            return Deferred(what, timeout=3600) if what == "visa" else "booked"

        self.tools = [book]


def left(report):
    return [each.arguments["what"] for each in report.not_undone]


async def succeeds(starting):
    try:
        return await (await starting).wait()
    except SurecallError:
        return None


@on_both_databases
@pytest.mark.parametrize("delay", [-0.02, 0.005, 0.03, 0.1])
async def test_of_a_resume_and_an_undo_one_wins(serve_twice, delay):
    async def after(seconds, start):
        await asyncio.sleep(seconds)
        return await succeeds(start(run.id))

    agency = Agency()
    agency.gate.clear()

    @tool(effect="read")
    async def ponder() -> None:
        """Take some time."""
        await agency.gate.wait()

    agent = scripted([*agency.tools, ponder], BOOKINGS[0], BAD_KEY, [BOOKINGS[0], call("ponder")], "Booked.")
    client = await serve_twice(agent)
    with pytest.raises(RunFailed):
        await (run := await client.start("Go")).wait()
    both = [asyncio.create_task(after(-delay, client.resume)), asyncio.create_task(after(delay, client.undo))]
    await asyncio.wait(both, return_when="FIRST_COMPLETED")  # the winner is still under way
    agency.gate.set()
    resumed, undone = await asyncio.gather(*both)
    assert (bool(resumed), bool(undone), agency.booked) in [(True, False, ["flight"]), (False, True, [])]


@on_both_databases
async def test_two_undos_at_once_take_each_write_back_once(serve):
    agency = Agency()
    client = await serve(scripted(agency.tools, *BOOKINGS, "Booked."))
    result = await (run := await client.start("Go")).wait()
    undos = await asyncio.gather(*(succeeds(client.undo(name)) for name in (run.id, result.run_id)))
    assert (sorted(agency.cancelling), [left(each) for each in undos]) == (["car", "flight", "hotel"], [[], []])


@on_a_real_server
@pytest.mark.parametrize("needs_approval", [False, True], ids=["during the first", "while the first waits"])
async def test_an_undo_that_is_cancelled_lists_what_it_left(serve, temporal, needs_approval):
    async def has_heard():
        events = (await temporal.get_workflow_handle(undo.id).fetch_history()).events
        return any(each.HasField("activity_task_cancel_requested_event_attributes") for each in events)

    agency = Agency("dangerous" if needs_approval else "write")
    client = await serve(scripted(agency.tools, *BOOKINGS, "Booked."))
    run = await client.start("Go")
    for _ in range(3 * needs_approval):
        await approve(run)
    await run.wait()
    agency.gate.clear()
    undo = await client.undo(run.id)
    await (waiting(undo) if needs_approval else eventually(lambda: agency.cancelling))
    await undo.cancel()
    await eventually(lambda: needs_approval or has_heard())
    agency.gate.set()
    result = await undo.wait()
    assert (result.status, left(result)) == ("cancelled", agency.booked[::-1])
    assert len(agency.booked) == 2 + needs_approval


@pytest.mark.parametrize("error", ["in the undo function", "in the store"])
async def test_an_undo_on_failure_that_meets_an_error_lists_what_it_left(serve, monkeypatch, error):
    def break_once(*given):
        if agency.cancelling and breaks:
            raise breaks.pop()
        return to_undo(*given)

    agency, to_undo, breaks = Agency(), ledger.to_undo, [SurecallError("The disk is bad.")] * (error == "in the store")
    monkeypatch.setattr(ledger, "to_undo", break_once)
    client = await serve(scripted(agency.tools, BOOKINGS[0], call("book", what="stuck"), BOOKINGS[2], BAD_KEY))
    with pytest.raises(RunFailed, match="bad key") as failure:
        await (await client.start("Go", undo_on_failure=True)).wait()
    assert left(failure.value.report) == agency.booked[::-1] == ["stuck", "flight"][: 1 + (error == "in the store")]
    assert ("The undo did not finish" in str(failure.value)) == (error == "in the store")


async def test_a_write_whose_webhook_comes_during_an_undo_is_not_passed_over(serve):
    agency = Agency()
    client = await serve(scripted(agency.tools, BOOKINGS[0], BOOKINGS[1], call("book", what="visa")))
    await waiting(run := await client.start("Go"))
    await run.cancel()
    await run.wait()
    agency.gate.clear()
    undo = await client.undo(run.id)
    await eventually(lambda: agency.cancelling)
    await client.complete("visa", "granted", wait=60)
    agency.gate.set()
    assert left(await undo.wait()) == agency.booked == ["visa"]


@pytest.mark.parametrize(("paused", "tool"), [(0, ""), (1, ""), (2, "book"), (0, "book")])
async def test_a_pause_of_any_agent_above_a_write_also_stops_its_undo(serve, store, paused, tool):
    agency = Agency()
    agents = [scripted(agency.tools, BOOKINGS[0], "Booked.")]
    for _ in range(2):
        agents.insert(0, scripted([agents[0].as_tool("Books.", name="clerk")], call("clerk", request="Go"), "Booked."))
    client, pause = await serve(agents[0]), pauses.Pause(agents[paused].name, tool)
    await (run := await client.start("Go")).wait()
    await store.write(pauses.pause, pause)
    result = await (await client.undo(run.id)).wait()
    assert (outcomes(result), left(result), agency.booked) == (["paused"], ["flight"], ["flight"])
    await store.write(pauses.unpause, pause)
    assert (outcomes(await (await client.undo(run.id)).wait()), agency.booked) == (["ok"], [])
