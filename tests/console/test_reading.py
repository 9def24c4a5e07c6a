"""A run's page says what happened, and only what is known."""

import asyncio
import re

import pytest
from sqlalchemy import text

from surecall import tool
from surecall.store import journal
from surecall.store.journal import Entry
from surecall.testing import call
from tests.console.shop import decide, events, words
from tests.support import idle, scripted

VERIFIES, BROKEN = "The audit verifies", "The audit does not verify"
CHILD = "(SELECT id FROM surecall_runs WHERE id != root_id)"
TAMPERINGS = {
    f"UPDATE surecall_journal SET data = replace(data, '\"li\"', '\"wang\"') WHERE run_id = {CHILD}": "was changed",
    "DELETE FROM surecall_runs WHERE id != root_id": "its records were removed",
    "UPDATE surecall_runs SET user = 'bob' WHERE id = root_id": "user was changed",
    "UPDATE surecall_runs SET agent = 'other' WHERE id != root_id": "agent was changed",
    "UPDATE surecall_runs SET status = 'failed'": "status was changed",
    "UPDATE surecall_messages SET text = replace(text, 'ORD1', 'ORD2') WHERE role = 'user'": "the message of record",
    "UPDATE surecall_messages SET text = 'no JSON' WHERE role = 'user'": "the message of record",
    "DELETE FROM surecall_messages": "the message of record",
    "UPDATE surecall_artifacts SET body = CAST('[]' AS BLOB)": "the stored result of record",
    "UPDATE surecall_journal SET at = 'noon' WHERE seq > 2": "Changed since it was written",
    "UPDATE surecall_journal SET at = 1e300 WHERE data LIKE '%settled%'": "Changed since it was written",
    "UPDATE surecall_journal SET data = '[1]' WHERE seq > 2": "was changed",
    "UPDATE surecall_journal SET data = replace(data, 'started', 'call')": "record 1 was changed",
}


@pytest.mark.slow
async def test_a_family_is_read_and_verified_as_one(shop, serve, visitor, store):
    child = shop.agent([call("orders"), call("refund", order="ORD1")], "Refunded.")
    front = await serve(scripted([child.as_tool("Refunds.", name="refunds")], call("refunds", request="ORD1"), "Done."))
    run = await front.start("Refund ORD1", user="ann")
    waiting, li = await shop.listed(run), await visitor("li", "finance", "auditor")
    await decide(li, waiting)
    result, path = await run.wait(), f"/runs/{run.id}"
    page = await words(li, path)
    assert VERIFIES in page
    assert f"Writes refund order: ORD1 Succeeded By the agent {child.name}. li approved" in page
    assert f"The run of {child.name}" in page and re.search(r"Took \d", page)
    assert "refund order: ORD1 Succeeded It was done. li approved" in await words(li, f"/calls/{waiting.call_id}")
    assert "Never ran" not in await words(li, "/tools")

    def swap(connection, source, target):
        for table in ("runs", "journal", "messages", "artifacts"):
            connection.execute(text(f"CREATE TABLE IF NOT EXISTS {target}_{table} AS SELECT * FROM {source}_{table}"))
            connection.execute(text(f"DELETE FROM {target}_{table}"))
            connection.execute(text(f"INSERT INTO {target}_{table} SELECT * FROM {source}_{table}"))

    await store.write(swap, "surecall", "kept")
    for statement, problem in TAMPERINGS.items():
        await store.write(lambda connection, sql=statement: connection.exec_driver_sql(sql))
        page = await words(li, path)
        assert BROKEN in page and problem in page and VERIFIES not in page, statement
        assert (await li.get("/runs")).status_code == 200
        await store.write(swap, "kept", "surecall")

    forged = Entry(1e9, "decision", "", "", {"by": "wang", "accepted": True})
    await store.write(journal.append, result.run_id, [forged])
    for member in (run.id, waiting.run_id):
        assert VERIFIES not in await words(li, f"/runs/{member}")
    assert (await words(li, path)).count("Not covered by the seal") == 1


@pytest.mark.slow
async def test_long_values_are_paged_and_can_be_downloaded(serve, visitor):
    rows = [{"编号": number, "名称": "北京烤鸭"} for number in range(20_000)]

    @tool(effect="read")
    def table() -> list[dict]:
        """Every row."""
        return rows

    @tool(effect="read", max_chars=50_000)
    def essay() -> str:
        """A long text."""
        return "x" * 40_000 + "the end"

    run = await (await serve(scripted([table, essay], [call("table"), call("essay")], "Done."))).start("Hi", user="ann")
    await run.wait()
    ann = await visitor("ann")
    page = (await ann.get(f"/runs/{run.id}")).text
    stored, record = re.search(r'href="(/results/[^"]+)"', page)[1], re.findall(r'href="(/records/[^"]+/result)"', page)
    assert "Rows 501 to 1000 of 20000" in await words(ann, f"{stored}?page=2")
    assert len((await ann.get(stored)).text) < 100_000
    assert (await ann.get(stored, params={"view": "file"})).json() == rows
    assert (await ann.get(stored, params={"page": 41})).status_code == 404
    assert "the end" not in page and "the end" in await words(ann, f"{record[-1]}?page=2")
    missing = await ann.get(f"/runs/{run.id}?page=99")
    assert missing.status_code == 404 and "no such page" in missing.text


@pytest.mark.slow
async def test_a_write_that_did_not_succeed_shows_in_the_list_and_the_header(shop, visitor):
    await shop.open()
    (rejected, first), (cancelled, _) = await shop.ask(user="émile"), await shop.ask(user="émile")
    invalid = await shop.client.call_tool("refund", {"order": "ORD1", "amount": -1}, user="émile")
    emile, li = await visitor("Émile"), await visitor("li", "finance", "auditor")
    await decide(li, first, "reject")
    await cancelled.cancel()
    for run, outcome in ((rejected, "Rejected"), (cancelled, "Cancelled"), (invalid, "Invalid arguments")):
        await run.wait()
        for path in ("/runs", f"/runs/{run.id}"):
            page = (await emile.get(path)).text
            assert f"refund: {outcome}" in page and '"badge good">Completed' not in page
    page = await emile.get(f"/runs/{cancelled.id}")
    assert "never ran" in page.text and 'class="failed"' not in page.text
    assert 'class="mistake" title' not in (await li.get("/tools")).text


async def test_a_link_to_a_call_opens_its_page_and_each_message_stands_with_its_answer(shop, visitor, monkeypatch):
    monkeypatch.setattr("surecall.console.run_pages._STEPS_A_PAGE", 3)
    await shop.open(call("close_account"), "Answer 1", "Answer 2")
    run = await shop.client.start("Question 1", user="ann", keep_open=True)
    waiting, ann = await shop.listed(run), await visitor("ann")
    link = re.search(r'href="([^"]+)">View run', (await ann.get("/")).text)[1]
    assert f'id="{waiting.call_id}"' in (await ann.get(link)).text
    assert f'id="{waiting.call_id}"' not in (await ann.get(f"/runs/{run.id}")).text

    monkeypatch.setattr("surecall.console.run_pages._STEPS_A_PAGE", 100)
    await run.say("Question 2")
    await idle(run, 1)
    await decide(ann, waiting)
    await idle(run, 2)
    timeline = (await words(ann, f"/runs/{run.id}")).partition("Timeline")[2]
    assert re.findall(r"(?:Question|Answer) \d\b", timeline) == ["Question 1", "Question 2", "Answer 1", "Answer 2"]


@pytest.mark.slow
async def test_a_session_is_found_decided_and_verified_like_a_run(shop, visitor, open_agent):
    await shop.open(name=open_agent)
    ann, li = await visitor("ann"), await visitor("li", "finance")
    session = await shop.client.session(user="ann")
    await session.say("What did I buy?")
    await session.call("orders")
    await session.say("Refund ORD3, the teapot")
    refund = asyncio.create_task(session.call("refund", {"order": "ORD3"}))
    waiting = await shop.listed(session)
    assert "Refund ORD3, the teapot" in await words(li, "/")
    await decide(li, waiting)
    assert (await refund).outcome == "ok"
    assert (await ann.get(f"/api/runs/{session.id}")).json()["state"] == "idle"
    assert (await ann.post(f"/api/runs/{session.id}/say", json={"message": "Nobody would answer"})).status_code == 409
    await session.close()
    await session.wait()

    assert "What did I buy? Completed" in await words(li, "/runs?q=teapot&approver=li")
    page = await words(li, f"/runs/{session.id}")
    assert VERIFIES in page and "Writes refund order: ORD3 Succeeded li approved" in page
    assert re.search("The session began.*What did I buy.*orders.*the teapot.*refund.*The run ended", page)
    assert "Tokens" not in page and "Told the model" not in page
    starts = [each.get("toolCallName") or each.get("role") for _, each in await events(ann, session.id)]
    assert [each for each in starts if each] == ["user", "orders", "tool", "user", "refund", "tool"]

    wordless = await shop.client.session(user="ann", turnless=True)
    refund = asyncio.create_task(wordless.call("refund", {"order": "ORD9"}))
    waiting = await shop.listed(wordless)
    assert "代表 ann 发起 请核对 order" in await words(li, "/", "zh")
    assert "A session of tool calls Open" in await words(li, "/runs")
    await decide(li, waiting, "reject")
    await refund


async def test_a_write_that_timed_out_is_not_said_never_to_have_run(serve, visitor):
    @tool(effect="write", idempotent=True, timeout=0.05, retries=1)
    async def slow() -> str:
        """Outlast the timeout."""
        return await asyncio.Event().wait()

    client = await serve(scripted([slow], unknown_outcome_timeout=0.1))
    await (await client.call_tool("slow")).wait()
    page = await words(await visitor("eve", "auditor"), "/tools")
    assert "Calls: 1 0% succeeded" in page and "Never ran" not in page
