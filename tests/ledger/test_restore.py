"""A store that is behind Temporal makes no write, and `recover` brings back what it lacks."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import httpx
import pytest
from pydantic import SecretStr
from temporalio.service import RPCError, RPCStatusCode

from surecall import Agent, Client, Deferred, Key, SurecallError, ToolContext, Worker, tool
from surecall.admin import keys_and_limits, verification
from surecall.admin.pruning import Pruner
from surecall.admin.recovering import recover
from surecall.codec import with_codec
from surecall.protocol.payloads import Decision
from surecall.store import behind, histories, ledger, pauses, pending, runs
from surecall.store.database import Store
from surecall.store.pauses import Pause
from surecall.store.tenants import TenantStore
from surecall.testing import ScriptedModel, approve, call
from tests.codec.keys import NEW
from tests.ledger.conftest import Bank, called, listed
from tests.memory import on_a_real_server
from tests.support import eventually, history, idle, on_both_databases, outcomes, unique, waiting


async def lacks(temporal, store, *served):
    return (await behind.compare(temporal, store, await store.read(behind.scope_of, served))).lacks


async def recovered(temporal, store, **options):
    done = await recover(temporal, store, by="ops", **options)
    for agent in done.agents if done.was_behind and done.is_finished else ():
        assert await store.write(pauses.unpause, Pause(agent))
    return done


@on_both_databases
async def test_a_restore_under_a_running_worker_stops_writes_until_it_is_recovered(
    bank, serve, store, temporal, backup
):
    client = await serve(bank.agent())
    assert await called(client, "credit", customer="ann", amount=10) == "ok"
    restore = await backup()
    assert await called(client, "credit", user="ops", tenant="acme", customer="bob", amount=60) == "ok"
    assert await called(client, "credit", customer="cy", amount=5, note="refuse") == "failed"
    assert await called(client, "credit", customer="di", amount=70, note="crash") == "outcome_unknown"
    before = [await client.writes(tenant=tenant) for tenant in ("", "acme")]
    await listed(temporal, bank.name, 4)
    await restore()

    assert await called(client, "credit", tenant="acme", customer="bob", amount=60) == "paused"
    assert await called(client, "look", text="reads go on") == "ok"
    with pytest.raises(SurecallError, match="surecall recover"):
        await store.write(pauses.unpause, Pause(bank.name))

    done = await recover(temporal, store, by="ops")
    assert (done.was_behind, done.runs, len(done.writes)) == (True, 3, 3)
    assert await called(client, "credit", customer="ed", amount=1) == "paused"
    assert await store.write(pauses.unpause, Pause(bank.name))
    after = [await client.writes(tenant=tenant) for tenant in ("", "acme")]
    unknown = {"at", "result", "release"}  # a history has the first two only roughly, and the last not at all
    for old, new in zip(sum(before, []), sum(after, []), strict=True):  # noqa: RUF017
        assert abs(old.at - new.at) < timedelta(seconds=20)
        assert old.model_dump(exclude=unknown) == new.model_dump(exclude=unknown)
    assert after[1][0].result == {"id": "cr_bob", "fee": 1}

    assert await called(client, "credit", tenant="acme", customer="bob", amount=1) == "duplicate"
    assert await called(client, "credit", customer="di", amount=1) == "outcome_unknown"
    assert await called(client, "credit", customer="ed", amount=21) == "over_limit"
    assert await called(client, "credit", customer="cy", amount=20) == "ok"
    assert bank.paid == ["ann", "bob", "di", "cy"]
    assert [each.used for each in await store.read(keys_and_limits.limits_used)] == [Decimal(100), Decimal(60)]
    (doubt,) = await store.read(pending.oldest, 10)
    verdict = Decision(call_id=doubt.call_id, verdict="happened", by="ops")
    assert (await store.write(ledger.settle_write, verdict)).follows == "happened"

    assert not await lacks(temporal, store, bank.name)
    assert not (await recover(temporal, store)).was_behind and not await store.read(pauses.current)
    run = await store.read(runs.get, after[1][0].run_id)
    (finding,) = await verification.verify(temporal, TenantStore(store, None), run)
    assert (run.status, finding.problem, finding.no_seal.code) == ("completed", None, "records_lost")


@on_both_databases
async def test_a_call_that_waited_at_the_backup_and_was_paid_since_is_noticed(bank, worker, store, temporal, backup):
    """No run is missing, and this one is still open."""
    arguments = {"order": "A1", "amount": 5, "currency": "EUR"}
    async with worker(bank.agent(call("refund", **arguments, card="4111-secret"), "Done.")) as client:
        run = await client.start("Refund A1.", user="ann", keep_open=True)
        await eventually(lambda: store.read(pending.oldest, 1))
        restore = await backup()
        await approve(run, by="li")
        await idle(run, 1)
    await restore()
    assert await lacks(temporal, store) == f"a write of the run {run.id}"

    done = await recovered(temporal, store)
    assert done.open_runs == [run.id] and not await store.read(pending.oldest, 1)
    async with worker(bank.agent()) as client:
        assert await called(client, "refund", **arguments) == "duplicate"
    (write,) = await client.writes()
    assert (write.approved_by, write.arguments["card"], write.idempotency_key) == (["li"], "********", bank.keys["A1"])


@pytest.mark.slow
@on_a_real_server
async def test_lost_writes_of_every_kind_come_back_from_encrypted_histories(
    bank, worker, store, temporal, backup, monkeypatch
):
    def codec(keys):
        monkeypatch.setenv("SURECALL_CODEC", "surecall.codec:AESGCMCodec" if keys else "")
        monkeypatch.setenv("SURECALL_CODEC_KEYS", keys)

    codec(NEW)
    helper = Bank()
    helper.paid = bank.paid
    child = helper.agent(call("credit", customer="kid", amount=3), "Credited.").as_tool("Credits.", name="clerk")
    turns = [call("voucher", text="thanks"), call("clerk", request="Credit kid.")], "Done."
    async with worker(bank.agent(*turns, more=[child])) as client:
        restore = await backup()  # it knows of no run, and so of no agent
        await (await client.start("Go.", user="ann")).wait()
        undone = await client.call_tool("credit", {"customer": "oops", "amount": 90})
        await undone.wait()
        await (await client.undo(undone.id)).wait()
        wires = [await client.call_tool("wire", {"reference": name}) for name in ("W1", "W2", "W3")]
        await asyncio.gather(*map(waiting, wires))
        await client.complete("W1", {"ok": True})
        await wires[0].wait()
        await temporal.get_workflow_handle(wires[1].id).terminate()
        await client.complete("W2", error="No such account.")
        session = await client.session(user="bob")
        await session.call("credit", {"customer": "by-session", "amount": 1})
    before = {each.call_id: (each.tool, each.state, each.run_id, each.user) for each in await client.writes()}
    assert sorted(each[1] for each in before.values()) == ["deferred", "failed", *["happened"] * 5, "undone"]
    await listed(temporal, bank.name, 5, running=2)
    await restore()

    codec("")
    blind = await recover(with_codec(temporal), store, [bank.name])
    assert blind.unreadable and not blind.is_finished and not blind.writes
    codec(NEW)
    assert (await recovered(with_codec(temporal), store)).agents == sorted([bank.name, helper.name])
    assert {each.call_id: (each.tool, each.state, each.run_id, each.user) for each in await client.writes()} == before
    paid = list(bank.paid)
    async with worker(bank.agent(call("voucher", text="thanks"), "No.", more=[child])) as client:
        assert outcomes(await (await client.start("Again.", user="ann")).wait()) == ["duplicate"]
        assert await called(client, "credit", customer="kid", amount=3) == "duplicate"
        assert (await client.complete("W3", {})).state == "delivered"
        assert outcomes(await wires[2].wait()) == ["ok"]
        assert await called(client, "credit", customer="oops", amount=90) == "ok"  # its undo gave back its key
    assert bank.paid == [*paid, "oops"]


async def test_a_write_that_was_under_way_comes_back_in_doubt_with_its_key(bank, worker, store, temporal, backup):
    async with worker(bank.agent()) as client:
        restore = await backup()
        await client.call_tool("credit", {"customer": "ann", "amount": 1, "note": "hang"})
        await eventually(lambda: bank.paid)
        await listed(temporal, bank.name, 0, running=1)
        await restore()
        await recovered(temporal, store)
        assert [each.state for each in await client.writes()] == ["in_doubt"]
        assert await called(client, "credit", customer="ann", amount=1) == "outcome_unknown"
        bank.gate.set()
        await eventually(lambda: client.writes(state="happened"))
    assert bank.paid == ["ann"]


async def test_a_write_that_waited_for_a_verdict_comes_back_under_the_key_that_it_was_sent_with(
    bank, worker, store, temporal, backup
):
    @tool(effect="write")
    def pay(ctx: ToolContext, to: str) -> str:
        """Pay."""
        keys.append(ctx.idempotency_key)
        if to == "unsure" or len(keys) == 1:
            httpx.Response(500, request=httpx.Request("POST", "http://bank.invalid")).raise_for_status()
        return "paid"

    keys = []
    async with worker(bank.agent(more=[pay])) as client:
        restore = await backup()
        again = await client.call_tool("pay", {"to": "again"})
        await again.decide((await waiting(again)).call_id, "not_happened", by="li")
        await again.wait()
        await waiting(await client.call_tool("pay", {"to": "unsure"}))
    await listed(temporal, bank.name, 1, running=1)
    await restore()
    await recovered(temporal, store)
    assert [(it.state, it.idempotency_key) for it in await client.writes()] == [
        ("happened", keys[1]),
        ("in_doubt", keys[2]),
    ]
    assert keys[0] != keys[1] and [each.kind for each in await store.read(pending.oldest, 9)] == ["unknown_outcome"]


async def test_writes_that_were_accepted_come_back_with_their_completions(bank, serve, store, temporal, backup):
    @tool(effect="write", key=Key("reference"))
    def submit(reference: str) -> dict | Deferred:
        """Submit a transfer."""
        return Deferred(reference, meanwhile="Submitted.")

    client = await serve(bank.agent(more=[submit]))
    restore = await backup()
    assert [await called(client, "submit", reference=each) for each in "abc"] == ["accepted"] * 3
    await client.complete("a", {})
    await client.complete("b", {})
    assert (await client.complete("b", error="It bounced.")).state == "conflict"
    await listed(temporal, bank.name, 3)
    await restore()
    await recovered(temporal, store)
    assert [each.state for each in await client.writes()] == ["happened", "in_doubt", "deferred"]
    await client.complete("c", error="No such account.")
    assert [await called(client, "submit", reference=each) for each in "ab"] == ["duplicate", "outcome_unknown"]
    assert (await client.writes())[2].state == "failed"


async def test_the_items_of_a_lost_batch_come_back(bank, serve, store, temporal, backup):
    client, items = await serve(bank.agent()), [{"customer": name, "amount": 1} for name in "abc"]
    restore = await backup()
    await (await client.call_many("credit", items[:2])).wait()
    await listed(temporal, bank.name, 1)
    await restore()
    assert (await (await client.call_tool("credit", items[0])).wait()).calls[0].outcome == "paused"
    assert len((await recovered(temporal, store)).writes) == 2
    assert (await (await client.call_many("credit", items)).wait()).counts == {"duplicate": 2, "ok": 1}


async def test_a_key_on_a_secret_is_not_in_the_history_and_is_reported(serve, store, temporal, backup):
    @tool(effect="write", key=Key("card"))
    def charge(card: SecretStr) -> str:
        """Charge a card."""
        return "charged"

    client = await serve(agent := Agent(name=unique(), model=ScriptedModel(), tools=[charge]))
    restore = await backup()
    result = await (run := await client.call_tool("charge", {"card": "4111111111111111"})).wait()
    (held,) = (await store.read(ledger.of_call, result.calls[0].call_id)).held
    assert held.resource.encode() not in b"".join(
        each.SerializeToString() for each in (await history(temporal, run)).events
    )
    await listed(temporal, agent.name, 1)
    await restore()
    assert [each.call.reserves_more for each in (await recovered(temporal, store)).writes.values()] == [True]


@pytest.mark.parametrize("starts_first", [False, True])
async def test_a_second_host_with_an_empty_store_makes_no_write(bank, worker, store, temporal, tmp_path, starts_first):
    url = f"sqlite:///{tmp_path}/second.db"
    second = Worker(temporal, bank.agent(), database_url=url, graceful_shutdown_timeout=timedelta(0))
    async with Store(url) as empty:
        guard = behind.Guard(empty, temporal, [bank.name])
        await (guard.check() if starts_first else asyncio.sleep(0))
        async with worker(bank.agent()) as client:
            assert await called(client, "credit", customer="ann", amount=10) == "ok"
        await listed(temporal, bank.name, 1)
        assert await guard.write(pauses.for_being_behind)
        async with second:
            assert await called(client, "credit", customer="ann", amount=10) == "paused"
    await listed(temporal, bank.name, 2)
    async with worker(bank.agent()) as client:  # the second host's run is no reason to stop the first
        assert await called(client, "credit", customer="bob", amount=10) == "ok"
    assert bank.paid == ["ann", "bob"]


@on_both_databases
async def test_ordinary_life_raises_no_alarm(bank, worker, store, temporal, tmp_path):
    async with Worker(temporal, (other := Bank()).agent(), database_url=f"sqlite:///{tmp_path}/other.db"):
        assert await called(Client(temporal, other.name), "credit", customer="ann", amount=1) == "ok"
    async with worker(bank.agent()) as client:
        pruned = await client.call_tool("credit", {"customer": "pruned", "amount": 1})
        await pruned.wait()
        await (await client.undo(pruned.id)).wait()
        assert [it.finding async for it in Pruner(temporal, TenantStore(store, "")).older_than(timedelta(0))] == [
            "pruned"
        ]
        await called(client, "credit", customer="freed", amount=1)
        (held,) = (
            each
            for each in (await store.read(ledger.of_call, (await client.writes())[-1].call_id)).held
            if each.kind == "key"
        )
        await store.write(keys_and_limits.free_key, held.resource, "ops", "It never arrived.", happened=False)
        await called(client, "credit", customer="doubt", amount=1, note="crash")
        verdict = Decision(call_id=(await client.writes())[-1].call_id, verdict="not_happened", by="ops")
        assert (await store.write(ledger.settle_write, verdict)).accepted
        await (await client.call_tool("credit", {"customer": "dry", "amount": 1}, dry_run=True)).wait()
        await temporal.start_workflow("ToolRun", {"roles": 7}, id=unique(), task_queue=bank.name)  # it is refused
        terminated = await client.call_tool("wire", {"reference": "W1"})
        await waiting(terminated)
        await temporal.get_workflow_handle(terminated.id).terminate()
        await waiting(await client.call_tool("refund", {"order": "A1", "amount": 5, "currency": "EUR"}))
        await listed(temporal, bank.name, 7, running=1)
    assert not await lacks(temporal, store, bank.name)
    done = await recover(temporal, store)
    assert (done.agents, done.was_behind) == ([bank.name], False)


async def test_no_write_starts_while_the_store_cannot_be_compared(bank, serve, monkeypatch):
    async def unavailable(*_):
        asked.append(1)
        raise RPCError("visibility is down", RPCStatusCode.UNAVAILABLE, b"")
        yield

    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(histories, "executions", unavailable)
        client = await serve(bank.agent())
        run = await client.call_tool("credit", {"customer": "ann", "amount": 1})
        await eventually(lambda: len(asked) > 4)
        assert bank.paid == []
    assert outcomes(await run.wait()) == ["ok"]


async def test_a_check_that_outlasts_an_attempt_still_ends(bank, serve, monkeypatch):
    async def slowly(*arguments, **options):
        await asyncio.sleep(0.3)
        return await compare(*arguments, **options)

    compare = behind.compare
    monkeypatch.setattr(behind, "compare", slowly)
    monkeypatch.setattr(behind, "_WAIT_SECONDS", 0.01)
    assert await called(await serve(bank.agent()), "credit", customer="ann", amount=1) == "ok"


async def test_later_writes_ask_temporal_nothing(bank, serve, temporal, monkeypatch):
    client = await serve(bank.agent())
    await called(client, "credit", customer="ann", amount=1)
    monkeypatch.delattr(behind, "compare")
    assert await called(client, "credit", customer="bob", amount=1) == "ok"


async def test_a_batch_that_ran_after_the_backup_is_recovered_and_not_paid_again(bank, serve, store, temporal, backup):
    client = await serve(bank.agent())
    refunds = [{"order": order, "amount": 5, "currency": "EUR"} for order in ("A1", "A2")]
    run = await client.call_many("refund", refunds)
    await eventually(lambda: store.read(pending.oldest, 1))
    restore = await backup()
    await approve(run)
    await run.wait()
    await listed(temporal, bank.name, 1)
    await restore()
    assert len((await recovered(temporal, store)).writes) == 2
    assert [each.outcome async for each in run.items()] == ["ok", "ok"]
    assert (await (await client.call_many("refund", refunds)).wait()).counts == {"duplicate": 2}
