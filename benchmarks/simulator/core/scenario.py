"""The events of a scenario for the core, and playing them to the end."""

import asyncio

from benchmarks.simulator import events as whole
from benchmarks.simulator.core import proposals
from benchmarks.simulator.core.executions import Execution
from benchmarks.simulator.core.world import World
from benchmarks.simulator.people import People
from surecall.admin.pruning import delete_run
from surecall.core.call import Progress
from surecall.core.write import Happened
from surecall.protocol.runs import RunRef
from surecall.store import ledger, runs


def _proposed(run, step):
    """An equal call of the same reply follows the first."""
    calls, leaders = [proposals.checked(run, *each) for each in step], {}
    for call in calls:
        call.equal_to = leaders.get(call.write_id, "")
        leaders.setdefault(call.write_id, call.id)
    return list(map(Progress.of, calls))


async def _interrupt(world, dice, run):
    await asyncio.sleep(dice.choice([dice.random(), dice.uniform(0, 8)]))
    if execution := world.running.get(run.id):
        world.note(how := dice.choice(["cancel", "terminate", "reset", "reset"]), id=run.id)
        execution.is_reset = how == "reset"
        execution.stop() if how == "cancel" else execution.terminate()


async def _take_steps(world, dice, run, steps):
    execution, place, calls = Execution(world, run), 0, None
    while place < len(steps) and execution.is_running and not execution.is_stopping:
        await execution.run_calls(calls or _proposed(run, steps[place]))
        place, calls = place + 1, None
        if execution.is_reset:  # to a moment of this step, or to before the model proposed it
            moment = execution.history[: dice.randint(len(execution.calls), len(execution.history))]
            calls = list({each.call.id: each for each in moment}.values()) if dice.random() < 0.6 else None
            execution, place = Execution(world, run), place - 1 if calls else dice.randrange(place)
    execution.terminate()


async def _undo(world, run):
    execution = Execution(world, run)
    for write in await world.store.read(ledger.to_undo, run.id, None, 100):
        if write.call.tool in ("refund", "voucher") and isinstance(write.state, Happened):
            await execution.run_calls([Progress.of(proposals.undo_of(run, write))])
    execution.terminate()


async def _run(world, dice, id, who, steps):
    run = RunRef(id=id, **who)
    world.store.write_now(runs.start, run, id, "shop", "")
    if dice.random() < 0.3:
        world.spawn(_interrupt(world, dice, run))
    await _take_steps(world, dice, run, steps)
    if (luck := dice.random()) < 0.1:
        await asyncio.sleep(8)
        await _undo(world, run)
    if 0.08 < luck < 0.15:
        await asyncio.sleep(dice.uniform(0, 10))
        world.note("prune")
        await world.store.write(delete_run, id)
    world.note("ended", id=id, run=id, type="", how="closed", report={}, is_last=True)


async def conversation(world, dice, id):
    steps = [[whole.some_call(dice) for _ in range(dice.randint(1, 6))] for _ in range(dice.randint(1, 3))]
    if dice.random() < 0.15:
        dice.choice(steps).append(dice.choice(steps[0]))
    await _run(world, dice, id, whole.someone(dice), steps)


async def rush(world, dice, id):
    """Several people want the same thing at the same moment."""
    tool, tenant, thing = dice.choice(list(whole.TOOLS)), dice.choice(whole.TENANTS), dice.randrange(3)
    wants = [
        ({"user": dice.choice(whole.USERS), "tenant": tenant}, whole.some_call(dice, tool, thing)) for _ in range(3)
    ]
    await asyncio.gather(*(_run(world, dice, f"{id}-{n}", who, [[call]]) for n, (who, call) in enumerate(wants)))


EVENTS = {
    "conversation": (conversation, 30),
    "rush": (rush, 5),
    **{name: whole.EVENTS[name] for name in ("clock jump", "pause", "free key")},
}


async def play(seed, events, database):
    world = World(seed, asyncio.get_running_loop(), database)
    people, happening = world.spawn(People(world).work()), await world.let_happen(events, EVENTS)
    await asyncio.wait(happening, timeout=45)
    world.is_hostile = False
    people.cancel()
    await asyncio.sleep(35)
    for _ in range(30):
        if not all(each.done() for each in happening):
            world.loop.now += 86400 * 2
            await asyncio.wait(happening, timeout=12)
    world.loop.now += 86400 * 2
    await asyncio.sleep(12)
    for id in world.running:
        world.note("ended", id=id, run=id, type="", how="open", report={}, is_last=True)
    return world.facts
