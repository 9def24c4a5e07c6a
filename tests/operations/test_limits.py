import asyncio
from decimal import Decimal

import pytest

from surecall import Approval, Limit, Undo, tool
from surecall.admin import keys_and_limits, pruning
from surecall.testing import approve, call
from tests.operations.shop import Shop, ended, refund, start
from tests.support import eventually, on_both_databases, outcomes, scripted, waiting


@on_both_databases
async def test_the_calls_of_one_reply_cannot_pass_a_limit_together(serve):
    shop = Shop(limits=[Limit("refunds", most=0.3, sum="amount")])
    agent = scripted([shop.refund], [call("refund", order_id=f"ORD{n}", amount=0.1) for n in range(10)], "Done.")
    result = await (await (await serve(agent)).start("Refund them")).wait()
    assert sorted(outcomes(result)) == ["ok"] * 3 + ["over_limit"] * 7
    assert "allows 0.3. 0.3 of that is used, and this call needs 0.1" in result.failed_writes[0].error


@on_both_databases
@pytest.mark.slow
async def test_a_total_is_per_user_and_tenant_slides_and_outlives_its_runs(serve, store):
    limit = Limit("refunds", most=100, sum="amount", per="ctx.user", within=86400)

    @tool(effect="write", limits=[limit])
    def credit(amount: int) -> str:
        """Give store credit."""
        return "credited"

    client = await serve(Shop(limits=[limit]).agent(credit))
    first = await (await start(client, amount=60)).wait()
    await store.write(pruning.delete_run, first.run_id)
    store.skip_time(80000)
    assert (await ended(await client.call_tool("credit", {"amount": 40}, user="LI"))).outcome == "ok"
    refused = await refund(client, amount="0.01")
    assert "for this user within 1 day" in refused.error
    assert (await refund(client, amount=100, user="wang")).outcome == "ok"
    assert (await refund(client, amount=100, tenant="acme")).outcome == "ok"
    store.skip_time(7000)
    used = await store.read(keys_and_limits.limits_used, "refunds", {"ctx.user": "li"})
    assert [(each.tenant, each.used) for each in used] == [("", 40), ("acme", 100)]
    assert (await refund(client, amount=61)).outcome == "over_limit"
    assert (await refund(client, amount=60)).outcome == "ok"


@on_both_databases
async def test_a_write_in_doubt_counts_and_one_that_failed_or_was_undone_does_not(serve, store):
    shop = Shop(limits=[Limit("refunds", most=1, within=60)], undo=Undo(lambda: "charged again"))
    client = await serve(shop.agent())
    assert (await refund(client, note="fails")).outcome == "failed"
    undone = await start(client)
    await undone.wait()
    await (await client.undo(undone.id)).wait()
    doubtful = await start(client, note="doubt")
    item = await waiting(doubtful, "unknown_outcome")
    store.skip_time(120)
    assert (await refund(client)).outcome == "over_limit"
    await doubtful.cancel()
    await doubtful.wait()
    assert (await doubtful.decide(item.call_id, "not_happened", by="sam")).accepted
    assert (await refund(client)).outcome == "ok"


async def test_a_ceiling_may_come_from_a_hook_and_a_surprise_refuses(serve):
    paid = {"ORD7": Decimal("25.50"), "ORD8": None, "ORD9": "lots", "ORD10": float("inf")}
    shop = Shop(limits=[Limit("paid", most=lambda order_id: paid[order_id.upper()], sum="amount", per="order_id")])
    client = await serve(shop.agent())
    assert (await refund(client, amount=20)).outcome == "ok"
    assert (await refund(client, "ord7", amount="5.51")).outcome == "over_limit"
    assert (await refund(client, amount=-5)).outcome == "invalid_arguments"
    assert (await refund(client, amount="1e-999999")).outcome == "invalid_arguments"
    calls = await asyncio.gather(*(refund(client, order) for order in ("ORD8", "ORD9", "ORD10", "ORD11")))
    assert [each.outcome for each in calls] == ["failed"] * 4


@pytest.mark.parametrize("effect", ["write", "dangerous"])
async def test_a_call_beyond_a_limit_needs_those_approvers_too(serve, effect):
    shop = Shop(effect, limits=[Limit("refunds", most=15, sum="amount", beyond=Approval(approvers=["finance"]))])
    client = await serve(shop.agent())
    first = await start(client)
    if effect == "write":
        await first.wait()
    second = await start(client, "ORD8")
    if effect == "dangerous":  # it fits when it is confirmed, and no longer when it is to run
        await waiting(second)
        await approve(first, by="li")
        await first.wait()
        await approve(second, by="li")

    async def for_finance():
        return [each for each in (await second.status()).pending if each.approvers == ["finance"]]

    (item,) = await eventually(for_finance)
    assert [(each.used, each.amount, each.most) for each in item.limits] == [(10, 10, 15)]
    for _ in item.requirements or [1]:
        assert len(shop.paid) == 1
        await approve(second)
    assert (await ended(second)).outcome == "ok"
