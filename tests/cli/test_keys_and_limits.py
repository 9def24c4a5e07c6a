"""Pauses, keys, limits and dry runs."""

import pytest

from tests.cli.commands import request
from tests.support import outcomes, unique, waiting


async def credit(shop, order, amount=10, **who):
    run = await shop.client.start(request(("credit", {"order": order, "amount": amount})), **who)
    return outcomes(await run.wait())[0]


@pytest.mark.slow
async def test_a_pause_covers_its_scope_until_that_scope_is_lifted(shop):
    tenant, other = unique(), unique()
    await shop.run("pause", shop.name, "--tool", "credit", "--tenant", tenant, "--reason", "bank is down")
    assert [await credit(shop, "A1", tenant=each) for each in (tenant, other)] == ["paused", "ok"]
    (listed,) = (await shop.run("pauses", "--tenant", tenant, "--json")).json
    assert (listed["tool"], listed["operator"], listed["reason"]) == ("credit", "li", "bank is down")
    assert (await shop.run("pauses", "--tenant", other, "--json")).json == []
    assert "no pause" in (await shop.run("unpause", shop.name, "--tool", "credit", "--tenant", other)).out

    await shop.run("pause", "shop:agent", TEMPORAL_ADDRESS="127.0.0.1:0")
    try:
        assert await credit(shop, "A2", tenant=other) == "paused"
        narrow = await shop.run("unpause", shop.name, "--tool", "credit", "--tenant", tenant, code=3)
        assert f"for every tenant. To lift it: surecall unpause {shop.name}\n" in narrow.out
    finally:
        await shop.run("unpause", shop.name)
    assert await credit(shop, "A1", tenant=tenant) == "ok"


async def test_a_pause_that_would_stop_nothing_is_refused_with_the_near_match(place):
    await place.start("pause", place.name).refused("nothing was paused", f"an agent named {place.name}")
    assert "warning: No worker" in (await place.run("pause", "shop:agent", "--tenant", "early")).err
    await place.serve()
    await (await place.client.call_tool("look", {"text": "a"}, tenant="acme-1")).wait()
    for options, *said in (
        ([place.name.upper()], f"Did you mean {place.name}?"),
        ([place.name, "--tool", "refnud"], "no tool named refnud. Did you mean refund?"),
        ([place.name, "--tool", "book.undo"], "Did you mean book?"),
        ([place.name, "--tool", "look"], "look makes no write"),
        ([place.name, "--tool", "clerk"], "clerk makes no write"),
        ([place.name, "--tenant", "Acme-1"], "Did you mean acme-1?"),
    ):
        await place.start("pause", *options).refused("nothing was paused", *said)
    assert not (await place.run("pause", f"{place.name}-clerk", "--tool", "book", "--tenant", "acme-1")).err
    assert "no run of a tenant named acme-2" in (await place.run("pause", place.name, "--tenant", "acme-2")).err
    assert [each["tenant"] for each in (await place.run("pauses", "--json")).json] == ["early", "acme-1", "acme-2"]


@pytest.mark.slow
async def test_a_key_is_looked_up_and_freed_with_an_audited_reason(shop):
    tenant = ("--tenant", unique())
    first = await shop.run("run", shop.name, request(("credit", {"order": "B7", "amount": 10.5})), *tenant, "--json")
    again = await shop.run("run", shop.name, request(("credit", {"order": "B7", "amount": 20})), *tenant, code=3)
    assert "had happened before" in again.out and "duplicate" in again.out
    held = (await shop.run("key", "credit", "order=#b7", *tenant, "--json")).json
    assert (held["state"], held["id"]) == ("happened", first.json["id"])
    assert (await shop.run("limits", *tenant)).out.splitlines()[1].split() == [
        *("credits", "10.5", "100", "1", "day", "ctx.user=li")
    ]
    assert (await shop.run("limits", "credits", "--per", "wang", *tenant, "--json")).json == []

    await shop.start("free-key", "credit", "B7", "--reason", "x", *tenant).refused("NAME=VALUE")
    await shop.start("free-key", "credit", "order=B7", "--reason", " ", *tenant).refused("reason")
    await shop.run("free-key", "credit", "order=B7", "--reason", "It bounced.", "--not-happened", *tenant)
    assert "li freed it" in (await shop.run("key", "credit", "order=B7", *tenant)).out
    assert "reason=It bounced." in (await shop.run("audit", first.json["id"], *tenant)).out
    await shop.run("audit", first.json["id"], "--verify", *tenant)
    assert await credit(shop, "B7", 100, user="li", tenant=tenant[1]) == "ok"

    await shop.run("forget", "--user", "li", *tenant)
    assert [(each["used"], each["per"]) for each in (await shop.run("limits", *tenant, "--json")).json] == [("100", {})]


async def test_a_write_left_in_doubt_is_settled_after_its_run_has_ended(shop, temporal):
    tenant = unique()
    run = await shop.client.start(request(("credit", {"order": "lost", "amount": 60})), tenant=tenant)
    call = await waiting(run)
    await temporal.get_workflow_handle(run.id).terminate()
    assert "may or may not" in (await shop.run("key", "credit", "order=lost", "--tenant", tenant)).out
    await shop.run("settle", call.call_id, "not_happened", "--reason", "Never came.", "--tenant", tenant)
    assert await credit(shop, "C1", 100, tenant=tenant) == "ok"


async def test_a_waiting_call_shows_its_preview_and_its_limit_and_a_dry_run_asks_nobody(shop):
    tenant, asked = unique(), request(("credit", {"order": (order := unique()), "amount": 150}))
    dry = await shop.run("run", shop.name, asked, "--tenant", tenant, "--dry-run")
    assert "dry run left out" in dry.out and "would wait for approval by finance" in dry.out
    run = await shop.client.start(asked, tenant=tenant)
    await waiting(run)
    listing = (await shop.run("approvals", "--tenant", tenant)).out
    assert '| status: "delivered"' in listing and "Limit credits: 0 of 100 is used, and this call adds 150" in listing
    await run.cancel()
    assert not shop.effects(order)
