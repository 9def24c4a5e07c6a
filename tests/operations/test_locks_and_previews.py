import asyncio

import pytest
from pydantic import SecretStr
from sqlalchemy import select

from surecall import Agent, Approval, tool
from surecall.core.write import Write
from surecall.store import tables
from surecall.testing import ScriptedModel, approve, call
from tests.memory import on_a_real_server
from tests.operations.shop import Shop, ended, refund, start
from tests.support import eventually, history, on_both_databases, scripted, unique, waiting


def account(**options):
    balance = [100]

    def enough(amount):
        return None if amount <= balance[0] else "Not enough."

    async def take(order_id: str, amount: int) -> str:
        """Take from the balance."""
        await asyncio.sleep(0.1)
        balance[0] -= amount
        return "taken"

    return balance, [tool(effect="write", name=name, validate=enough, **options)(take) for name in ("refund", "credit")]


@on_both_databases
async def test_under_a_lock_validate_sees_what_the_write_before_it_did(serve, store):
    balance, tools = account(lock="order_id")
    client = await serve(Agent(name=unique(), tools=tools))
    asks = [("refund", "ORD7"), ("credit", "#ord7"), ("refund", "ord7"), ("credit", "ORD7")]
    runs = await asyncio.gather(*(client.call_tool(name, {"order_id": order, "amount": 40}) for name, order in asks))
    calls = await asyncio.gather(*map(ended, runs))
    assert sorted(each.outcome for each in calls) == ["invalid_arguments"] * 2 + ["ok"] * 2
    assert balance == [20]
    held = await store.read(lambda connection: connection.execute(select(tables.writes.c.body)).scalars().all())
    assert not [each for body in held for each in Write.model_validate_json(body).held if each.kind == "lock"]


async def test_child_agents_of_one_run_take_turns_at_a_tool_with_validate(serve):
    balance, (take, _) = account()
    scripts = [ScriptedModel(call("refund", order_id=f"ORD{n}", amount=60), "Done.") for n in range(2)]
    children = [Agent(name=unique(), tools=[take], model=script) for script in scripts]
    tools = [child.as_tool("Refunds.", name=f"child{n}") for n, child in enumerate(children)]
    parent = scripted(tools, [call("child0", request="Go"), call("child1", request="Go")], "Done.")
    await (await (await serve(parent)).start("Go")).wait()
    assert balance == [40]


async def test_a_write_in_doubt_keeps_its_lock_and_other_values_are_free(serve):
    shop = Shop(lock="order_id")
    client = await serve(shop.agent())
    first = await start(client, note="doubt")
    item = await waiting(first, "unknown_outcome")
    blocked = await start(client)
    assert (await refund(client, "ORD8")).outcome == "ok"
    assert (await refund(client, tenant="acme")).outcome == "ok"
    assert len(shop.entered) == 3
    await first.decide(item.call_id, "happened", by="li")
    assert (await ended(blocked)).outcome == "ok"


async def test_a_changed_preview_voids_the_votes_and_shows_the_change(serve):
    order = {"status": "delivered", "total": 10}
    shop = Shop("dangerous", preview=lambda order_id: {"order": order_id, **order}, approval=Approval(["finance"], 2))
    run = await start(await serve(shop.agent()))
    first = await approve(run, by="ann")
    assert first.preview == {"order": "ORD7", "status": "delivered", "total": 10}
    order["status"] = "returned"
    await approve(run, by="ben")

    async def changed():
        return [each for each in (await run.status()).pending if each.previous_preview]

    (second,) = await eventually(changed)
    assert (second.previous_preview["status"], second.preview["status"]) == ("delivered", "returned")
    assert second.votes == []
    for digest in (first.digest, ""):
        assert not (await run.decide(first.call_id, "approve", by="ann", roles=["finance"], digest=digest)).accepted
    edited = await approve(run, by="ann", arguments={"order_id": "ORD8"})
    assert (await approve(run, by="ben")).preview["order"] == "ORD8" != edited.preview["order"]
    assert (await ended(run)).outcome == "ok"


async def test_an_edit_does_not_approve_facts_that_its_author_never_saw(serve):
    order = {"status": "delivered"}
    shop = Shop("dangerous", preview=lambda: dict(order))
    run = await start(await serve(shop.agent()))
    seen, edit = await waiting(run), {"order_id": "ORD7", "amount": 5}
    order["status"] = "returned"
    reply = await run.decide(seen.call_id, "approve", by="li", digest=seen.digest, arguments=edit)
    assert reply.state == "refused" and "facts have changed" in reply.reason
    again = await approve(run, by="li", arguments=edit)
    assert (again.arguments, again.previous_preview, again.preview) == (seen.arguments, seen.preview, order)
    assert ((await ended(run)).outcome, shop.paid) == ("ok", [("ORD7", 5)])


async def test_a_preview_that_never_settles_ends_the_call(serve):
    ticks = iter(range(100))
    shop = Shop("dangerous", preview=lambda: f"tick {next(ticks)}")
    run, asked = await start(await serve(shop.agent())), 0
    while item := await run.next_pending():
        await run.decide(item.call_id, "approve", by="li", digest=item.digest)
        asked += 1
    assert asked == 4
    assert "changed again" in (await ended(run)).error
    assert not shop.entered


@pytest.mark.parametrize("preview", [lambda: None, lambda: 5, lambda: {"a": object()}, lambda: 1 / 0])
async def test_a_preview_that_gives_no_facts_refuses_the_call(serve, preview):
    assert (await refund(await serve(Shop("dangerous", preview=preview).agent()))).outcome == "failed"


@on_a_real_server
async def test_a_preview_shows_no_secret(serve, temporal):
    @tool(effect="dangerous", preview=lambda card: f"Pay to {card.get_secret_value()}")
    def pay(card: SecretStr) -> str:
        """Pay."""
        return "paid"

    agent = scripted([pay], call("pay", card="4111-secret"), "Done.")
    run = await (await serve(agent)).start("Pay")
    assert (await approve(run)).preview.startswith("Pay to ***")
    assert (await run.wait()).writes
    assert b"4111-secret" not in b"".join(each.SerializeToString() for each in (await history(temporal, run)).events)
