"""What the ledger lists, and what pruning leaves of it."""

import csv
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from surecall import Client, SurecallError
from surecall.admin import pruning
from surecall.core.amounts import only_amounts
from surecall.store import write_records
from surecall.store.tenants import TenantStore
from surecall.store.write_records import Filters, Totals
from surecall.testing import approve, call
from tests.ledger.conftest import Bank, called
from tests.support import on_both_databases, waiting


@on_both_databases
async def test_each_write_is_listed_with_its_state_and_can_be_filtered(bank, serve, store, monkeypatch):
    monkeypatch.setattr(write_records, "_PAGE", 2)
    child = Bank().agent(call("voucher", text="长" * 20_000), "Sent.").as_tool("Sends.", name="clerk")
    refund = call("refund", order="A1", amount=5, currency="EUR", card="4111-secret")
    client = await serve(bank.agent(refund, call("clerk", request="Send it."), "Done.", more=[child]))
    run = await client.start("Refund A1.", user="Émile")
    await approve(run, by="li")
    result = await run.wait()
    await called(client, "credit", customer="a", amount="1.50", note="refuse")
    await called(client, "credit", customer="b", amount="2.25", note="crash")
    await called(client, "credit", customer="b", amount=1)  # refused, so it is no write
    await called(client, "credit", tenant="acme", customer="c", amount=1)
    await waiting(await client.call_tool("wire", {"reference": "W1"}))

    paid, sent, failed, doubt, wire = await client.writes()
    assert paid.model_dump(exclude={"at", "release"}) == {
        "call_id": result.calls[0].call_id,
        "run_id": result.run_id,
        "tenant": "",
        "user": "Émile",
        "tool": "refund",
        "state": "happened",
        "arguments": {"order": "A1", "amount": 5, "currency": "EUR", "card": "********"},
        "result": "Refunded A1.",
        "approved_by": ["li"],
        "idempotency_key": bank.keys["A1"],
        "reference": "",
    }
    assert sent.arguments == {"text": "长" * 20_000}
    assert (failed.state, failed.result, doubt.state, doubt.result) == ("failed", "No account of a.", "in_doubt", None)
    assert (wire.state, wire.reference) == ("deferred", "W1")

    today = datetime.now(UTC).date()
    assert [each async for each in client.writes(user="ÉMILE")] == await client.writes(run=run.id) == [paid, sent]
    assert await client.writes(run=sent.run_id) == await client.writes(tool="voucher") == [sent]
    assert await client.writes(since=sent.at + timedelta(microseconds=1), until=today, state="In doubt") == [doubt]
    assert await client.writes(until=paid.at.date() - timedelta(1)) == await client.writes(user="nobody") == []
    assert [each.arguments["customer"] for each in await client.writes(tenant="acme")] == ["c"]
    store.skip_time(365 * 86400)
    assert [each.tool for each in await client.writes(state="in_doubt")] == ["credit", "wire"]
    with pytest.raises(SurecallError, match="state: choose one of"):
        await client.writes(state="paid")


async def test_a_client_that_has_not_got_the_workers_store_says_so(temporal, tmp_path):
    with pytest.raises(SurecallError, match="no worker has used the store"):
        await Client(temporal, "shop").writes(database_url=f"sqlite:///{tmp_path}/other.db")


async def test_totals_keep_currencies_apart_and_an_export_stays_text(bank, serve, store):
    client = await serve(bank.agent())
    for order, amount, currency in (("=1+1", 3000, "JPY"), ("B", 5, "eur"), ("C", -7, "EUR")):
        run = await client.call_tool("refund", {"order": order, "amount": amount, "currency": currency}, user="@ann")
        await approve(run, by="+li")
        await run.wait()
    for customer in "ab":
        await called(client, "credit", customer=customer, amount="0.10")
    (totals := Totals()).add(await client.writes())
    assert [(each.tool, each.currency, each.count, each.sum) for each in totals.rows] == [
        ("credit", "", 2, Decimal("0.2")),
        ("refund", "EUR", 2, -2),
        ("refund", "JPY", 1, 3000),
    ]
    pages = write_records.pages(TenantStore(store, ""), Filters(tool="refund"), UTC)
    text = "".join([each async for each in write_records.as_csv(pages, "arguments.amount")])
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [(row["user"], row["approved_by"], row["arguments.amount"]) for row in rows] == [
        ("'@ann", "'+li", amount) for amount in ("3000", "5", "-7")
    ]


async def test_pruning_leaves_the_accounts_and_no_words(bank, serve, store):
    client = await serve(bank.agent())
    run = await client.call_tool("refund", {"order": "A1", "amount": 5, "currency": "EUR"}, user="ann")
    await approve(run, by="li")
    run_id, (before,) = (await run.wait()).run_id, await client.writes()
    assert await store.write(pruning.delete_run, run_id)
    erased = {"user": "", "result": "[erased]", "arguments": before.arguments | {"order": "[erased]"}}
    assert await client.writes(run=run_id) == [before.model_copy(update=erased)]


def test_amounts_are_told_from_other_numbers():
    kept = {
        "amount": "4711",
        "totalCents": 123456789,
        "金额": 8,
        "rate": "0.5",
        "days": 3,
        "currency": "EUR",
        "x": None,
    }
    gone = {"phone": 5551234, "customerId": 7, "zip": "10115", "born": 19900101, "订单号": 7, "note": "5", "paid": True}
    gone |= {"account_number": 12, "lat": 52.5, "currency_note": "ask eva", "other": 4711}
    erased = only_amounts({**kept, "lines": [gone], "shares": {"eva@example.com": 1}}, lambda text: text == "4711")
    assert erased == {**kept, "lines": [dict.fromkeys(gone, "[erased]")], "shares": {"[erased] 1": 1}}
