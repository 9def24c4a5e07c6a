"""Keys, limits, previews and policies, as the console shows them."""

import re

import pytest

from surecall import Approval, Key, Limit, tool
from tests.console.shop import decide, words
from tests.support import eventually, outcomes, scripted

FINANCE = Approval(approvers=["finance"])


@pytest.fixture
async def order(shop, serve):
    facts = {"status": "<b>delivered</b>", "paid": 900}

    @tool(
        effect="dangerous",
        approval=FINANCE,
        key=Key("order", again=FINANCE),
        preview=lambda: dict(facts),
        limits=[Limit("refunds", most=1000, sum="amount", beyond=Approval(approvers=["director"]))],
    )
    def refund(order: str, amount: int, memo: str = "") -> str:
        """Pay money back."""
        return "receipt-77"

    @tool(effect="write", key=Key("order"), limits=[Limit("parcels", most=1)])
    def ship(order: str) -> str:
        """Send the parcel."""
        return "sent"

    shop.client = await serve(scripted([refund, ship]))
    return facts


@pytest.mark.slow
async def test_the_card_briefs_the_approver(shop, order, visitor):
    li, zhao, bob = await visitor("li", "finance"), await visitor("zhao", "director"), await visitor("bob")
    first, call = await shop.ask(amount=600, memo="ann-memo")
    assert "status <b>delivered</b> paid 900 On behalf of ann" in await words(li, "/")
    order["paid"] = 700
    await decide(li, call)

    async def asked_again():
        return (now := await shop.listed(first)).digest != call.digest and now

    call = await eventually(asked_again)
    card = await words(li, "/")
    assert "earlier votes are void" in card and "paid 700 Before: 900" in card
    assert "paid 700 此前： 900" in await words(li, f"/runs/{first.id}", "zh")
    await decide(li, call)
    assert outcomes(await first.wait()) == ["ok"]

    second, call = await shop.ask(amount=500, user="bob")
    card = await words(zhao, "/")
    for part in ("already happened once", "ann-memo", "receipt-77", "Over by 100", "600 of 1000 used", "adds 500"):
        assert part in card
    assert "View that run" not in card and "View that run" in await words(li, "/")
    for path in (f"/calls/{call.call_id}", f"/api/calls/{call.call_id}", f"/runs/{second.id}"):
        assert not re.search("ann-memo|receipt-77", (await bob.get(path)).raise_for_status().text)

    assert (await decide(li, call)).json()["follows"] == "more_votes"
    assert "Given 1 from finance Needed 1 from director Approved by li" in await words(zhao, "/")
    assert "Reject" in await words(li, f"/calls/{call.call_id}")
    assert (await decide(await visitor("wang", "finance"), call)).status_code == 409
    assert (await decide(li, call, "reject")).json()["follows"] == "rejected"


@pytest.mark.slow
async def test_a_guards_outcome_is_named_in_both_languages(shop, order, visitor):
    auditor = await visitor("eve", "auditor")
    cases = [
        ("A", True, "Dry run", "试运行"),
        ("A", False, "Succeeded", "成功"),
        ("A", False, "Duplicate", "重复"),
        ("B", False, "Over a limit", "超出限额"),
    ]
    for name, dry_run, english, chinese in cases:
        run = await shop.client.call_tool("ship", {"order": name}, dry_run=dry_run)
        await run.wait()
        for path in (f"/runs/{run.id}", "/tools"):
            assert english in await words(auditor, path)
            assert chinese in await words(auditor, path, "zh")
