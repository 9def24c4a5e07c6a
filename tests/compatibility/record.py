"""Records a release's API, database and histories: python -m tests.compatibility.record VERSION"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

import temporalio.client

from surecall import Client, Worker
from surecall.local import temporal as dev
from surecall.store import indexing
from surecall.store.database import Store
from surecall.store.tenants import TenantStore
from tests.compatibility.agents import bank, desk, shop
from tests.compatibility.fixtures import save
from tests.compatibility.history_names import history_names
from tests.compatibility.surface import surface
from tests.support import eventually, idle, waiting

FINANCE = {"roles": ["finance"]}


async def _approve(run, *people, **edit):
    for person in people:
        item = await eventually(lambda person=person: _not_voted(run, person))
        assert (await run.decide(item.call_id, "approve", by=person, digest=item.digest, **FINANCE, **edit)).accepted
        edit = {}


async def _not_voted(run, person):
    item = await waiting(run)
    return None if person in item.votes else item


async def _play(client, temporal):
    async def start(script, id, user="li", **options):
        return await client.start(script, id=id, user=user, **options)

    for id, amount in (("finished", 4), ("undone", 3)):
        run = await start("refund", id)
        await _approve(run, "ann", "wu", arguments={"order_id": "ORD2", "amount": amount, "pin": "********"})
        await run.wait()
    await (await client.undo("undone")).wait()
    await _approve(await start("refund", "waiting-for-a-second-vote"), "ann")
    await waiting(await start("send", "waiting-with-unknown-outcome"))
    await waiting(await start("delegate", "waiting-for-a-child"))
    await waiting(await client.call_tool("refund", {"order_id": "ORD1", "amount": 1}, id="waiting-direct-call"))
    await (await start("throttle", "throttled-and-expired")).wait()
    run = await start("send", "settled-by-a-person", "wu")
    await run.decide((await waiting(run)).call_id, "happened", by="wu")
    await run.wait()
    run = await start("refund", "cancelled", undo_on_failure=True)
    await waiting(run)
    await temporal.get_workflow_handle(run.id).signal("decide", "nonsense")
    await run.cancel()
    await run.wait()
    run = await start("chat", "idle-after-continue-as-new", keep_open=True)
    for turn in range(1, 7):
        await idle(run, turn)
        await run.say("chat")
    await idle(run, 7)


async def _play_as_a_tenant(client):
    who = {"user": "li", "tenant": "acme", "context": {"shop": "east"}}

    async def waits_for(run, words):
        async def look():
            return words in str((await run.status()).waiting_for)

        await eventually(look)

    run = await client.start("pay out", id="paid-after-reminders", **who)
    await asyncio.sleep(1.5)
    await _approve(run, "ann")
    await run.wait()
    await (await client.start("pay out", id="duplicate", **who)).wait()
    await (await client.start("pay out", id="dry-run", dry_run=True, user="li", tenant="other")).wait()
    await waiting(run := await client.start("transfer", id="completed-by-webhook", **who))
    await client.complete("tr_1", "settled", tenant="acme")
    await run.wait()
    await waiting(await client.call_tool("transfer", {"reference": "tr_2"}, id="waiting-for-a-webhook", **who))
    await waiting(await client.start("ask", id="waiting-for-an-answer", **who))
    question = await waiting(run := await client.start("ask", id="asleep", **who))
    await run.say("ORD7", call_id=question.call_id)
    await waits_for(run, "timer")
    await waits_for(await client.start("outage", id="waiting-for-the-model", **who), "model")
    await (await client.start("step by step", id="out-of-steps", **who)).wait()
    await (await client.resume("out-of-steps", tenant="acme")).wait()
    for id, turnless in (("session", False), ("turnless-session", True)):
        session = await client.session(id, turnless=turnless, **who)
        await session.say("Pay out ORD8.")
        await session.tools()
        for _ in range(5):
            await session.call("list_orders")
        await session.call("pay_out", {"order_id": "ORD8", "amount": 5}, id="" if turnless else "c1", wait=0.5)
    await session.cancel()
    await session.wait()


async def _play_at_the_desk(client):
    who = {"user": "li", "tenant": "desk"}
    for id, said in (("set-aside", "chat"), ("withdrawn", "take back"), ("approved-while-set-aside", "chat")):
        run = await client.start("send money", id=id, keep_open=True, **who | {"user": id})
        await waiting(run)
        await run.say(said, id="m1")
        await idle(run, 1)
    await _approve(run, "ann")
    await idle(run, 2)
    await client.complete("approved-while-set-aside", "arrived", tenant="desk")
    await idle(run, 3)
    await run.stop()
    for id in ("batch-undone", "batch-waiting"):
        items = [{"order_id": f"{id}-{number}", "amount": number} for number in range(1, 4)]
        await waiting(run := await client.call_many("refund", items, id=id, **who))
    await _approve(run := client.run("batch-undone", tenant="desk"), "ann", "wu")
    await run.wait()
    await (await client.undo(run.id, **who)).wait()


async def record(folder):
    os.environ["SURECALL_EMBEDDER"] = "none"
    dev.DYNAMIC_CONFIG += ("limit.historyCount.suggestContinueAsNew=70",)
    with tempfile.TemporaryDirectory() as scratch:
        url = f"sqlite:///{scratch}/surecall.db"
        async with dev.DevServer(Path(scratch), ui=False) as server, Store(url) as store:
            temporal = await temporalio.client.Client.connect(server.address, identity="recorder")
            async with Worker(temporal, shop(), database_url=url):
                await _play(Client(temporal, "recorded"), temporal)
                finished = await Client(temporal, "recorded").run("finished").wait()
            async with Worker(temporal, bank(), database_url=url):
                await _play_as_a_tenant(Client(temporal, "recorded-bank"))
            async with Worker(temporal, desk(), database_url=url):
                await _play_at_the_desk(Client(temporal, "recorded-desk"))
            await indexing.catch_up(TenantStore(store, None), 60)
            await save(folder, temporal, store, result=finished.model_dump())
    for name, lines in (("api.txt", surface()), ("history-names.txt", history_names())):
        (folder / name).write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(record(Path(__file__).parent / sys.argv[1]), 150))
