import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr

from surecall import Agent, Approval, Grounded, Key, Undo, tool
from surecall.admin import keys_and_limits, pruning
from surecall.core.reservations import key_resource
from surecall.protocol.errors import SurecallError
from surecall.store import audit
from surecall.testing import ScriptedModel, approve, call
from tests.memory import on_a_real_server
from tests.operations.shop import Shop, ended, refund, start
from tests.support import eventually, history, on_both_databases, outcomes, scripted, told, unique, waiting


@on_both_databases
async def test_an_order_is_refunded_once_in_whichever_run_agent_or_spelling(serve, store):
    shop = Shop(key=Key("order_id"))
    client, other = await serve(shop.agent()), await serve(shop.agent())
    first = await (await start(client)).wait()
    again = await refund(other, "#ord7", amount=5, note="reworded")
    assert again.outcome == "duplicate"
    assert "receipt-1" in again.error
    stranger = await refund(client, user="wang")
    assert "already happened, at 20" in stranger.error
    assert "receipt-1" not in stranger.error
    assert "receipt-1" in (await refund(client, user="wang", roles=["Auditor"])).error
    assert (await refund(client, tenant="acme")).outcome == "ok"
    await store.write(pruning.delete_run, first.run_id)
    assert (await refund(client)).outcome == "duplicate"
    assert len(shop.paid) == 2


@on_both_databases
async def test_parallel_runs_make_one_payment(serve):
    shop = Shop(key=Key("order_id"))
    client = await serve(shop.agent())
    calls = await asyncio.gather(*(refund(client, note=str(n)) for n in range(8)))
    assert sorted(each.outcome for each in calls) == ["duplicate"] * 7 + ["ok"]
    assert len(shop.paid) == 1


async def test_a_reworded_call_is_a_duplicate_and_an_equal_one_a_repeat(serve):
    shop = Shop(key=Key("order_id"))
    asks = [call("refund", order_id="ORD7", note=note) for note in ("a", "a", "b")]
    agent = scripted([shop.refund], *asks, "Done.")
    result = await (await (await serve(agent)).start("Refund ORD7")).wait()
    assert outcomes(result) == ["ok", "ok", "duplicate"]
    assert "receipt-1" in told(agent.model)[-1]
    assert len(result.writes) == 1


@on_a_real_server
@pytest.mark.parametrize(("first", "second"), [("slow", "duplicate"), ("slow fails", "ok")])
async def test_a_call_waits_for_the_running_write_with_its_key(serve, temporal, first, second):
    shop = Shop(key=Key("order_id"))
    client = await serve(shop.agent())
    await start(client, note=first)
    await eventually(lambda: shop.entered)
    later = await start(client)

    async def is_on_a_timer():
        return any(each.HasField("timer_started_event_attributes") for each in (await history(temporal, later)).events)

    await eventually(is_on_a_timer)
    shop.gate.set()
    assert (await ended(later)).outcome == second
    assert len(shop.paid) == 1


@on_both_databases
async def test_a_write_in_doubt_keeps_its_key_until_it_is_settled(serve, store):
    shop = Shop(key=Key("order_id"))
    client = await serve(shop.agent())
    first = await start(client, note="doubt")
    item = await waiting(first, "unknown_outcome")
    assert (await refund(client)).outcome == "outcome_unknown"
    await first.decide(item.call_id, "happened", by="li")
    await first.wait()
    assert (await refund(client)).outcome == "duplicate"

    abandoned = await start(client, "ORD8", note="doubt")
    await waiting(abandoned, "unknown_outcome")
    await abandoned.cancel()
    run_id = (await abandoned.wait()).run_id
    assert (await refund(client, "ORD8")).outcome == "outcome_unknown"
    name = key_resource("", "refund", {"order_id": "ord8"})
    with pytest.raises(SurecallError, match="a reason"):
        await store.write(keys_and_limits.free_key, name, "sam", " ")
    await store.write(keys_and_limits.free_key, name, "sam", "The bank has no such refund.")
    holder, (freeing,) = await store.read(keys_and_limits.look_up_key, name)
    assert holder is None
    assert freeing.operator == "sam"
    assert (await store.read(audit.records, run_id))[-1].data["reason"] == "The bank has no such refund."
    assert (await refund(client, "ORD8")).outcome == "ok"


async def test_an_undo_or_the_end_of_its_window_frees_a_key(serve, store):
    shop = Shop(key=Key("order_id", within=3600), undo=Undo(lambda order_id: "charged again"))
    client = await serve(shop.agent())
    first = await start(client)
    await first.wait()
    await (await client.undo(first.id)).wait()
    assert (await refund(client)).outcome == "ok"
    store.skip_time(3500)
    assert (await refund(client)).outcome == "duplicate"
    store.skip_time(101)
    assert (await refund(client)).outcome == "ok"
    assert (await refund(client)).outcome == "duplicate"


async def test_a_call_that_only_waits_holds_no_key_and_a_certain_duplicate_asks_nobody(serve):
    shop = Shop("dangerous", key=Key("order_id"), preview=lambda: f"{len(shop.paid)} refunds so far")
    client = await serve(shop.agent())
    first, second, edited = await start(client), await start(client), await start(client, "ORD8")
    await asyncio.gather(waiting(first), waiting(second))
    item = await waiting(edited)
    await approve(second)
    assert (await ended(second)).outcome == "ok"
    await approve(first)
    assert (await ended(first)).outcome == "duplicate"
    assert (await refund(client)).outcome == "duplicate"
    reply = await edited.decide(item.call_id, "approve", by="li", arguments={"order_id": "ORD7"})
    assert reply.cause.values["outcome"] == "duplicate"


async def test_again_puts_a_second_write_to_people_with_the_first_one_shown(serve):
    shop = Shop(key=Key("order_id", again=Approval(approvers=["finance"])))
    client = await serve(shop.agent())
    first = await refund(client)
    second, third = await start(client, user="wang"), await start(client, user="wang")
    item, _ = await waiting(second), await waiting(third)
    assert item.approvers == ["finance"]
    assert (item.earlier.same, item.earlier.call_id, item.earlier.result) == ("key", first.call_id, "receipt-1")
    await approve(second)
    await second.wait()
    await approve(third)  # on seeing one earlier refund, where there are now two

    async def asked_again():
        return [each for each in (await third.status()).pending if each.earlier.result == "receipt-2"]

    await eventually(asked_again)
    assert len(shop.paid) == 2


async def test_with_no_key_an_approver_hears_of_the_same_call_in_the_last_day(serve, store):
    shop = Shop("dangerous")
    client = await serve(shop.agent())
    first = await start(client)
    assert (await approve(first)).earlier is None
    made = await ended(first)
    earlier = (await waiting(await start(client, user="wang", amount="10.0"))).earlier
    assert (earlier.same, earlier.call_id) == ("arguments", made.call_id)
    assert earlier.result is None  # wang only confirms, and may not read that run
    assert (await waiting(await start(client, tenant="acme"))).earlier is None
    store.skip_time(86401)
    assert (await waiting(await start(client))).earlier is None


async def test_a_key_reaches_into_nested_and_secret_values_and_into_child_agents(serve, temporal):
    class Payment(BaseModel):
        card: SecretStr | None = None
        order: Annotated[str | None, Grounded()] = None

    @tool(effect="write", key=Key("payment.card", "payment.order"))
    def pay(payment: Payment, note: str = "") -> str:
        """Pay."""
        return "paid"

    payment = {"card": "41x11-secret", "order": "ORD7"}
    child = Agent(name=unique(), tools=[pay], model=ScriptedModel(call("pay", payment=payment, note="b"), "No."))
    parent = scripted(
        [pay, child.as_tool("Pays.", name="payer")],
        [call("pay", payment=payment), call("pay", payment={})],
        call("payer", request="Pay"),
        "Done.",
    )
    run = await (await serve(parent)).start("Pay ORD7")
    result = await run.wait()
    assert [each.outcome for each in result.failed_writes] == ["invalid_arguments", "duplicate"]
    assert "41x11" not in told(child.model)[0]
