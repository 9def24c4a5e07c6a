"""Release 0.1 itself, taken from git, leaves runs open. Today's worker carries them on."""

import asyncio
import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from surecall import Client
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
        assert reply.state != "refused", (page, reply)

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
