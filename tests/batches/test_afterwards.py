"""Stopping, resuming, settling and undoing a batch."""

import pytest
from temporalio.api.enums.v1 import ResetReapplyExcludeType

from surecall import Approval, RunFailed, ToolError, Undo
from surecall.admin.pruning import delete_run
from surecall.store import batches, pending
from surecall.testing import approve
from tests.batches.bank import FINANCE, Bank, items
from tests.memory import on_a_real_server
from tests.support import eventually, on_both_databases, reset, waiting


@on_both_databases
async def test_failed_items_run_again_under_the_same_approval(serve, database_url):
    bank = Bank(approval=FINANCE)
    bank.close("c2", "c3")
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(1, 2, 3), user="ops", tenant="east")
    await approve(run)
    assert (await run.wait()).counts == {"failed": 2, "ok": 1}
    for mended, counts in (("c2", {"ok": 2, "failed": 1}), ("c3", {"ok": 3})):
        del bank.faults[mended]
        assert (await (await client.resume(run.id, tenant="east")).wait()).counts == counts
    assert bank.customers == ["c1", "c2", "c3"]


@pytest.mark.parametrize("change", ["expired", "preview"])
async def test_a_resume_asks_again_if_the_approval_no_longer_holds(serve, store, change):
    facts = {"plan": "gold"}
    bank = Bank(approval=Approval(["finance"], expires=3600), preview=lambda: dict(facts))
    bank.close("c2")
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(1, 2))
    await approve(run)
    await run.wait()
    bank.faults.clear()
    store.skip_time(3601) if change == "expired" else facts.update(plan="free")
    again = await client.resume(run.id)
    assert ((await waiting(again)).arguments, bank.customers) == ({"items": items(1, 2)[1:]}, ["c1"])
    await approve(again)
    assert (await again.wait()).counts == {"ok": 2}


async def test_it_stops_when_most_items_fail_and_a_resume_begins_with_the_rest(serve):
    bank = Bank()
    bank.close(*(f"c{number}" for number in range(1, 81)))
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(*[1] * 80))
    result = await run.wait()
    assert (result.status, result.counts["failed"]) == ("limit_reached", len(bank.tries))
    assert result.counts["not_run"] >= 50
    assert "most of the latest items failed" in result.answer
    bank.faults = {customer: bank.faults[customer] for customer in bank.tries}
    assert (await (await client.resume(run.id)).wait()).counts["ok"] == result.counts["not_run"]


async def test_a_cancelled_batch_needs_its_approval_again(serve):
    bank = Bank(approval=FINANCE)
    bank.gate.clear()
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(*[1] * 12))
    await approve(run)
    await eventually(lambda: len(bank.tries) == 10)
    with pytest.raises(RunFailed, match="still open"):
        await (await client.resume(run.id)).wait()
    await run.cancel()
    await run.status()
    bank.gate.set()
    await run.wait()
    again = await client.resume(run.id)
    assert (await approve(again)).batch.count == 2
    assert ((await again.wait()).counts, len(bank.paid)) == ({"ok": 12}, 12)


@on_a_real_server
@pytest.mark.parametrize("how", ["terminate", "reset"])
async def test_a_batch_that_loses_its_history_pays_each_item_once(serve, temporal, how):
    bank = Bank()
    bank.gate.clear()
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(*[1] * 15))
    await eventually(lambda: len(bank.tries) == 10)
    await (temporal.get_workflow_handle(run.id).terminate() if how == "terminate" else reset(temporal, run, 1))
    bank.gate.set()
    run = await client.resume(run.id) if how == "terminate" else run
    assert ((await run.wait()).counts, set(bank.tries.values())) == ({"ok": 15}, {1})


@on_a_real_server
async def test_a_rejection_after_a_reset_is_told_that_the_batch_has_begun(serve, temporal):
    bank = Bank(approval=FINANCE)
    run = await (await serve(bank.agent())).call_many("credit", items(1, 1))
    await approve(run)
    await run.wait()
    signals = [ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL]
    await reset(temporal, run, 1, reset_reapply_exclude_types=signals)
    reply = await run.decide((await waiting(run)).call_id, "reject", by="fin", roles=["finance"])
    assert (reply.state, reply.cause and reply.cause.code) == ("refused", "already_started")
    assert ((await run.wait()).counts, set(bank.tries.values())) == ({"ok": 2}, {1})


async def test_items_in_doubt_stay_in_the_inbox_and_run_again_only_once_ruled_out(serve, store):
    notices, bank = [], Bank(approval=FINANCE, timeout=0.2)
    bank.faults = {"c1": ConnectionResetError(), "c2": KeyError("id")}
    client = await serve(bank.agent(notify=[notices.append]))
    run = await client.call_many("credit", items(*[1] * 14))
    await approve(run)
    assert (await run.wait()).counts == {"ok": 12, "outcome_unknown": 2}
    assert [each.kind for each in notices].count("unknown_outcome") == 2
    bank.faults.clear()
    assert (await (await client.resume(run.id)).wait()).counts == {"ok": 12, "outcome_unknown": 2}
    for each in await store.read(pending.oldest, 10):
        verdict = "happened" if each.arguments["customer"] == "c1" else "not_happened"
        assert not (await run.decide(each.call_id, verdict, by="eve")).accepted
        assert (await run.decide(each.call_id, verdict, by="fin", roles=["finance"])).accepted
    assert (await (await client.resume(run.id)).wait()).counts == {"ok": 14}
    assert (bank.tries["c1"], bank.tries["c2"]) == (1, 2)


@on_both_databases
async def test_a_batch_is_undone_under_one_approval(serve, store, database_url):
    stuck = {"c3"}

    def take_back(customer, result):
        if customer in stuck:
            raise ToolError("It is spent.")
        bank.taken_back.append(result)

    bank = Bank(approval=FINANCE, undo=Undo(take_back, needs_approval=True))
    bank.close("c2")
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(1, 2, 3, 4))
    await approve(run)
    result = await run.wait()
    undo = await client.undo(run.id)
    assert (await approve(undo)).batch.totals == {"amount": 8}
    undone = await undo.wait()
    assert sorted(bank.taken_back) == ["credited c1", "credited c4"]
    assert [each.arguments["customer"] for each in undone.not_undone] == ["c3"]
    stuck.clear()
    undo = await client.undo(run.id)
    assert (await approve(undo)).batch.count == 1
    assert (await undo.wait()).not_undone == []
    assert await store.read(batches.counts, result.run_id) == {"undone": 3, "failed": 1}
    assert await store.write(delete_run, result.run_id)
    assert await store.read(batches.count, result.run_id) == 0


async def test_an_undo_says_so_if_the_tool_has_none(serve):
    client = await serve(Bank().agent())
    run = await client.call_many("credit", items(1, 2))
    await run.wait()
    left = (await (await client.undo(run.id)).wait()).not_undone
    assert [(each.outcome, each.error) for each in left] == [("ok", "credit declares no undo.")] * 2
