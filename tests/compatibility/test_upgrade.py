"""Release 0.1 itself, taken from git, leaves runs open. Today's worker carries them on, after it or beside it."""

import asyncio
import contextlib
import io
import subprocess
import tarfile
from pathlib import Path

import pytest
from temporalio.client import WorkflowFailureError, WorkflowQueryFailedError
from temporalio.service import RPCError

from surecall import Client, SurecallError
from tests.compatibility.till import PROPOSAL, till
from tests.crashes.processes import WorkerProcess
from tests.support import eventually, on_both_databases, outcomes, unique, waiting

RELEASE = "ef0368d"
FINANCE = {"roles": ["finance"]}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(
        ["git", "archive", RELEASE, "surecall"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.mark.slow
@pytest.mark.timeout(300)
@on_both_databases
async def test_calls_that_the_first_release_left_waiting_run_as_they_would_have(
    release, server, temporal, database_url, serve, tmp_path
):
    async def vote(page, by):
        decision = {"call_id": (await waiting(runs[page])).call_id, "verdict": "approve", "by": by, **FINANCE}
        await temporal.get_workflow_handle(runs[page].id).signal("decide", decision)

    async def has_a_vote(page):
        return (await waiting(runs[page])).votes

    async def approve(page, by, **changes):
        item = await waiting(runs[page])
        edit = item.arguments | changes if changes else None
        reply = await runs[page].decide(item.call_id, "approve", by=by, digest=item.digest, arguments=edit, **FINANCE)
        assert reply.accepted, (page, reply)

    def written(page):
        return (tmp_path / page).read_text(encoding="utf-8")

    client, plain = Client(temporal, name := unique()), PROPOSAL | {"payees": None}
    place = {"address": server.address, "database_url": database_url, "log": tmp_path / "worker.log"}
    with WorkerProcess("tests.compatibility.till:till", name, tmp_path, **place, source=release) as old:
        await old.serving()
        proposals = dict.fromkeys(["then", "approved", "queued", "edited"], PROPOSAL)
        proposals |= dict.fromkeys(["plain then", "plain", "plain edited"], plain)
        runs = {page: await client.call_tool("pay", {"page": page, **each}) for page, each in proposals.items()}
        runs |= {page: await client.start(page) for page in ("child", "child queued")}
        for page in runs:
            await vote(page, "ann")
        await asyncio.gather(*(eventually(lambda page=page: has_a_vote(page)) for page in runs))
        for page in ("then", "plain then"):
            await vote(page, "wu")
            assert (await runs[page].wait()).writes == []  # so this is the old release
        runs["doubt"] = await client.call_tool("send", {"page": "doubt"})
        doubt = await waiting(runs["doubt"])
        queued = {page: await waiting(runs[page]) for page in ("queued", "child queued")}
    for page, item in queued.items():
        await runs[page].decide(item.call_id, "approve", by="wu", wait=0, **FINANCE)

    await serve(till(name, tmp_path))
    for page in ("edited", "plain edited"):
        await approve(page, "ann", note="changed")
    for page in ("approved", "edited", "plain", "plain edited", "child"):
        await approve(page, "wu")
    await runs["doubt"].decide(doubt.call_id, "not_happened", by="li")
    assert [outcomes(await run.wait()) for run in runs.values()] == [["ok"]] * len(runs)
    assert {written(page) for page in ("approved", "queued", "edited", "child", "child queued")} == {written("then")}
    assert {written(page) for page in ("plain", "plain edited")} == {written("plain then")}
    assert (written("then").startswith("5000 "), written("doubt")) == (True, "sent\nsent\n")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_both_releases_side_by_side_write_nothing_twice_or_wrongly(
    release, server, temporal, database_url, worker, serve, tmp_path
):
    """Temporal picks the worker that checks each call, so this checks what must hold whichever it picks."""

    def old_worker(log):
        place = {"address": server.address, "database_url": database_url, "log": tmp_path / log}
        return WorkerProcess("tests.compatibility.till:till", name, tmp_path, **place, source=release)

    def pay(page, payees=None, **request):
        return client.call_tool("pay", {"page": page, **PROPOSAL, "payees": payees}, **request)

    async def vote(page, by):
        async def pending():
            with contextlib.suppress(WorkflowQueryFailedError, RPCError):  # 0.1 cannot replay all that 0.2 does
                return (await runs[page].status()).pending

        (item,) = await eventually(pending, 200)
        decision = {"call_id": item.call_id, "verdict": "approve", "by": by, **FINANCE}
        await temporal.get_workflow_handle(runs[page].id).signal("decide", decision)

    async def finish(page):
        await vote(page, "wu")
        ended[page] = outcomes(await runs[page].wait())

    def written(page):
        return (tmp_path / page).read_text(encoding="utf-8") if (tmp_path / page).exists() else ""

    client, ended = Client(temporal, name := unique()), {}
    with old_worker("old.log") as old:
        await old.serving()
        runs = {"before": await pay("before"), "child before": await client.start("child before")}
        with pytest.raises(WorkflowFailureError):
            await temporal.get_workflow_handle((await pay("tenant", tenant="acme")).id).result()
        await asyncio.gather(*(vote(page, "ann") for page in runs))

        # It migrates the store under the old worker, and leaves every tool to it, which is the worst case.
        async with worker(till(name, tmp_path), no_remote_activities=True, disable_eager_activity_execution=True):
            with old_worker("late.log") as late, pytest.raises(SurecallError, match="upgrade Surecall"):
                await late.serving()
            beside = [f"beside {number}" for number in range(4)]
            runs |= {page: await pay(page) for page in beside} | {"secret": await pay("secret", PROPOSAL["payees"])}
            await asyncio.gather(*(vote(page, "ann") for page in [*beside, "secret"]))
            await asyncio.gather(*map(finish, ["before", *beside]))
    await serve(till(name, tmp_path))
    await asyncio.gather(finish("child before"), finish("secret"))

    plain = "5000 2027-01-01T07:00:00+08:00 1.50 []\n"
    cards = plain.replace("[]", "[('Ann', 'card-A'), ('Ben', 'card-B')]")
    for page, line in {"before": plain, "child before": cards, "secret": cards}.items():
        assert (ended[page], written(page)) == (["ok"], line)
    for page in beside:  # 0.1 refuses a call that 0.2 checked, if validation changes one of its values
        assert (ended[page], written(page)) in [(["ok"], plain), (["invalid_arguments"], "")]
    assert written("tenant") == ""
