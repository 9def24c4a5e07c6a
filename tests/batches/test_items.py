"""Each item is a call of its own."""

import asyncio

import pytest
from pydantic import SecretStr

from surecall import (
    Agent,
    Client,
    Deferred,
    Key,
    Limit,
    RateLimit,
    RunFailed,
    SurecallError,
    ToolContext,
    Worker,
    tool,
)
from surecall.client import batches as sending
from surecall.store import audit, pauses
from surecall.store.pauses import Pause
from surecall.store.timeline import calls_in
from surecall.testing import approve
from tests.batches.bank import FINANCE, Bank, items
from tests.codec.keys import NEW
from tests.memory import on_a_real_server
from tests.support import eventually, history, on_both_databases, outcomes, scheduled, unique, waiting


async def listed(run, database_url):
    return [each async for each in run.items(database_url=database_url)]


@on_a_real_server
@on_both_databases
async def test_each_item_has_its_own_activity_outcome_and_record(serve, temporal, store, database_url):
    bank = Bank()
    bank.close("c2")
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(10, 20, -1, 40), user="ops", tenant="east")
    result = await run.wait()
    assert (result.status, result.counts) == ("completed", {"ok": 2, "failed": 1, "invalid_arguments": 1})
    assert outcomes(result) == ["ok", "failed", "invalid_arguments", "ok"]
    assert sorted(bank.paid) == [("c1", 10), ("c4", 40)]
    assert sorted(each.arguments["customer"] for each in result.writes) == ["c1", "c4"]
    assert [each.arguments["customer"] for each in result.failed_writes] == ["c2", "c3"]
    names = [each.activity_type.name for each in scheduled((await history(temporal, run)).events)]
    assert names.count("credit") == 3
    details = [each.detail for each in await listed(run, database_url)]
    assert details[:2] == ["credited c1", "The account is closed."]
    assert details[2].startswith("amount: ")
    assert (await store.read(audit.verify, result.run_id, result.seal)).problem is None
    recorded = calls_in(await store.read(audit.records, result.run_id))
    assert sorted(each.outcome for each in recorded if each.is_write) == sorted(outcomes(result))
    with pytest.raises(SurecallError, match="no batch"):
        await listed(client.run(run.id, tenant="west"), database_url)


async def test_equal_items_without_a_key_are_two_writes(serve):
    keys = []

    @tool(effect="write")
    async def send(ctx: ToolContext, to: str):
        """Send a coupon."""
        keys.append(ctx.idempotency_key)

    client = await serve(Agent(name=unique(), tools=[send]))
    assert (await (await client.call_many("send", [{"to": "a"}] * 3)).wait()).counts == {"ok": 3}
    assert len(set(keys)) == 3


@on_both_databases
async def test_items_with_one_key_make_one_write_in_one_batch_or_in_two(serve, database_url):
    bank = Bank(key=Key("customer"))
    client = await serve(bank.agent())
    both = [await client.call_many("credit", [*items(*[5] * 12), {"customer": "c1", "amount": 9}]) for _ in range(2)]
    counts = [(await run.wait()).counts for run in both]
    assert sorted(bank.paid) == sorted((f"c{number}", 5) for number in range(1, 13))
    assert [sum(each.get(outcome, 0) for each in counts) for outcome in ("ok", "duplicate")] == [12, 14]


@pytest.mark.parametrize(("closed", "paid"), [((), ["c1", "c3"]), (("c1",), ["c2", "c3"])])
async def test_a_limit_counts_only_what_was_paid(serve, closed, paid):
    bank = Bank(limits=[Limit("credits", sum="amount", most=100)])
    bank.close(*closed)
    client = await serve(bank.agent())
    result = await (await client.call_many("credit", items(60, 60, 40))).wait()
    assert bank.customers == paid
    assert result.counts == {"ok": 2, "failed" if closed else "over_limit": 1}


async def test_a_batch_cannot_pass_a_role_or_a_pause(serve, store):
    bank = Bank(roles=["billing"])
    client = await serve(agent := bank.agent())
    assert (await (await client.call_many("credit", items(1, 2))).wait()).counts == {"permission": 2}
    await store.write(pauses.pause, Pause(agent.name))
    assert (await (await client.call_many("credit", items(1), roles=["billing"])).wait()).counts == {"paused": 1}
    assert (await (await client.call_many("debit", items(1))).wait()).counts == {"unknown_tool": 1}
    assert (await (await client.call_many("credit", [])).wait()).counts == {}
    assert bank.paid == []


async def test_a_policy_sees_the_items_before_each(serve):
    def after_two(ctx, call):
        assert not call.after_untrusted
        return FINANCE if len(call.earlier) >= 2 else None

    bank = Bank()
    client = await serve(bank.agent(policy=after_two))
    run = await client.call_many("credit", items(1, 2, 3, 4, 5))
    pending = await waiting(run)
    assert (len(bank.paid), pending.batch.count, pending.approvers) == (2, 3, ["finance"])
    await approve(run)
    assert (await run.wait()).counts == {"ok": 5}


async def test_a_dry_run_shows_the_totals_and_what_would_be_refused(serve):
    bank = Bank(approval=FINANCE, key=Key("customer"), limits=[Limit("credits", sum="amount", most=100)])
    client = await serve(bank.agent())
    result = await (await client.call_many("credit", [*items(60, 60, 40, 0), *items(1)], dry_run=True)).wait()
    assert outcomes(result) == ["dry_run", "over_limit", "dry_run", "invalid_arguments", "duplicate"]
    assert (result.batch.count, result.batch.totals, result.batch.refused_count) == (2, {"amount": 100}, 3)
    assert "would wait for approval by finance" in result.answer
    assert bank.paid == []


async def test_an_id_gives_one_batch(serve):
    bank = Bank()
    client, id = await serve(bank.agent()), unique()
    for _ in range(2):
        assert (await (await client.call_many("credit", items(1, 2), id=id)).wait()).counts == {"ok": 2}
    with pytest.raises(SurecallError, match="conflict"):
        await client.call_many("credit", items(1, 3), id=id)
    assert len(bank.paid) == 2


@on_a_real_server
async def test_items_that_do_not_fit_the_request_follow_it_once(worker, temporal, monkeypatch):
    monkeypatch.setattr(sending, "_PART_BYTES", 100)
    bank, id = Bank(), unique()
    agent = bank.agent()
    for _ in range(2):  # while no worker runs
        run = await Client(temporal, agent.name).call_many("credit", items(*range(1, 11)), id=id)
    events = (await history(temporal, run)).events
    assert sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events) == 3
    async with worker(agent):
        result = await run.wait()
    assert [each.arguments["amount"] for each in result.calls] == list(range(1, 11))
    assert len(bank.paid) == 10


async def test_a_batch_whose_items_never_all_arrive_runs_none(serve, temporal):
    bank = Bank()
    client = await serve(agent := bank.agent())
    request = {"tool": "credit", "items": items(1), "total": 2}
    handle = await temporal.start_workflow("BatchRun", request, id=unique(), task_queue=agent.name)
    await handle.signal("items", {"offset": 1, "items": items(1, 2)})
    await eventually(lambda: progress(client.run(handle.id)))
    await handle.cancel()
    assert (await client.run(handle.id).wait()).counts == {"not_run": 1}
    with pytest.raises(RunFailed, match="not all items"):
        await (await client.resume(handle.id)).wait()


@pytest.mark.parametrize(
    "given", [[{}] * 100_001, [{"note": "x" * 500_000}] * 61, ["c1"]], ids=["many", "large", "odd"]
)
async def test_a_request_past_the_limits_is_refused_at_once(temporal, given):
    with pytest.raises(SurecallError, match=r"at most 100,000 items and 30 MB|item 1 is not a mapping"):
        await Client(temporal, "nobody").call_many("credit", given)


async def test_secrets_are_masked_and_reach_the_tool(serve, store, database_url):
    got = []

    @tool(effect="dangerous")
    async def load(card: SecretStr, amount: int):
        """Load a gift card."""
        got.append((card.get_secret_value(), amount))

    client = await serve(Agent(name=unique(), tools=[load]))
    cards = [
        {"card": "4111-first", "amount": 1},
        {"card": "4222-second", "amount": 2},
        {"card": "4333-x", "amount": "?"},
    ]
    run = await client.call_many("load", cards)
    pending = await waiting(run)
    edit = pending.arguments["items"]
    edit[1]["amount"] = 7
    await approve(run, arguments={"items": edit})
    result = await run.wait()
    assert sorted(got) == [("4111-first", 1), ("4222-second", 7)]
    seen = repr([pending, result, await store.read(audit.records, result.run_id), await listed(run, database_url)])
    assert not any(each["card"] in seen for each in cards)


async def test_deferred_items_do_not_hold_the_others_up(serve):
    bank = Bank()
    bank.faults = {f"c{number}": Deferred(f"ref-{number}", timeout=3600) for number in range(1, 13)}
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(*[1] * 14))
    await eventually(lambda: len(bank.paid) == 14)
    await asyncio.gather(*(client.complete(f"ref-{number}", "sent") for number in range(2, 13)))
    await client.complete("ref-1", error="bounced")
    assert (await run.wait()).counts == {"ok": 13, "failed": 1}
    assert len(bank.paid) == 14


async def test_a_batch_leaves_part_of_a_rate_limit_to_other_calls(serve):
    bank = Bank(api="bank")
    client = await serve(bank.agent(rate_limits={"bank": RateLimit("5/h")}))
    run = await client.call_many("credit", items(*[1] * 20))
    await eventually(lambda: len(bank.paid) == 4)
    single = await (await client.call_tool("credit", {"customer": "vip", "amount": 1})).wait()
    await run.cancel()
    assert (outcomes(single), (await run.wait()).counts) == (["ok"], {"not_run": 16, "ok": 4})


async def progress(run):
    return (await run.status()).batch


async def test_a_batch_can_be_paused_and_cancelled(serve):
    bank = Bank()
    bank.gate.clear()
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(*[1] * 60))
    await eventually(lambda: len(bank.tries) == 10)
    await run.pause()
    await eventually(lambda: is_true(progress(run), lambda it: it.is_paused))
    bank.gate.set()
    await eventually(lambda: is_true(progress(run), lambda it: it.counts == {"ok": 10}))
    bank.gate.clear()
    assert len(bank.tries) == 10
    await run.unpause()
    await eventually(lambda: len(bank.tries) == 30)
    await run.cancel()
    await run.status()
    bank.gate.set()
    result = await run.wait()
    assert (result.status, result.counts, len(bank.paid)) == ("cancelled", {"ok": 30, "not_run": 30}, 30)


async def is_true(awaitable, test):
    return (found := await awaitable) and test(found)


async def test_an_id_gives_one_batch_after_temporal_has_forgotten_it(serve, temporal):
    bank = Bank()
    client, id = await serve(agent := bank.agent()), unique()
    first = await (await client.call_many("credit", items(1, -2), id=id)).wait()
    request = {"tool": "credit", "items": items(1, -2)}
    again = await temporal.execute_workflow("BatchRun", request, id=id, task_queue=agent.name)
    assert (again["counts"], again["run_id"], len(bank.paid)) == (first.counts, first.run_id, 1)


@on_a_real_server
async def test_all_the_parts_of_a_batch_are_encrypted(temporal, database_url, monkeypatch):
    monkeypatch.setattr(sending, "_PART_BYTES", 40)
    monkeypatch.setenv("SURECALL_CODEC", "surecall.codec:AESGCMCodec")
    monkeypatch.setenv("SURECALL_CODEC_KEYS", NEW)
    bank, secure = Bank(), temporal
    async with Worker(secure, agent := bank.agent(), database_url=database_url):
        run = await Client(secure, agent.name).call_many("credit", items(1, 2, 3))
        assert (await run.wait()).counts == {"ok": 3}
    assert b'"c3"' not in b"".join(each.SerializeToString() for each in (await history(temporal, run)).events)
