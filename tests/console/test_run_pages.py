"""What a run's pages say is what its journal says, and all that they show is under its hash."""

import re

import pytest
from playwright.async_api import expect
from pydantic import SecretStr
from sqlalchemy import Text, type_coerce
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from surecall import ToolError, Undo, tool
from surecall.console.markdown import markdown
from surecall.store import executions, tables
from surecall.testing import call
from tests.console.shop import button, decide, words
from tests.support import eventually, on_both_databases, scripted

HISTORY = [{"role": "user", "text": "Order Z9 is broken"}, {"role": "assistant", "text": "Shall I refund it?"}]


@tool(effect="write")
def credit(order: str, amount: int) -> str:
    """Credit an order."""
    if amount > 100:
        raise ToolError("that is more than was paid")
    return "credited"


async def change(store, table, *which, **values):
    await store.write(lambda connection: connection.execute(table.update().where(*which).values(values)))


@on_both_databases
async def test_all_that_is_shown_is_verified_also_once_temporal_has_dropped_the_run(serve, store, visitor, temporal):
    client = await serve(scripted([credit], call("credit", order="ORD-1042", amount=5), "Credited."))
    run = await (await client.start("Yes please", user="ann", history=HISTORY)).wait()
    eve, path = await visitor("eve", "auditor"), f"/runs/{run.run_id}"
    messages, runs, journal = tables.messages, tables.runs, tables.journal
    page = await words(eve, path)
    assert "The audit verifies" in page and re.search("Order Z9 is broken.*Shall I refund it?.*Yes please", page)
    (listed,) = (await eve.get("/api/runs?q=ORD1042")).json()["runs"]

    async def each_change_is_found(clean):
        for table, column, which, value in (
            (messages, "text", (messages.c.role == "user") & (messages.c.note == "history"), "Order Z8 is broken"),
            (messages, "text", messages.c.role == "assistant", "Shall I refund all of it?"),
            (messages, "text", messages.c.role == "tool", "declined"),
            (runs, "started_at", runs.c.id == run.run_id, 1e9),
        ):
            query = table.select().with_only_columns(table.c[column]).where(which)
            before = await store.read(lambda connection, query=query: connection.execute(query).scalar_one())
            await change(store, table, which, **{column: value})
            assert "The audit does not verify" in await words(eve, path), value
            await change(store, table, which, **{column: before})
        assert clean in await words(eve, path)

    await each_change_is_found("The audit verifies")
    execution = WorkflowExecution(workflow_id=listed["id"], run_id=run.run_id)
    request = DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=execution)
    await temporal.workflow_service.delete_workflow_execution(request)

    async def is_gone():
        return await executions.describe(temporal, listed["id"]) is None

    await eventually(is_gone, 100)
    await each_change_is_found("history has expired")
    assert "历史已过期" in await words(eve, path, "zh")
    assert [each["id"] for each in (await eve.get("/api/runs?q=ord1042+z9")).json()["runs"]] == [listed["id"]]

    seqs = await store.read(lambda it: sorted(it.execute(journal.select().with_only_columns(journal.c.seq)).scalars()))
    await change(store, journal, journal.c.seq.in_([seqs[0], seqs[-1]]), at=5.0)
    page = (await eve.get(path)).text.partition('class="timeline"')[2]
    marked = ["Changed since it was written" in each for each in re.split(r'<li class="\w*" id=', page)[1:]]
    assert marked[0] and marked[-1] and not all(marked)
    await change(store, journal, journal.c.seq == seqs[1], data="{not JSON")
    await change(store, messages, messages.c.role == "user", text=type_coerce("{not JSON", Text))
    await change(store, runs, roles=type_coerce("{not JSON", Text))
    assert "Damaged" in await words(eve, "/runs") and "The audit does not verify" in await words(eve, path)


async def test_the_lists_say_what_happened_to_the_money_and_a_figure_opens_its_calls(serve, store, tab):
    turns = (call("credit", order="A1", amount=500), call("credit", order="A1", amount=50), "Done.")
    client = await serve(scripted([credit], *turns))
    await (await client.start("Credit A1", user="ann")).wait()
    await (await client.call_tool("credit", {"order": "B2", "amount": 5}, dry_run=True)).wait()
    old = await (await client.call_tool("credit", {"order": "C3", "amount": 5})).wait()
    page = await tab("eve", "auditor", path="/runs")
    _, dry, corrected = await page.locator(".rows li").all()
    await expect(corrected.locator(".badge")).to_have_text(["Completed", "credit: Succeeded"])
    await expect(dry).to_contain_text("Dry run")
    await expect(dry).not_to_contain_text("Succeeded")

    await change(store, tables.calls, tables.calls.c.root_id == old.run_id, at=1e9)
    await page.goto("/tools?days=1")
    await page.get_by_role("link", name="Calls: 3").click()
    await expect(page.locator(".rows li")).to_contain_text(["B2", "50", "more than was paid"])
    await expect(page.locator(".rows li")).to_have_count(3)


@pytest.mark.slow
async def test_a_long_result_is_a_table_with_headings_search_and_a_jump(serve, tab):
    @tool(effect="read", max_chars=300)
    def report(wide: bool) -> dict:
        """Report on the orders."""
        if wide:
            return {"items": [{f"field{column}": row for column in range(13)} for row in range(50)]}
        return {"columns": ["order", "paid"], "rows": [[f"ORD{row + 1}", row] for row in range(100_000)]}

    client = await serve(scripted([report], [call("report", wide=False), call("report", wide=True)], "See above."))
    run = await (await client.start("Report", user="ann")).wait()
    page = await tab("ann", path=f"/runs/{run.run_id}")
    long, wide = [await each.get_attribute("href") for each in await page.get_by_text("Whole stored result").all()]
    await page.goto(wide)
    await expect(page.get_by_role("columnheader")).to_have_count(14)
    await page.goto(long)
    await expect(page.locator("th[scope=col]")).to_have_text(["#", "order", "paid"])
    await page.get_by_label("Row number").fill("77777")
    await button(page, "Go to the row").click()
    await expect(page.locator("tr").nth(1)).to_have_text("77777ORD7777777776")
    await page.get_by_label("Search the rows").fill("ord9999")
    await page.keyboard.press("Enter")
    await expect(page.locator("#rows")).to_contain_text("11 of 100000 rows match")
    await expect(page.locator("tr").last).to_contain_text("ORD99999")


@pytest.mark.slow
async def test_the_answer_comes_first_and_each_call_shows_what_it_can(serve, tab, monkeypatch):
    @tool(effect="read")
    def log_in(phrase: SecretStr) -> str:
        """Log in."""
        return "welcome"

    helper = scripted([credit], "It weighs 3 kg.").as_tool("Knows parcels.", name="parcels")
    invented = [
        call("teleport", city="Paris", password="hunter2!", more={"phrase": "hunter3!"}),
        call("login", x="zq7"),
    ]
    client = await serve(scripted([helper, log_in], call("parcels", request="Weigh it"), invented, "**Three** kilos."))
    run = await (await client.start("How heavy?", user="ann")).wait()
    page = await tab("ann", path=f"/runs/{run.run_id}")
    await expect(page.locator(".stages > div", has_text="Returned").first).to_contain_text("It weighs 3 kg.")
    await expect(page.locator(".call-records", has_text="teleport").locator(".code").first).to_contain_text("Paris")
    assert not re.search("hunter|zq7", await page.content())
    monkeypatch.setattr("surecall.console.run_pages._STEPS_A_PAGE", 2)
    await page.reload()
    await expect(page.locator("#answer strong")).to_have_text("Three")


async def test_an_undo_names_who_asked_and_who_approved_and_what_it_left(shop, serve, tab, visitor):
    @tool(effect="dangerous", undo=Undo(lambda: "unbooked"))
    def book() -> str:
        """Book a courier."""
        return "booked"

    client = await serve(scripted([book, credit], call("book"), call("credit", order="A1", amount=5), max_steps=2))
    run = await client.start("Book and credit", user="ann")
    await decide(await visitor("ann"), await shop.listed(run))
    run_id = (await run.wait()).run_id
    page = await tab("root", "admin", path=f"/runs/{run_id}")
    await expect(page.get_by_text("Resume the run…")).to_be_visible()
    await page.get_by_text("Undo its writes…").click()
    await button(page, "Undo its writes").click()
    undo = client.run(f"undo-{run_id}")
    await decide(await visitor("root"), await shop.listed(undo))
    await undo.wait()
    await page.reload()
    await expect(page.locator("#undoing")).to_contain_text(
        re.compile(r"root asked to undo.*taken back:\s+credit", re.S)
    )
    await expect(page.locator(".rows li")).to_contain_text(["Undone", "Succeeded", "root approved"])
    await expect(page.locator(".call-records", has_text="book.undo")).to_contain_text("Put to root for approval")
    await expect(page.get_by_text("Resume the run…")).to_have_count(0)


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)><script>alert(1)</script>",
        "![a](https://example.com/a.png)",
        "[a](javascript:alert(1)) [b](/sign-out) [c](//example.com) [d](data:text/html,x) <javascript:alert(1)>",
        '```"><script>\n<script>\n```\n`<script>`',
        "|a|\n|-:|\n|<script>|",
        "> " * 5000 + "[" * 5000,
    ],
)
def test_markdown_loads_and_runs_nothing(text):
    assert not re.search(r'<img|<script|style=|href="(?!https://)', markdown(text))


def test_markdown_shows_where_a_link_leads_and_what_is_unseen():
    page = markdown("[your bank](https://bank.example@evil.example/x) a\u202eb")
    assert "(evil.example)" in page and "U+202E" in page
