"""`surecall audit --against`."""

import pytest

from tests.cli.commands import request
from tests.cli.test_tenants import contents
from tests.support import unique, waiting

STRICTER = """
from dataclasses import replace
from surecall import Approval, Key, Limit, tool
import shop

@tool(effect="write", key=Key("room"), limits=[Limit("rooms", most=2)])
def book(room: str) -> str:
    '''Book a room.'''
    raise AssertionError

def policy(ctx, call):
    if call.arguments.get("text") == "forbidden":
        raise PermissionError("Not that.")
    if call.tool == "payout" and call.arguments["payees"][0].card.get_secret_value() == "card-of-ann":
        return Approval(approvers=["finance"])
    if call.tool == "ship" and not any(each.tool == "look" for each in call.earlier):
        return Approval()

tools = [book, *(each for each in shop.tools if each.name not in ("book", "whoami"))]
agent = replace(shop.agent, tools=tools, policy=policy, model="openai:needs-a-key")
"""


@pytest.mark.slow
async def test_only_the_calls_that_new_rules_treat_otherwise_are_listed(shop):
    tenant = unique()

    async def ran(*calls, asks=False, user="li"):
        run = await shop.client.start(request(*calls), user=user, tenant=tenant)
        if asks:
            await run.decide((await waiting(run)).call_id, "approve", by="li")
        await run.wait()
        return run

    undone = await ran(("book", {"room": "r1"}))
    await (await shop.client.undo(undone.id, tenant=tenant)).wait()
    await ran(
        ("book", {"room": "r1"}), ("ship", {"parcel": "blind"}), ("look", {"text": "x"}), ("ship", {"parcel": "p"})
    )
    later = await ran(
        ("book", {"room": "R1"}), ("book", {"room": "r2"}), ("book", {"room": "r3"}), ("whoami", {}), user="wu"
    )
    await ran(("clerk", {"request": request(("look", {"text": "forbidden"}))}), ("pay", {"account": "a"}), asks=True)
    payout = {"payees": [{"name": "Ann", "card": "card-of-ann"}], "cents": 1, "fee": 0, "serial": 1}
    await ran(("payout", payout | {"at": "2027-01-01T07:00:00Z"}), asks=True)
    (shop.folder / "stricter.py").write_text(STRICTER)
    before, against = contents(shop), ("--tenant", tenant, "--against")

    listed = await shop.run("audit", *against, "stricter:agent", "--since", "1d", "--json", OPENAI_API_KEY=None)
    assert [(each["tool"], each["refused_as"] or each["verdict"]) for each in listed.json] == [
        ("book", "duplicate"),
        ("book", "over_limit"),
        ("whoami", "unknown_tool"),
        ("look", "permission"),
        ("ship", "approval"),
        ("payout", "approval"),
    ]
    assert listed.json[4]["arguments"] == {"parcel": "blind"} and "card-of-ann" not in listed.out
    assert "Would be refused: 2. " in (await shop.run("audit", later.id, *against, "stricter:agent")).out
    assert (await shop.run("audit", *against, "shop:agent", "--json")).json == []
    assert [row for row in contents(shop) if tenant in row] == [row for row in before if tenant in row]
