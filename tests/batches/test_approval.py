"""One approval, bound to each item as the approver saw it."""

from typing import Annotated

import pytest

from surecall import Agent, Approval, Grounded, Key, Limit, tool
from surecall.store import batches, pending
from surecall.testing import approve, reject
from tests.batches.bank import FINANCE, Bank, items, over
from tests.support import eventually, on_both_databases, outcomes, unique, waiting


async def edit(run, item, arguments):
    return await run.decide(
        item.call_id, "approve", by="fin", roles=item.approvers, digest=item.digest, arguments=arguments
    )


@on_both_databases
async def test_it_waits_as_one_call_that_shows_what_matters(serve, store):
    bank = Bank(approval=over(50), limits=[Limit("credits", sum="amount", most=200)])
    client = await serve(bank.agent())
    await (await client.call_tool("credit", items(10)[0])).wait()
    run = await client.call_many("credit", given := items(10, 90, 0, 30, 100), user="ops")
    item = await waiting(run)
    assert (item.arguments, item.approvers, len(bank.paid)) == ({"items": given}, ["finance"], 1)
    assert [(each.name, each.most, each.used, each.amount) for each in item.limits] == [("credits", 200, 10, 130)]
    shown = item.batch
    assert (shown.tool, shown.count, shown.totals) == ("credit", 3, {"amount": 130})
    numbers = [[each.number for each in group] for group in (shown.largest, shown.refused, shown.repeats)]
    assert numbers == [[2, 4, 1], [3, 5], [1]]
    assert item.detail == "3 × credit, in all amount 130. Repeats: 1. Refused: 2."
    assert [each.call_id for each in await eventually(lambda: store.read(pending.oldest, 10))] == [item.call_id]
    assert not (await run.decide(item.call_id, "approve", by="ops", roles=["finance"])).accepted
    await approve(run)
    assert outcomes(await run.wait()) == ["ok", "ok", "invalid_arguments", "ok", "over_limit"]


async def test_it_needs_every_approval_that_an_item_or_the_request_needs(serve):
    bank = Bank(approval=over(50), limits=[Limit("credits", sum="amount", most=100, beyond=Approval(["director"]))])
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(60, 30, 30), approval={"approvers": ["ops"], "quorum": 2})
    item = await waiting(run)
    assert sorted((each.approvers, each.quorum) for each in item.requirements) == [
        (["director"], 1),
        (["finance"], 1),
        (["ops"], 2),
    ]
    for name, role in (("a", "ops"), ("b", "finance"), ("c", "ops")):
        assert (await run.decide(item.call_id, "approve", by=name, roles=[role])).follows == "more_votes"
    assert bank.paid == []
    await run.decide(item.call_id, "approve", by="d", roles=["director"])
    assert (await run.wait()).counts == {"ok": 3}


async def test_a_rejection_ends_every_item_for_good(serve):
    bank = Bank()
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(1, 2), approval=FINANCE)
    await reject(run, reason="Wrong file.")
    result = await run.wait()
    assert result.counts == {"rejected": 2}
    assert "Wrong file." in result.failed_writes[0].error
    assert (await (await client.resume(run.id)).wait()).counts == {"rejected": 2}
    assert bank.paid == []


@pytest.mark.parametrize(
    ("arguments", "paid"),
    [
        ({"items": items(1, 2)}, {"c1": 1, "c2": 2}),
        ({"drop": [1, 4]}, {"c2": 2, "c3": 3}),
        ({"items": items(1, 7, 3, 4)}, {"c1": 1, "c2": 7, "c3": 3, "c4": 4}),
        ({"items": [{"customer": "c3", "amount": 9}, *items(1)]}, {"c1": 1, "c3": 9}),
    ],
)
async def test_an_edit_drops_or_changes_items(serve, arguments, paid):
    bank = Bank("dangerous")
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(1, 2, 3, 0))
    await approve(run, arguments=arguments)
    assert (await run.wait()).counts == {"ok": len(paid)}
    assert sorted(bank.paid) == sorted(paid.items())


async def test_an_edit_passes_every_check_and_voids_the_votes(serve):
    two = Approval(approvers=["finance"], quorum=2)
    bank = Bank(approval=lambda amount: Approval(["director"]) if amount > 50 else two)
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(1, 2))
    first = await approve(run)
    for arguments, why in [
        ({"items": items(1, -2)}, "item 2: amount"),
        ({"items": items(1, 2, 3)}, "not add any"),
        ({"items": []}, "reject the batch instead"),
        ({"drop": [3]}, "item 3 does not wait"),
        ({"drop": "all"}, "give either"),
    ]:
        assert why in (await edit(run, first, arguments)).reason
    assert (await waiting(run)).digest == first.digest
    assert (await edit(run, first, {"items": items(1, 99)})).follows == "more_votes"
    item = await waiting(run)
    assert (item.votes, item.approvers, item.batch.totals) == (["fin"], ["finance", "director"], {"amount": 100})
    assert "has changed" in (await edit(run, first, None)).reason
    await approve(run)
    await run.wait()
    assert sorted(bank.paid) == [("c1", 1), ("c2", 99)]


async def test_votes_do_not_release_items_that_changed_in_the_store(serve, store):
    bank = Bank(approval=FINANCE)
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(1, 2))
    id = (await waiting(run)).batch.id
    first, second = await store.read(batches.numbered, id, [1, 2])
    first.call.arguments["amount"], second.stage = 1000, "dropped"
    await store.write(batches.put, id, [first, second], ["checked"])
    seen = await approve(run)
    again = await waiting(run)
    assert (again.digest != seen.digest, again.batch.count) == (True, 1)
    await approve(run)
    assert (await run.wait()).counts == {"invalid_arguments": 1}
    assert bank.paid == []


async def test_items_whose_preview_changed_are_put_to_people_again_together(serve):
    balances = {"c1": 5, "c2": 5, "c3": 5}
    bank = Bank(preview=lambda customer: {"balance": balances[customer]})
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(1, 2, 3), approval=FINANCE)
    await waiting(run)
    balances.update(c2=0, c3=0)
    await approve(run)
    again = await waiting(run)
    assert (again.arguments, again.approvers, bank.customers) == ({"items": items(1, 2, 3)[1:]}, ["finance"], ["c1"])
    await approve(run, arguments={"drop": [3]})
    assert ((await run.wait()).counts, bank.customers) == ({"ok": 2}, ["c1", "c2"])


async def test_a_key_that_may_be_used_again_shows_as_a_repeat(serve):
    bank = Bank(key=Key("customer", again=FINANCE))
    client = await serve(bank.agent())
    await (await client.call_many("credit", items(1))).wait()
    run = await client.call_many("credit", items(5, 6))
    assert [each.number for each in (await approve(run)).batch.repeats] == [1]
    assert (await run.wait()).counts == {"ok": 2}


async def test_a_single_call_that_needed_a_person_still_does_once_its_preview_has_changed(serve):
    """The last check cannot tell again that the value had no source."""
    facts, sent = {"plan": "gold"}, []

    @tool(effect="write", preview=lambda: dict(facts))
    async def remind(customer: Annotated[str, Grounded()]):
        """Remind a customer."""
        sent.append(customer)

    session = await (await serve(Agent(name=unique(), tools=[remind]))).session(turnless=True)
    first = (await session.call("remind", {"customer": "C-17"}, wait=0)).pending
    facts.update(plan="free")
    await approve(session)
    assert ((await waiting(session)).previous_preview, sent) == (first.preview, [])
