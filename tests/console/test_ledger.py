import re

import pytest

from surecall.console import ledger
from surecall.testing import approve, call
from tests.ledger.conftest import Bank, called
from tests.support import on_both_databases


@pytest.fixture
def bank(database_url, monkeypatch):
    monkeypatch.setenv("SURECALL_DATABASE_URL", database_url)
    return Bank()


@on_both_databases
async def test_each_person_gets_the_writes_of_the_runs_that_they_may_read(bank, serve, visitor, monkeypatch):
    async def tools(*who, **where):
        person = await visitor(*who, **where)
        listed = [each["tool"] for each in (await person.get("/api/writes")).json()["writes"]]
        assert sum(each["count"] for each in (await person.get("/api/writes/totals")).json()) == len(listed)
        assert len((await person.get("/api/writes.csv")).text.splitlines()) == len(listed) + 1
        assert re.findall(r'<div><a href="/\w+/[^"]+"><code>(\w+)', (await person.get("/writes")).text) == listed[::-1]
        return listed

    client = await serve(bank.agent())
    run = await client.call_tool("refund", {"order": "<b>A1</b>", "amount": 5, "currency": "EUR"}, user="ann")
    await approve(run, by="li")
    await run.wait()
    await called(client, "credit", user="Bob", customer="b", amount=1)
    await called(client, "voucher", user="bob", tenant="acme", text="x")
    assert await tools("ann") == await tools("li", "finance") == ["refund"]
    assert (await tools("bob"), await tools("bob", tenant="acme")) == (["credit"], ["voucher"])
    assert await tools("nobody") == await tools("li", "finance", tenant="acme") == []
    assert await tools("cpa", "auditor") == ["refund", "credit"]
    assert await tools("staff", "auditor", all_tenants=True) == ["refund", "credit", "voucher"]
    assert (await (await visitor()).get("/api/writes")).status_code == 401

    cpa = await visitor("cpa")
    first = (await cpa.get("/api/writes?limit=1")).json()
    second = (await cpa.get("/api/writes", params={"limit": 1, "after": first["next"]})).json()
    assert first["writes"] + second["writes"] == [each.model_dump(mode="json") for each in await client.writes()]
    assert second["next"] is None and "<b>" not in (await cpa.get("/writes")).text
    for wrong in ("state=paid", "since=yesterday", "sum=amount", "after=x"):
        assert (await cpa.get(f"/writes?{wrong}")).status_code == 422
    monkeypatch.setattr(ledger, "_MOST_ADDED_UP", 1)
    assert "More than 1 writes match" in (page := (await cpa.get("/writes")).text) and "<table>" not in page


async def test_a_write_whose_run_has_ended_is_settled_from_anywhere(bank, serve, visitor, console):
    client, admin = await serve(bank.agent()), await visitor("root", "admin")
    runs = [await client.call_tool("credit", {"customer": each, "amount": 1, "note": "crash"}) for each in "abc"]
    by_python, by_api, by_page = [(await each.wait()).calls[0].call_id for each in runs]
    assert (await runs[0].decide(by_python, "happened", by="li")).accepted
    digests = {id: (await admin.get(f"/api/calls/{id}")).json()["digest"] for id in (by_api, by_page)}
    await admin.post(f"/api/calls/{by_api}/decision", json={"verdict": "not_happened", "digest": digests[by_api]})
    assert f'href="/calls/{by_page}"' in (await admin.get("/writes")).text
    form = {"verdict": "happened", "digest": digests[by_page]}
    await admin.post(f"/calls/{by_page}", data=form, headers={"Origin": console.url})
    states = {each.call_id: each.state for each in await client.writes()}
    assert states == {by_python: "happened", by_api: "failed", by_page: "happened"}


async def test_an_admin_erases_within_their_tenant_and_the_run_can_still_be_read(bank, serve, visitor):
    client = await serve(bank.agent(call("refund", order="A1", amount=5, currency="EUR"), "Done, Eva."))
    run = await client.start("I am Eva. Refund A1.", user="eva")
    await approve(run, by="li")
    result, eva = await run.wait(), {"user": "eva"}
    admin, stranger = await visitor("root", "admin"), await visitor("root", "admin", tenant="acme")
    assert (await (await visitor("cpa", "auditor")).post("/api/erasures", json=eva)).status_code == 403
    assert (await admin.post("/api/erasures", json=eva | {"tenant": "acme"})).status_code == 403
    assert (await admin.post("/api/erasures", json={})).status_code == 422
    assert (await stranger.post("/api/erasures", json=eva)).json()["deleted"] == []
    assert (await admin.post("/api/erasures", json=eva)).json()["deleted"] == [run.id]

    li = await visitor("li", "finance")
    for path in ("/runs", "/writes", "/decided", f"/calls/{result.calls[0].call_id}", f"/runs/{result.run_id}"):
        page = await li.get(path)
        assert page.status_code == 200 and not re.search(r"\b(eva|A1|None)\b", page.text, re.IGNORECASE), path
    assert "The audit verifies" in page.text and "erased the words" in page.text
    assert "Undo its writes" not in (await admin.get(path)).text
