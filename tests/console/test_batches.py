import re

import pytest
from playwright.async_api import expect

from surecall import Key
from surecall.store import pending
from tests.batches.bank import FINANCE, Bank, items
from tests.console.shop import PHONE, button
from tests.support import eventually, on_both_databases


async def listed(store, kind="approval"):
    return (await eventually(lambda: store.read(pending.oldest, 100, [kind])))[0]


def numbers(page):
    return list(map(int, re.findall(r'<th scope="row">(\d+)', page.text)))


@on_both_databases
async def test_an_approver_searches_the_items_and_drops_some(serve, store, visitor, database_url):
    bank = Bank(approval=FINANCE, key=Key("customer"))
    given = [*items(*range(1, 61)), {"customer": "c1", "amount": 5}, {"customer": "<b>%</b>", "amount": 2}]
    run = await (await serve(bank.agent())).call_many("credit", given, user="ops", tenant="east")
    call, li = await listed(store), await visitor("li", "finance", tenant="east")
    path = f"/batches/{call.batch.id}"
    inbox = (await li.get("/")).text
    assert ("1,832" in inbox, path in inbox, "c37" in inbox) == (True, True, False)
    assert numbers(await li.get(path)) == list(range(1, 51))
    assert numbers(await li.get(path, params={"to": "largest"}))[:3] == [60, 59, 58]
    assert numbers(await li.get(path, params={"show": "largest", "to": "refused"})) == [61]
    found = await li.get(path, params={"q": "%", "tick": 3})
    assert (numbers(found), "<b>" in found.text, 'name="tick" value="3"' in found.text) == ([62], False, True)
    for other in (await visitor("eve", "sales", tenant="east"), await visitor("wu", "finance", "admin", tenant="west")):
        assert [(await other.get(each)).status_code for each in (path, f"/api{path}")] == [404, 404]
    form = {"verdict": "approve", "digest": "stale", "tick": [3, 62]}
    assert (await li.post(path, params={"call_id": call.call_id}, data=form)).status_code == 409
    done = await li.post(path, params={"call_id": call.call_id}, data=form | {"digest": call.digest})
    assert done.status_code == 303
    assert (await run.wait()).counts == {"ok": 59, "duplicate": 1}
    assert "60 of 60 items have ended" in (await li.get(f"/runs/{run.id}", follow_redirects=True)).text
    answer = (await li.get(f"/api{path}", params={"after": 60})).json()
    assert [each["outcome"] for each in answer["items"]] == ["duplicate", "dropped"]


async def test_items_in_doubt_are_settled_together_by_those_who_may(serve, store, visitor):
    bank = Bank()
    bank.faults = dict.fromkeys(("c1", "c2", "c3"), KeyError("id"))
    run = await (await serve(bank.agent())).call_many("credit", items(1, 2, 3, 4), user="ops")
    path, ops = f"/batches/{(await run.wait()).run_id}", await visitor("ops")

    async def every():
        return re.search(r'name="every" value="(\w+)"', (await ops.get(path, params={"to": "outcome_unknown"})).text)[1]

    three = await every()
    auditor = await visitor("ann", "auditor")
    assert (await auditor.post(path, data={"verdict": "happened", "every": three})).status_code == 403
    assert (await ops.post(path, data={"verdict": "not_happened", "tick": 2})).status_code == 303
    assert (await ops.post(path, data={"verdict": "happened", "every": three})).status_code == 409
    assert (await ops.post(path, data={"verdict": "happened", "every": await every()})).status_code == 303
    assert (await ops.get(f"/api{path}")).json()["counts"] == {"ok": 3, "failed": 1}


async def test_its_user_may_pause_and_cancel_it_and_an_auditor_may_not(serve, visitor):
    bank = Bank()
    bank.gate.clear()
    run = await (await serve(bank.agent())).call_many("credit", items(*[1] * 15), user="ops")
    await eventually(lambda: len(bank.tries) == 10)
    path, ops = f"/batches/{run.id}", await visitor("ops")
    assert (await (await visitor("ann", "auditor")).post(f"{path}/pause")).status_code == 403
    await ops.post(f"{path}/pause")

    async def shows(text):
        return text in (await ops.get(path)).text

    await eventually(lambda: shows("Go on"))
    bank.gate.set()
    await eventually(lambda: shows("10 of 15 items"))
    await ops.post(f"{path}/cancel")
    assert (await run.wait()).counts == {"ok": 10, "not_run": 5}


@pytest.mark.slow
async def test_ticks_outlast_a_search_on_a_phone_and_the_page_follows_the_progress(serve, store, tab):
    bank = Bank(approval=FINANCE)
    bank.gate.clear()
    await (await serve(bank.agent())).call_many("credit", items(*range(1, 71)))
    await listed(store)
    page = await tab("li", "finance", viewport=PHONE)
    await page.get_by_role("link", name="Review the items").click()
    await page.get_by_label("Drop item 2", exact=True).check()
    await page.get_by_label("Search the items").fill("c66")
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.get_by_label("Drop item 66").check()
    await expect(page.locator(".bottom-bar")).to_contain_text("Items to drop: 2")
    await button(page, "Approve all but the ticked").click()
    await expect(page.locator("#progress")).to_contain_text("0 of 68 items")
    bank.gate.set()
    await expect(page.locator("#progress")).to_contain_text("68 of 68 items")
    assert {"c2", "c66"}.isdisjoint(bank.customers)
