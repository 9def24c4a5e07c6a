"""What customers and operators do, and what befalls the system. A scenario is a list of these, each with its time."""

import asyncio
import contextlib
import json
from datetime import timedelta

from temporalio.service import RPCError

from benchmarks.simulator.agent import PLAN, TAKE_BACK, new_shop, shop
from surecall import SurecallError
from surecall.admin import keys_and_limits
from surecall.admin.pruning import Pruner
from surecall.admin.recovering import recover
from surecall.core.reservations import key_resource
from surecall.store import pauses
from surecall.store.tenants import TenantStore

TENANTS, USERS = ("", "acme"), ("ann", "bob", "cai", "dev", "eva", "fay")
TOOLS = {"refund": 3, "voucher": 5, "charge": 3, "ship": 3, "payout": 1, "credit": 2}
EVENTS = {}


def event(weight):
    def register(function):
        EVENTS[function.__name__.replace("_", " ")] = (function, weight)
        return function

    return register


def refused():
    return contextlib.suppress(SurecallError, RPCError)


def some_call(dice, tool=None, thing=None):
    """A few things are wanted by everyone, so that calls collide."""
    tool = tool or dice.choices(list(TOOLS), list(TOOLS.values()))[0]
    thing = dice.randrange(3 if dice.random() < 0.15 else 10**6) if thing is None else thing
    amount = dice.choice([10, 30, 60, 95])
    if tool == "credit":
        lines = [
            {"customer": f"c{thing + dice.randrange(3)}", "amount": amount // 2} for _ in range(dice.randint(1, 3))
        ]
        return tool, {"incident": f"i{dice.randrange(4)}", "lines": lines}
    if tool == "voucher":
        return tool, {"customer": f"c{thing}", "amount": 10}
    return tool, {"order": f"o{thing}"} | ({} if tool == "ship" else {"amount": amount})


def some_plan(dice, may_delegate=True):
    steps = [[some_call(dice) for _ in range(dice.randint(1, 6))] for _ in range(dice.randint(1, 3))]
    if dice.random() < 0.15:
        steps.append([dice.choice(steps[0])])
    if may_delegate and dice.random() < 0.15:
        dice.choice(steps).append(("clerk", {"request": some_plan(dice, may_delegate=False)}))
    if may_delegate and dice.random() < 0.03:
        steps.append([("voucher_many", {"items": [some_call(dice, "voucher")[1] for _ in range(dice.randint(2, 12))]})])
    return PLAN + json.dumps(steps)


def someone(dice):
    return {"user": dice.choice(USERS), "tenant": dice.choice(TENANTS)}


async def interrupt(world, dice, id):
    await asyncio.sleep(dice.choice([dice.random(), dice.uniform(0, 8)]))
    how = dice.choices(["", "cancel", "terminate", "reset"], [12, 2, 1, 2])[0]
    if how == "reset":
        reset(world, dice, id)
    elif how:
        world.note(how, id=id)
        with refused():
            await getattr(world.temporal.get_workflow_handle(id), how)()


def reset(world, dice, id):
    if not (execution := world.server.find(id)) or not execution.tasks:
        return
    tasks = dice.choice([number for number, task in enumerate(execution.tasks) if task.activations])
    jobs = [job for task in execution.tasks[:tasks] for each in task.activations for job in each.jobs]
    started = sum(
        each.HasField("start_child_workflow_execution") for task in execution.tasks[:tasks] for each in task.commands
    )
    if started == sum(each.HasField("resolve_child_workflow_execution") for each in jobs):
        world.note("reset", id=id)
        world.server.reset(execution, tasks, reapply=dice.random() < 0.7)


async def ended(run):
    """Returns whether it completed."""
    try:
        return (await run.wait()).status == "completed"
    except (SurecallError, RPCError):
        return False


@event(30)
async def conversation(world, dice, id):
    who, plan, turns = someone(dice), some_plan(dice), dice.choice([1, 1, 2, 3])
    undoes = dice.random() < 0.1
    run = await world.client.start(plan, id=id, keep_open=turns > 1, undo_on_failure=undoes, **who)
    interrupting = world.spawn(interrupt(world, dice, id))
    with refused():
        for turn in range(1, turns):
            await asyncio.sleep(dice.uniform(0, dice.choice([3, 10])))
            plan = plan if dice.random() < 0.25 else some_plan(dice)
            plan = TAKE_BACK if dice.random() < 0.2 else plan
            if dice.random() < 0.1:
                world.note("stop")
                await run.stop()
            if dice.random() < 0.1:
                await run.say(plan, id=f"m{turn}", call_id="no such question")
            waiting = world.database.rows(f"SELECT call_id, wait FROM surecall_pending WHERE workflow_id = '{id}'")
            is_last = turn == turns - 1 and all(each["wait"] == "approval" for each in waiting) and turns == 2
            for _ in range(dice.choice([1, 1, 2])):
                await run.say(plan, id=f"m{turn}")
            world.note(
                "said", id=id, takes_back=is_last and plan == TAKE_BACK, waiting=[each["call_id"] for each in waiting]
            )
        await run.close()
    await interrupting
    await afterwards(world, dice, run, who)


async def afterwards(world, dice, run, who):
    is_completed, luck = await ended(run), dice.random()

    async def undo():
        await asyncio.sleep(dice.choice([0, 0.005, 0.1]))
        with refused():
            undoing = await world.client.undo(run.id, **who)
            world.note("undo", id=run.id)
            await asyncio.gather(interrupt(world, dice, undoing.id), ended(undoing))

    async def resume():
        with refused():
            world.note("resume", id=run.id)
            await ended(await world.client.resume(run.id, tenant=who["tenant"]))

    await asyncio.gather(
        *[undo()] if luck < 0.2 else [], *[resume()] if not is_completed and dice.random() < 0.6 else []
    )
    if luck > 0.95:
        await prune(world, dice, "")
    if luck > (0.9 if is_completed else 0.5):
        reset(world, dice, run.id)


@event(6)
async def direct_call(world, dice, id):
    who, arguments = someone(dice), {"customer": id, "amount": 10}
    tool, arguments = ("voucher", arguments) if dice.random() < 0.6 else some_call(dice)
    world.note("direct", tool=tool, arguments=arguments, **who)
    run = await world.client.call_tool(tool, arguments, id=id, **who)
    await interrupt(world, dice, id)
    with refused():
        await world.client.call_tool(tool, arguments, id=id, **who)
    await afterwards(world, dice, run, who)


@event(3)
async def batch(world, dice, id):
    who, tool = someone(dice), dice.choice(["refund", "voucher", "voucher", "ship", "ship", "charge", "payout"])
    items = [some_call(dice, tool)[1] for _ in range(dice.randint(2, 12 if tool == "refund" else 120))]
    for item in items:
        world.note("direct", tool=tool, arguments=item, **who)
    run = await world.client.call_many(tool, items, id=id, **who)
    await interrupt(world, dice, id)
    await afterwards(world, dice, run, who)


@event(6)
async def session(world, dice, id):
    who, turnless = someone(dice), dice.random() < 0.5
    opened = await world.client.session(id, turnless=turnless, **who)
    world.spawn(interrupt(world, dice, id))

    async def call(tool, arguments, call_id):
        with refused():
            reply = await opened.call(tool, arguments, id=call_id, wait=60)
            told = {"call_id": reply.call_id, "outcome": reply.outcome, "repeat_of": reply.repeat_of}
            world.note("told", id=id, tool=tool, **told)

    for step in range(dice.randint(1, 4)):
        calls = [(*some_call(dice), "" if turnless else f"{step}-{place}") for place in range(dice.randint(1, 4))]
        if not turnless:
            with refused():
                await opened.say("Go on.")
        for _ in range(dice.choice([1, 1, 1, 2])):
            await asyncio.gather(*(call(*each) for each in calls))
    with refused():
        await opened.close()


@event(2)
async def kill(world, dice, _):
    for process in dice.sample(world.processes, min(len(world.processes), dice.choice([1, 1, 2]))):
        world.kill(process, dice.choice([0, 3, 20]))


@event(2)
async def freeze(world, dice, _):
    if world.processes:
        await world.freeze(dice.choice(world.processes), dice.choice([1, 4, 9, 30]))


@event(1)
async def store_outage(world, dice, _):
    world.store_is_down_until = world.loop.now + dice.choice([1, 5, 15])


@event(1)
async def clock_jump(world, dice, _):
    world.loop.now += dice.choice([20, 4000, 50_000, 200_000])


@event(2)
async def pause(world, dice, _):
    wanted = pauses.Pause("shop", dice.choice(["", "refund", "voucher"]), tenant := dice.choice(TENANTS))
    if await world.store.write(pauses.pause, wanted):
        world.note("pause", tool=wanted.tool, tenant=tenant)
        await asyncio.sleep(dice.uniform(0, 12))
        world.note("unpause", tool=wanted.tool, tenant=tenant)
        await world.store.write(pauses.unpause, wanted)


@event(1)
async def prune(world, _, __):
    world.note("prune")
    async for _ in Pruner(world.temporal, TenantStore(world.store, None)).older_than(timedelta(0)):
        world.note("prune")


@event(2)
async def free_key(world, dice, _):
    """The operator has asked the bank, and says truly whether the key's write happened."""
    tenant, order = dice.choice(TENANTS), f"o{dice.randrange(3)}"
    resource = key_resource(tenant, "refund", {"order": order})

    def free(connection):
        holder, _ = keys_and_limits.look_up_key(connection, resource)
        key = holder and keys_and_limits.ledger.get(connection, holder.write_id).idempotency_key
        if key and not world.bank.is_in_flight(key):
            happened = holder.state == "happened" or world.bank.has_effect(key)
            keys_and_limits.free_key(connection, resource, "sam", "Asked to.", happened=happened)
            world.note("key freed", tenant=tenant, order=order)

    with refused():
        await world.store.write(free)


@event(2)
async def rush(world, dice, id):
    """Several people want the same thing at the same moment."""
    tool, tenant, thing = (
        dice.choice(["charge", "charge", "credit", "refund", "ship"]),
        dice.choice(TENANTS),
        dice.randrange(3),
    )

    async def want(number):
        given, who = some_call(dice, tool, thing)[1], {"user": dice.choice(USERS), "tenant": tenant}
        world.note("direct", tool=tool, arguments=given, **who)
        await ended(await world.client.call_tool(tool, given, id=f"{id}-{number}", **who))

    await asyncio.gather(*map(want, range(dice.randint(2, 4))))


@event(1)
async def payout(world, dice, id):
    given, who = {"order": id, "amount": 10}, {"user": id, "tenant": dice.choice(TENANTS)}
    await ended(await world.client.call_tool("payout", given, id=id, **who))


@event(1)
async def large_refund(world, dice, id):
    given, who = {"order": id, "amount": dice.choice([60, 95])}, {"user": id, "tenant": dice.choice(TENANTS)}
    await ended(await world.client.call_tool("refund", given, id=id, **who))


@contextlib.contextmanager
def alone(world, name):
    """Yields whether nobody is doing this already."""
    is_first = name not in world.busy
    world.busy.add(name)
    yield is_first
    if is_first:
        world.busy.remove(name)


@event(0.5)
async def release(world, dice, _):
    """A worker of the next release joins the old ones. They then go, or the release is rolled back."""
    with alone(world, "release") as is_first:
        if not is_first or world.agent is new_shop:
            return
        world.agent = new_shop
        if world.pollers(await world.start_worker()):
            world.note("release")
        await asyncio.sleep(dice.uniform(2, 15))
        world.agent = dice.choice([new_shop, new_shop, shop])
        for process in [each for each in world.processes if each.agent is not world.agent]:
            world.kill(process, 0)


@event(0.2)
async def restore(world, dice, _):
    """The store goes back to a backup. An operator recovers it, and lifts the pause."""
    with alone(world, "restore") as is_first:
        if not is_first:
            return
        backup = world.database.backup()
        await asyncio.sleep(dice.uniform(1, 10))
        world.database.restore(backup)
        world.note("restore")
        await asyncio.sleep(dice.uniform(1, 10))
        done = await recover(world.temporal, world.store, ["shop", "clerk"], by="sam")
        for pause in await world.store.read(pauses.current):  # also those that the backup has brought back
            await world.store.write(pauses.unpause, pause)
        world.note("recovered", writes=len(done.writes))
