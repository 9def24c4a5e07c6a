import re
from datetime import UTC, datetime

from surecall.store import pending
from tests.console.shop import decide, words
from tests.console.test_inbox import made_up
from tests.support import on_both_databases, outcomes


@on_both_databases
async def test_the_inbox_counts_filters_and_offers_nothing_for_an_expired_call(store, visitor, monkeypatch):
    calls = [made_up(f"c_{number:02}") for number in range(28)]
    calls[26] = calls[26].model_copy(update={"tool": "re_fund", "agent": "bank", "user": "Émile", "request": "\0"})
    calls[26].expires_at = datetime(2020, 1, 1, tzinfo=UTC)
    monkeypatch.setattr("surecall.store.inbox.set_listed", lambda *_: None)  # Temporal does not know these runs
    await store.write(lambda connection: [pending.put(connection, call) for call in calls])
    li = await visitor("li", "finance")
    assert "28 waiting for you" in await words(li, f"/?after={(await li.get('/api/inbox')).json()['next']}")
    for only in ({"tool": "RE_fund"}, {"agent": "bank"}, {"user": "émile"}):
        assert [call["call_id"] for call in (await li.get("/api/inbox", params=only)).json()["calls"]] == ["c_26"]
    assert "No call here" in await words(li, "/?tool=re%25")
    card = (await li.get("/calls/c_26")).text
    assert "has run out" in card and '<form method="post" action="/calls' not in card


async def test_of_several_decisions_each_has_its_own_digest_and_answer(shop, visitor):
    await shop.open(quorum=2)
    (_, plain), (edited_run, edited), (other_run, other) = [await shop.ask(amount=500) for _ in range(3)]
    li, wang = await visitor("li", "finance"), await visitor("wang", "finance")
    await decide(wang, edited, arguments={"order": "ORD1", "amount": 50})
    assert "wang changed this call. amount : 500 → 50" in await words(li, "/")

    versions = [f"{each.call_id}.{each.digest}" for each in (plain, edited)] + ["c_unknown.d"]
    page = (await li.post("/decisions", data={"call": versions, "verdict": "approve"})).text
    assert re.findall(r'class="notice (good|bad)"', page) == ["good", "bad", "bad"]
    assert (await edited_run.status()).pending[0].votes == ["wang"]

    choices = [(plain, "approve"), (other, "reject"), (edited, "approve")]
    body = [{"call_id": call.call_id, "digest": call.digest, "verdict": verdict} for call, verdict in choices]
    answers = (await wang.post("/api/decisions", json=body)).json()
    decided = [(each["state"], each["follows"]) for each in answers]
    assert decided == [("counted", "approved"), ("counted", "rejected"), ("refused", None)]
    assert outcomes(await other_run.wait()) == ["rejected"]
    assert (await wang.post("/api/decisions", json=body * 9)).status_code == 422
