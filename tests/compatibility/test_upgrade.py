"""Earlier releases themselves, taken from git, leave runs open. Today's worker carries them on."""

import asyncio
import functools
import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from surecall import Client, SurecallError
from surecall.admin.verification import verify
from surecall.codec import with_codec
from surecall.store import pending
from surecall.store import runs as stored_runs
from surecall.store.database import Store
from surecall.store.tenants import TenantStore
from surecall.testing import reject
from tests.compatibility.till import PROPOSAL, till
from tests.compatibility.treasury import ENCRYPTION, message, treasury
from tests.crashes.processes import WorkerProcess
from tests.crashes.shop import Books
from tests.support import eventually, history, idle, on_both_databases, outcomes, unique, waiting

COMMITS = {"0.1": "ef0368d", "0.2": "bd69559"}
FINANCE = {"roles": ["finance"]}


@pytest.fixture
def old_worker(server, database_url, tmp_path):
    def start(release, factory, name, log="old.log"):
        if not (source := tmp_path / release).exists():
            command = ["git", "archive", COMMITS[release], "surecall"]
            archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
            assert archive.returncode == 0, f"this checkout lacks the commit {COMMITS[release]}: fetch its history"
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(source, filter="data")
        place = {"address": server.address, "database_url": database_url, "log": tmp_path / log}
        return WorkerProcess(f"{factory.__module__}:{factory.__name__}", name, tmp_path, **place, source=source)

    return start


@pytest.mark.slow
@pytest.mark.timeout(300)
@on_both_databases
async def test_calls_that_the_first_release_left_waiting_run_as_they_would_have(old_worker, temporal, serve, tmp_path):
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
    with old_worker("0.1", till, name) as old:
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
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("database_url", "encrypts"), [("sqlite", True), ("postgres", False)], indirect=["database_url"]
)
async def test_runs_that_the_second_release_left_open_finish(
    old_worker, temporal, database_url, serve, tmp_path, monkeypatch, encrypts
):
    def begin(tool, **arguments):
        return client.call_tool(tool, arguments, user="li")

    async def vote(run, by, verdict="approve", **options):
        item = await waiting(run)
        return await run.decide(item.call_id, verdict, by=by, digest=item.digest, **FINANCE, **options)

    for setting, value in ENCRYPTION.items() if encrypts else ():
        monkeypatch.setenv(setting, value)
    client, books = Client(temporal, name := unique()), Books(tmp_path)
    with old_worker("0.2", treasury, name) as old:
        await old.serving()
        await (await begin("withdraw", account="pruned", amount=2)).wait()  # which Temporal will still have
        prune = [sys.executable, "-P", "-m", "surecall", "prune", "--older-than", "0s"]
        assert b"Pruned: 1" in await asyncio.to_thread(subprocess.check_output, prune, env=old.environment)
        approvals = {order: await begin("refund", order=order, pin="4711") for order in ("voted", "queued", "edited")}
        approvals["child"] = await client.start(message("clerk", request=message("refund", order="child")), user="li")
        session = approvals["session"] = await client.session(user="li")
        receipt = await session.call("credit", {"order": "session", "amount": 50}, id="c1")
        await session.call("refund", {"order": "session"}, id="c2", wait=0)
        for run in approvals.values():
            assert (await vote(run, "ann")).follows == "more_votes"
        doubts = {order: await begin("credit", order=order, bank="hangs up") for order in ("happened", "not_happened")}
        transfers = {reference: await begin("transfer", reference=reference) for reference in ("early", "late")}
        conversation = await client.start(message("withdraw", account="A1", amount=2), user="li", keep_open=True)
        queued, *_ = await asyncio.gather(
            *map(waiting, [approvals["queued"], *doubts.values(), *transfers.values()]), idle(conversation, 1)
        )
        killed = await begin("credit", order="killed", bank="hangs")
        await eventually(lambda: "credit:killed" in books.lines("paid"))
    await approvals["queued"].decide(queued.call_id, "approve", by="wu", wait=0, **FINANCE)
    assert (await client.complete("early", "sent", wait=0)).state == "queued"

    await serve(treasury(name, tmp_path))
    await vote(approvals["edited"], "sun", arguments={"order": "changed", "pin": "********"})
    for order in ("voted", "edited", "child", "session"):
        assert (await vote(approvals[order], "wu")).follows == "approved"
    for verdict, run in (*doubts.items(), ("happened", killed)):
        assert (await vote(run, "li", verdict)).accepted
    await client.complete("late", "sent")
    assert await session.call("credit", {"order": "session", "amount": 50}, id="c1") == receipt
    assert (await session.call("refund", {"order": "session"}, id="c2")).result == "refunded"
    assert (await session.call("credit", {"order": "too much", "amount": 46})).outcome == "over_limit"
    await conversation.say(message("withdraw", account="A1", amount=2))
    assert (await reject(conversation)).earlier.same == "arguments"
    await idle(conversation, 2)
    await asyncio.gather(session.close(), conversation.close())

    runs = [*approvals.values(), *doubts.values(), *transfers.values(), killed, conversation]
    results = [await run.wait() for run in runs]
    assert [len(result.writes) for result in results] == [1 + (run is session) for run in runs]
    assert books.lines("paid") == sorted(
        [
            *(f"credit:{order}" for order in ("session", "happened", "not_happened", "not_happened", "killed")),
            *(f"refund:{order}:4711" for order in ("voted", "queued", "changed")),
            *("refund:child:None", "refund:session:None", "transfer:early", "transfer:late", "withdraw:A1:2"),
            "withdraw:pruned:2",
        ]
    )
    async with TenantStore.open(None, database_url) as store:
        assert await store.read(pending.oldest, 10) == []
        for result in results:
            found = await verify(with_codec(temporal), store, await store.read(stored_runs.get, result.run_id))
            assert {(each.problem, each.no_seal) for each in found} == {(None, None)}


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("release", "database_url"), [("0.1", "sqlite"), ("0.2", "postgres")], indirect=["database_url"]
)
async def test_a_worker_of_an_earlier_release_makes_no_write_after_the_migration(
    old_worker, temporal, database_url, tmp_path, release
):
    async def is_turned_away(run):
        events = (await history(temporal, run)).events
        return any("surecall_" in str(event) and "failure" in str(event).lower() for event in events)

    client = Client(temporal, name := unique())
    with old_worker(release, till, name) as old:
        await old.serving()
        item = await waiting(approved := await client.call_tool("pay", {"page": "paid", **PROPOSAL}))
        async with Store(database_url, migrate=True):
            pass
        for by in ("ann", "wu"):
            decision = {"call_id": item.call_id, "verdict": "approve", "by": by, **FINANCE}
            await temporal.get_workflow_handle(approved.id).signal("decide", decision)
        for run in (approved, await client.call_tool("send", {"page": "paid"})):
            await eventually(functools.partial(is_turned_away, run), 120)
        with (
            old_worker(release, till, name, "late.log") as late,
            pytest.raises(SurecallError, match="upgrade Surecall"),
        ):
            await late.serving()
    assert not (tmp_path / "paid").exists()
