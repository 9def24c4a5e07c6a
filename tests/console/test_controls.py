"""The other kinds of wait, and what an admin can do."""

import pytest

from surecall import Approval, Deferred, Undo, tool
from surecall.testing import call
from surecall.tools import ask_user
from tests.console.shop import decide, inbox_of, words
from tests.support import eventually, outcomes, scripted


@pytest.fixture
def tools(shop):
    @tool(effect="write")
    def pay(order: str) -> str | Deferred:
        """Ask the bank to pay."""
        return Deferred(f"bank-{order}", timeout=600)

    @tool(effect="write", undo=Undo(lambda: shop.done.append("unbooked")))
    def book() -> str:
        """Book a courier."""
        shop.done.append("booked")
        return "booked"

    @tool(effect="dangerous", approval=Approval(approvers=["finance"], escalate_after=1, escalate_to=["director"]))
    def waive() -> str:
        """Waive the fee."""
        return "waived"

    return [pay, book, waive, ask_user]


async def test_only_a_callback_account_of_the_tenant_ends_an_external_wait(shop, serve, tools, visitor):
    shop.client = await serve(scripted(tools))
    run, waiting = await shop.ask("pay", tenant="acme", order="1")
    ann, bank = await visitor("ann", "admin", tenant="acme"), await visitor("bank", "callback", tenant="acme")
    stranger = await visitor("bank", "callback", tenant="globex")
    for path in ("/controls", f"/calls/{waiting.call_id}", f"/runs/{run.id}"):
        page = await words(ann, path)
        assert "Waiting for a result from outside" in page and "bank-1" in page and "Approve" not in page
        assert "等待外部结果" in await words(ann, path, "zh")
    assert (await inbox_of(ann), (await decide(ann, waiting)).status_code) == ([], 409)

    def complete(who, **fields):
        return who.post("/api/completions", json={"reference": "bank-1", **fields})

    refused = [complete(ann, result="x"), complete(stranger, result="x", tenant="acme"), complete(stranger, result="x")]
    assert [(await each).status_code for each in (*refused, complete(bank))] == [403, 403, 409, 422]
    assert (await complete(bank, reference="bank-2", error="no funds")).json() == {"state": "stored"}
    assert (await complete(bank, result="paid")).json() == {"state": "delivered"}
    assert (await complete(bank, result="again")).json() == {"state": "repeated"}
    assert (await run.wait()).output == "paid"
    assert outcomes(await (await shop.client.call_tool("pay", {"order": "2"}, tenant="acme")).wait()) == ["failed"]
    page = await words(ann, f"/runs/{run.id}")
    assert "From outside" in page and "The audit verifies" in page


async def test_a_question_is_shown_and_an_escalated_call_reaches_its_new_approvers(shop, serve, tools, visitor):
    shop.client = await serve(scripted(tools, call("ask_user", question="Which <order>?"), call("waive"), "Done."))
    run = await shop.client.start("Help", user="ann")
    question, ann, zhao = await shop.listed(run), await visitor("ann"), await visitor("zhao", "director")
    page = await words(ann, f"/calls/{question.call_id}")
    assert "Which <order>?" in page and "For ann to answer" in page and "Approve" not in page
    assert (await decide(ann, question)).status_code == 409
    await run.say("The red one", call_id=question.call_id)
    await eventually(lambda: inbox_of(zhao))
    assert "Escalated" in await words(zhao, "/")
    await decide(zhao, await shop.listed(run))
    await run.wait()
    page = await words(ann, f"/runs/{run.id}")
    assert "The user answered: The red one" in page and "The audit verifies" in page


async def test_an_admin_pauses_resumes_undoes_and_cancels(shop, serve, tools, visitor):
    agent = scripted(tools, call("book"), "Done.", max_steps=1)
    shop.client = await serve(agent)
    admin, ann = await visitor("root", "admin", tenant="acme"), await visitor("ann", tenant="acme")
    staff, scope = await visitor("ops", "admin", all_tenants=True), {"agent": agent.name, "tool": "book"}
    admin.follow_redirects = True

    async def outcome(tenant):
        return outcomes(await (await shop.client.call_tool("book", tenant=tenant)).wait())

    mistyped = await admin.post("/controls/pause", data={**scope, "tool": "bok", "reason": "a typed reason"})
    assert mistyped.status_code == 422 and "Did you mean book?" in mistyped.text
    assert "a typed reason" in mistyped.text and "Nothing is paused" in mistyped.text
    assert "No new write" in (await admin.post("/controls/pause", data=scope)).text
    assert (await outcome("acme"), await outcome("")) == (["paused"], ["ok"])
    await admin.post("/controls/unpause", data=scope)
    everywhere = {**scope, "every_tenant": "true"}
    await staff.post("/controls/pause", data={**everywhere, "reason": "an incident"})
    page = await words(admin, "/controls")
    assert "book All tenants" in page and "incident" not in page and "Unpause" not in page
    assert [(await admin.post("/controls/unpause", data=each)).status_code for each in (scope, everywhere)] == [
        409,
        403,
    ]
    await staff.post("/controls/unpause", data=everywhere)

    shop.done.clear()
    run = await shop.client.start("Book", user="ann", tenant="acme")
    result = await run.wait()
    assert (result.status, "Resume the run" in await words(admin, f"/runs/{run.id}")) == ("limit_reached", True)
    for path in ("/controls/pause", f"/runs/{result.run_id}/resume", f"/runs/{result.run_id}/undo"):
        assert (await ann.post(path, data=scope)).status_code == 403
    for action, sign in (("resume", "root resumed the run"), ("undo", "book.undo")):
        (await admin.post(f"/runs/{result.run_id}/{action}")).raise_for_status()
        await shop.client.run(f"{action}-{result.run_id}", tenant="acme").wait()
        page = await words(admin, f"/runs/{run.id}")
        assert sign in page and "The audit verifies" in page and "Completed" in page
    assert shop.done == ["booked", "unbooked"]
    assert (await admin.post(f"/runs/{result.run_id}/cancel")).status_code == 409

    run, waiting = await shop.ask("pay", tenant="acme", order="1")
    await admin.post(f"/runs/{waiting.run_id}/cancel")
    assert (await run.wait()).status == "cancelled"
    page = await words(admin, f"/runs/{run.id}")
    assert "was cancelled" not in await words(admin, f"/runs/{run.id}", "zh")
    assert "root asked to cancel" in page and "The audit verifies" in page and "never ran" not in page
