"""Rolling a release out and back between real processes, under load."""

import asyncio
import contextlib
import itertools
from collections import Counter
from pathlib import Path

import pytest

from surecall import Agent, Approval, Client, Deferred, Key, OutcomeUnknown, tool
from surecall.store import releases
from surecall.testing import approve
from tests.crashes.processes import WorkerProcess
from tests.memory import on_a_real_server
from tests.support import eventually, outcomes, unique, waiting

pytestmark = on_a_real_server


def shop(name, folder, change):
    """The release before has no `change`."""

    def pay(order_id):
        with open(Path(folder, "paid"), "a") as file:
            file.write(f"{order_id} {'new' if change else 'old'}\n")
        if order_id.startswith("doubt"):
            raise OutcomeUnknown("The bank hung up.")
        return Deferred(order_id, 3600) if order_id.startswith("later") else "paid"

    def plain(order_id: str) -> str | Deferred:
        """Refund."""
        return pay(order_id)

    def optional(order_id: str, note: str = "-") -> str | Deferred:
        """Refund."""
        return pay(order_id)

    def required(order_id: str, note: str) -> str | Deferred:
        """Refund."""
        return pay(order_id)

    def approval(quorum):
        return lambda order_id: None if order_id.startswith("load") else Approval(["finance"], quorum)

    options = {"name": "refund", "key": None if change == "" and "unkeyed" in name else Key("order_id")}
    options["approval"] = approval(2 if change == "stricter" else 1)
    options |= {"name": "pay_back", "was": ["refund"]} if change == "rename" else {}
    function = {"optional": optional, "required": required}.get(change, plain)
    return Agent(name=name, tools=[tool(effect="write", **options)(function)])


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("change", "database_url"),
    [
        ("rename", "postgres"),
        ("optional", "sqlite"),
        ("required", "sqlite"),
        ("stricter", "sqlite"),
        ("key", "postgres"),
    ],
    indirect=["database_url"],
)
async def test_no_approval_is_lost_and_nothing_is_paid_twice_in_a_rollout_and_its_rollback(
    server, temporal, store, database_url, tmp_path, change
):
    name, processes = unique("unkeyed" if change == "key" else "shop"), contextlib.ExitStack()
    client, is_out = Client(temporal, name), False

    def process(change):
        options = {"address": server.address, "database_url": database_url, "log": tmp_path / f"{unique()}.log"}
        return processes.enter_context(WorkerProcess(f"{__name__}:shop", name, tmp_path, change, **options))

    async def start(order_id):
        note = {"note": "damaged"} if is_out and change == "required" and not order_id.startswith("load") else {}
        return await client.call_tool("refund", {"order_id": order_id, **note})

    async def approve_all(run):
        """As often as it asks, until it has ended or waits for something else."""
        voters = (f"voter-{number}" for number in itertools.count())

        async def look():
            status = await run.status()
            if any(each.kind == "approval" for each in status.pending):
                return await approve(run, by=next(voters)) and None
            return status.pending or status.state == "done" or "can run it" in str(status.waiting_for)

        await eventually(look, 200)

    async def leave_waiting(label):
        runs = {f"{kind}-{label}": await start(f"{kind}-{label}") for kind in ("ask", "later", "doubt")}
        await asyncio.gather(waiting(runs[f"ask-{label}"]), *map(approve_all, list(runs.values())[1:]))
        return runs

    async def finish(runs):
        (_, asked), (reference, _), (_, in_doubt) = runs.items()
        await approve_all(asked)
        await client.complete(reference, "receipt")
        item = await waiting(in_doubt, "unknown_outcome")
        for voter in ["ann", "bob"][: item.quorum]:
            await in_doubt.decide(item.call_id, "happened", by=voter, roles=["finance"], digest=item.digest)

    loaded, quiet = [], asyncio.Lock()

    async def load():
        """Each order is sent twice, a while apart. Without a key, a direct call may repeat."""
        for number in itertools.count():
            for order in [number, max(number - 3, 0)][: 1 if change == "key" else 2]:
                async with quiet:
                    loaded.append(await (await start(f"load-{order}")).wait())

    def paid():
        return [line.split() for line in (tmp_path / "paid").read_text().splitlines()]

    with processes:
        await asyncio.gather(process("").serving(), process("").serving())
        loading = asyncio.create_task(load())
        before = await leave_waiting("before")
        new = await process(change).serving()
        is_out, switched, current = True, len(paid()), await store.read(releases.current, name)
        await finish(before)
        during = await leave_waiting("during")
        if change == "key":
            assert outcomes(await (await start("load-0")).wait()) == ["duplicate"]
        if change == "required":  # only that release can take its parameter
            await approve_all(during["ask-during"])
        # One that an old worker had begun may be noted a moment late.
        assert {release for order, release in paid()[switched + 1 :]} == {"new"}
        async with quiet:  # a kill inside the tool would rightly leave a write of the load in doubt
            new.stop()
        is_out = False
        await finish(during)
        results = {order: await run.wait() for order, run in (before | during).items()}
        count = len(loaded)
        await eventually(lambda: len(loaded) > count + 2 or loading.done(), 200)
        assert loading.cancel()
    assert (await store.read(releases.current, name)).number == current.number + 1
    assert {order: (outcomes(each), each.failed_writes) for order, each in results.items()} == dict.fromkeys(
        results, (["ok"], [])
    )
    times = Counter(order for order, _ in paid())
    assert set(times.values()) == {1} and times.keys() >= results.keys()
    allowed = {"ok", "duplicate", *(["invalid_arguments"] if change == "required" else [])}
    assert {outcomes(each)[0] for each in loaded} <= allowed
