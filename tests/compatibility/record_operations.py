"""Records what operators and unlucky runs leave behind, with encryption on.

    PYTHONPATH=RELEASE:. python -P -m tests.compatibility.record_operations VERSION

`RELEASE` is a folder with that release's package.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import temporalio.client

from surecall import Client, Worker
from surecall.local.temporal import DevServer
from surecall.store.database import Store
from tests.compatibility.fixtures import save
from tests.compatibility.treasury import ENCRYPTION, lines, message, treasury
from tests.support import waiting

NAME = "treasury"
STAFF = {f"employee-number-{number}": 2 for number in range(40)}


async def command(*words):
    run = [sys.executable, "-P", "-m", "surecall", *words]
    return (await asyncio.to_thread(subprocess.run, run, check=True, stdout=subprocess.PIPE, text=True)).stdout


async def play(client, temporal):
    """Each scene is a run, and the user, of its own name. Returns the seals of those that ended."""
    seals = {}

    async def end(run):
        result = await run.wait()
        seals[result.run_id] = result.seal.model_dump()

    async def begin(scene, tool, **arguments):
        return await client.call_tool(tool, arguments, id=scene, user=scene)

    async def abandon(run, kind="unknown_outcome"):
        item = await waiting(run, kind)
        await run.cancel()
        await end(run)
        return item.call_id

    await end(await begin("pruned-list", "pay_all", **lines(Cy=70)))
    await end(await begin("pruned-credit", "credit", order="PRUNED", amount=60))
    await abandon(await begin("pruned-doubt", "credit", order="LOST", amount=60, bank="hangs up"))
    await asyncio.sleep(2)
    await command("prune", "--older-than", "1s")
    seals.clear()

    await end(await begin("list", "pay_all", **lines(Ann=60, Bob=10)))
    await end(await begin("second-list", "pay_all", **lines(Bob=10, Dee=5)))
    await end(await begin("long-list", "pay_all", **lines(**STAFF)))
    await end(await begin("undone", "credit", order="UNDONE", amount=60))
    await end(await client.undo("undone", user="undone"))

    await abandon(await begin("abandoned", "credit", order="ABANDONED", amount=60, bank="hangs up"))
    await abandon(await begin("locked", "withdraw", account="A1", amount=1))
    request = message("clerk", request=message("withdraw", account="A2", amount=1))
    await abandon(await client.start(request, id="child", user="child"))
    await waiting(await begin("terminated", "withdraw", account="A3", amount=1))
    await temporal.get_workflow_handle("terminated").terminate()
    for scene, flags in (("freed", []), ("ruled-out", ["--not-happened"])):
        await abandon(await begin(scene, "credit", order=scene, amount=60, bank="hangs up"))
        await command("free-key", "credit", f"order={scene}", "--reason", "Looked it up.", "--by", "ops", *flags)

    await waiting(await begin("deferred", "transfer", reference="tr_open", amount=60))
    await abandon(await begin("deferred-cancelled", "transfer", reference="tr_cancelled", amount=60), "external")
    await abandon(await begin("overdue", "transfer", reference="tr_overdue", amount=60, seconds=0.2))
    await waiting(run := await begin("completed", "transfer", reference="tr_done", amount=60))
    await client.complete("tr_done", "sent")
    await end(run)
    await client.complete("tr_early", "sent early")

    item = await waiting(run := await begin("secret", "refund", order="SECRET", pin="4711"))
    await run.decide(item.call_id, "approve", by="ann", roles=["finance"])
    await command("pause", NAME, "--tool", "pay_all", "--tenant", "acme", "--reason", "Audit.", "--by", "ops")
    await command("pause", NAME, "--tool", "refund", "--reason", "Fraud.", "--by", "ops")
    return seals


async def open_accounts():
    """Returns each person's token, which is good for nothing but this recording."""
    people = {
        "Ann": ["--role", "finance", "--tenant", "acme"],
        "root": ["--role", "admin", "--all-tenants"],
        "gone": [],
    }
    tokens = {
        name: json.loads(await command("accounts", "add", name, *flags, "--json"))["token"]
        for name, flags in people.items()
    }
    await command("accounts", "remove", "gone")
    return tokens


async def record(folder):
    with tempfile.TemporaryDirectory() as scratch:
        url = f"sqlite:///{scratch}/surecall.db"
        async with DevServer(Path(scratch), ui=False) as server, Store(url) as store:
            os.environ.update(
                ENCRYPTION, SURECALL_DATABASE_URL=url, SURECALL_EMBEDDER="none", TEMPORAL_ADDRESS=server.address
            )
            temporal = await temporalio.client.Client.connect(server.address, identity="recorder")
            async with Worker(temporal, treasury(NAME, scratch)):
                seals = await play(Client(temporal, NAME), temporal)
            await save(folder, temporal, store, seals=seals, tokens=await open_accounts())


if __name__ == "__main__":
    asyncio.run(record(Path(__file__).parent / sys.argv[1] / "operations"))
