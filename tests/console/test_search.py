from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select

from surecall.protocol.runs import RunRef
from surecall.store import indexing, runs, search, tables, terms
from surecall.store.tenants import TenantStore
from surecall.store.unit_of_work import UnitOfWork
from surecall.testing import call
from tests.console.shop import decide, words
from tests.support import on_both_databases


@pytest.mark.parametrize(
    ("text", "found", "not_found"),
    [
        ("请给订单ORD7退款，谢谢", ["退款", "订单 退款", "ord7", "#ＯＲＤ７", "ORD-7", "7", "款"], ["订款", "ORD77"]),
        ("Refund ORD-8, amount 7.", ["ord-8", "REFUND 7"], ["ORD-7", "refun"]),
        ("ORD-1042 costs 1.5", ["ORD1042", "ord_1042", "1042"], ["ORD104", "15"]),
        ("ORD1042 and A1B2", ["ORD-1042", "A1-B2"], ["ORD-104"]),
        ("Mail o'brien@corp.com ❤️", ["o'brien@corp.com", "corp.com", "❤"], ["bob@corp.com"]),
        ("Straße नमस्ते パスワードを変更", ["STRASSE", "नमस्ते", "パスワード"], ["नम"]),
    ],
)
def test_what_a_text_is_found_by(text, found, not_found):
    indexed = set(terms.of_text(text))
    assert [query for query in found + not_found if all(map(indexed.intersection, terms.of_query(query)))] == found


@on_both_databases
@pytest.mark.slow
async def test_runs_are_found_by_their_words_and_deeds_and_only_by_their_readers(shop, visitor, store):
    await shop.open(call("refund", order="ORD1", memo="broken teapot", pin="hunter2!"), "Done.")
    earlier = [{"role": "user", "text": "Good morning"}]
    chat = await shop.client.start("请给 ORD1 退款, my pin is hunter2!", user="ann", history=earlier)
    waiting = await shop.listed(chat)
    direct, own = await shop.ask("close_account", user="bob")
    foreign, _ = await shop.ask(tenant="acme", memo="teapot")
    li, bob, eve = await visitor("li", "finance"), await visitor("bob"), await visitor("eve", "auditor")
    staff = await visitor("root", "finance", all_tenants=True)

    async def found(person, **filters):
        return [run["id"] for run in (await person.get("/api/runs", params=filters)).raise_for_status().json()["runs"]]

    assert await found(eve, outcome="rejected") == []
    await decide(li, waiting, "reject", reason="too late")
    await decide(bob, own)
    await chat.wait(), await direct.wait()
    today = datetime.now(UTC).date()
    finding_the_chat = [
        *({"q": each} for each in ("退款", "teapot ord1", chat.id, waiting.call_id)),
        {"user": "ANN", "agent": waiting.agent, "status": "completed"},
        {"tool": "refund", "outcome": "rejected"},
        {"approver": "Li", "since": str(today - timedelta(1)), "until": str(today)},
    ]
    for filters in finding_the_chat:
        assert (await found(eve, **filters), await found(bob, **filters)) == ([chat.id], []), filters
    finding_nothing = [
        *({"q": each} for each in ("hunter2", "teapot kettle", '" OR * -', "a:* | b\0")),
        {"tool": "refund", "outcome": "ok"},
        {"since": str(today + timedelta(2))},
        {"until": "2020-01-01T08:00+08:00"},
    ]
    for filters in finding_nothing:
        assert await found(eve, **filters) == [], filters
    assert (await found(eve), await found(li), await found(bob)) == ([direct.id, chat.id], [chat.id], [direct.id])
    assert await found(staff, q="teapot") == [foreign.id, chat.id]
    for filters in ({"since": "last week"}, {"until": "9999-12-31"}, {"outcome": "nope"}, {"q": "x" * 300}):
        assert (await eve.get("/api/runs", params=filters)).status_code == 422

    assert "my pin is ********" in await words(eve, "/runs?q=teapot&tool=refund")
    page = await words(eve, f"/runs/{chat.id}?tool=refund&outcome=rejected")
    assert "my pin is ******** Completed" in page and "calls that you looked for" in page
    assert "Rejected li rejected too late" in await words(li, "/decided")
    assert "No decisions yet" in await words(eve, "/decided")

    await store.write(runs.delete_family, waiting.run_id)
    assert await found(eve, q="teapot") == []
    left = select(func.count()).select_from(tables.search)
    assert await store.read(lambda connection: connection.execute(left).scalar()) == 2


@on_both_databases
@pytest.mark.slow
async def test_pages_hold_each_run_once_and_a_huge_run_is_still_found(store, monkeypatch):
    def fill(connection):
        for number in range(60):
            run, text = RunRef(id=f"r{number:02}"), f"{'even' if number % 2 == 0 else 'odd'} number"
            runs.start(connection, run, run.id, "shop", text)
            work = UnitOfWork(run, "shop")
            work.request(text if number else f"{text} {' '.join(map(str, range(60_000)))}", trusted=True)
            work.save(connection)
        connection.execute(tables.runs.update().where(tables.runs.c.id < "r10").values(started_at=1e9))

    monkeypatch.setattr(search, "_NEWEST", 20)
    await store.write(fill)
    view, seen, before = TenantStore(store, ""), [], None
    assert await indexing.catch_up(view, 0) == 35
    assert await indexing.catch_up(view, 60) == 0
    for _ in range(4):
        page = await view.read(search.find, search.Filters(q="even"), UTC, 8, before)
        seen, before = seen + [run.id for run in page.runs], page.next
    assert (seen, before) == ([f"r{number:02}" for number in range(58, -1, -2)], None)
