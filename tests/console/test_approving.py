"""A decision is bound to all that the person saw, and each page says what became of it."""

import re
from decimal import Decimal
from typing import Annotated

import pytest
from playwright.async_api import expect
from pydantic import Field

from surecall import Approval, Limit, OutcomeUnknown, tool
from surecall.store import pending
from surecall.testing import call
from tests.console.shop import PHONE, button, decide, words
from tests.support import eventually, idle, on_both_databases, outcomes, scripted

FINANCE = Approval(approvers=["finance"])


@pytest.fixture
async def bank(shop, serve):
    def rule(amount):
        return Approval(approvers=["director"]) if amount > 1000 else FINANCE

    @tool(effect="write", approval=rule, limits=[Limit("daily", most=300, sum="amount", beyond=FINANCE)])
    def pay(
        payee: Annotated[str, Field(max_length=5)],
        amount: Annotated[Decimal, Field(gt=0)],
        days: Annotated[int, Field(le=30)] = 1,
        copies: Annotated[int, Field(le=3)] = 1,
    ) -> str:
        """Pay someone."""
        shop.done.append((payee, amount))
        return "paid"

    @tool(effect="dangerous", approval=Approval(approvers=["finance"], quorum=2))
    def wire() -> str:
        """Wire the money."""
        raise OutcomeUnknown("the line went dead")

    shop.client = await serve(scripted([pay, wire]))
    return shop


async def approved(bank, **arguments):
    run, waiting = await bank.ask("pay", **arguments)
    await run.decide(waiting.call_id, "approve", by="wang", roles=["finance"])
    assert outcomes(await run.wait()) == ["ok"]


@on_both_databases
async def test_an_equal_write_made_meanwhile_is_shown_before_any_approval_counts(bank, tab, visitor, store):
    asked = [await bank.ask("pay", payee="eva", amount=50) for _ in range(3)]
    (opened, first), (stale, second), (by_code, third) = asked
    page = await tab("li", "finance", path=f"/calls/{second.call_id}", java_script_enabled=False)
    await approved(bank, payee="eva", amount=50)

    await button(page, "Approve").click()
    await expect(page.get_by_role("alert")).to_contain_text("has changed since you saw it")
    await expect(page.locator(".earlier")).to_contain_text("already")
    await expect(page.locator(".limit")).to_contain_text("50 of 300 used")
    await by_code.decide(third.call_id, "approve", by="li", roles=["finance"], digest=third.digest)
    assert (await eventually(lambda: store.read(pending.get, third.call_id))).earlier
    await page.goto(f"/calls/{first.call_id}")
    await expect(page.locator(".earlier")).to_contain_text("Its result: paid")
    assert len(bank.done) == 1

    await button(page, "Approve").click()
    assert (outcomes(await opened.wait()), len(bank.done)) == (["ok"], 2)
    await decide(await visitor("li"), await store.read(pending.get, second.call_id), "reject")
    assert outcomes(await stale.wait()) == ["rejected"]


async def test_a_limit_that_fills_while_a_call_waits_is_shown_on_the_open_inbox(bank, tab):
    run, _ = await bank.ask("pay", payee="eva", amount=200)
    page = await tab("li", "finance")
    await approved(bank, payee="max", amount=250)
    await page.evaluate("wake()")
    card = page.locator("article")
    await expect(card.get_by_role("button", name="Approve")).to_be_hidden()
    await card.get_by_role("link", name="Show the new version").click()
    await expect(card).to_contain_text("Over by 150")
    await button(page, "Approve").click()
    assert (outcomes(await run.wait()), len(bank.done)) == (["ok"], 2)


async def test_an_edit_is_checked_whole_and_is_no_approval_of_a_new_reason(bank, tab, visitor):
    await approved(bank, payee="eva", amount=20)
    run, waiting = await bank.ask("pay", payee="eva", amount=50)
    page, edit = await tab("li", "finance", viewport=PHONE), f"/calls/{waiting.call_id}/edit"
    await expect(page.locator(".converted")).to_have_count(0)  # 50 reaches the tool as a Decimal, which is no change

    async def save(**fields):
        for name, text in fields.items():
            await page.get_by_label(name, exact=True).fill(text)
        async with page.expect_navigation():
            await page.get_by_label("payee").press("Enter")

    await page.goto(edit)
    for days, problem in (("31", "30"), ("a week", "plain number")):
        await save(payee="too long", days=days, copies="4")
        for name, rule in (("payee", "5"), ("days", problem), ("copies", "3")):
            await expect(page.get_by_label(name)).to_have_accessible_description(re.compile(rule))
    await page.get_by_label("Reason for the change").fill("the invoice says 20")
    await page.get_by_role("link", name="中文").press("Enter")
    await expect(page.get_by_label("修改理由")).to_have_value("the invoice says 20")
    await page.get_by_role("link", name="English").press("Enter")
    await expect(page.get_by_label("days")).to_have_value("a week")

    await save(payee="eva", days="", copies="", amount="20")
    await expect(page.locator(".earlier")).to_contain_text("already")
    for amount, sign in (("500", "Over by 220"), ("5000", "from director")):
        await page.goto(edit)
        await save(amount=amount)
        await expect(page.locator("article")).to_contain_text(sign)
        await expect(page.locator("#decision-outcome")).to_contain_text("still waits for approval")
    history = await words(await visitor("li"), "/decided")
    assert (history.count("li edited"), "and approved" in history, len(bank.done)) == (3, False, 1)
    await run.cancel()


async def test_a_double_tap_is_one_taps_worth_and_a_reload_tells_the_same(bank, tab, visitor):
    runs = [(await bank.ask("pay", payee="eva", amount=amount))[0] for amount in (1, 2, 3, 4)]
    page = await tab("li", "finance", "admin", viewport={"width": 900, "height": 2000})

    clock = await page.context.new_cdp_session(page)
    await clock.send("Animation.enable")

    async def tap_twice(name):
        """The second tap lands where the next item's button has come to be."""
        await clock.send("Animation.setPlaybackRate", {"playbackRate": 0})  # however slow this machine is
        async with page.expect_navigation():
            await button(page, name).first.click()
        box = await button(page, name).first.bounding_box()
        await page.mouse.click(box["x"] + 5, box["y"] + 5)
        await expect(page.locator("form.held")).to_have_count(0)
        await clock.send("Animation.setPlaybackRate", {"playbackRate": 10})

    await tap_twice("Approve")
    await runs[0].wait()
    await expect(page.locator("article")).to_have_count(3)
    for box in (await page.get_by_label("Select").all())[:2]:
        await box.check()
    await button(page, "Approve selected").click()
    for _ in range(2):
        await expect(page.locator(".notice.good")).to_have_text(["Approved. The call is released to run."] * 2)
        await page.reload()
    await runs[1].wait(), await runs[2].wait()
    assert sorted(amount for _, amount in bank.done) == [1, 2, 3]

    admin, agent = await visitor("li"), (await bank.listed(runs[3])).agent
    for name in ("pay", "wire"):
        await admin.post("/controls/pause", data={"agent": agent, "tool": name})
    assert "No new write" not in await words(admin, "/runs")  # that notice was left for another page
    await page.goto("/controls")
    await tap_twice("Unpause")
    await page.reload()
    await expect(button(page, "Unpause")).to_have_count(1)


async def test_a_vote_that_an_edit_voids_is_shown_as_void_and_for_what_it_approved(shop, tab, visitor):
    await shop.open(quorum=2)
    run, waiting = await shop.ask(amount=50.0)
    li, wang = await visitor("li", "finance"), await visitor("wang", "finance")
    await decide(li, waiting)
    await decide(wang, waiting, arguments={"order": "ORD1", "amount": 500})
    page = await tab("li", path="/decided")
    await expect(page.locator(".rows li")).to_contain_text(re.compile(r"amount: 50\b.*li\s+approved\s+Void", re.S))
    assert "li approved Void · wang edited and approved" in await words(li, f"/runs/{run.id}")

    _, other = await shop.ask(amount=70.0)
    await decide(li, other)
    assert (await decide(wang, other, arguments={"order": "ORD1", "amount": 70})).json()["follows"] == "approved"
    assert "edited" not in await words(wang, f"/calls/{other.call_id}")


async def test_votes_that_disagree_say_who_said_what_and_what_is_still_needed(bank, tab, visitor):
    run, waiting = await bank.ask("wire")
    li, wang = await visitor("li", "finance"), await visitor("wang", "finance")
    await decide(li, waiting), await decide(wang, waiting)
    doubt = await bank.listed(run)
    await decide(li, doubt, "happened")
    page = await tab("wang", path=f"/calls/{doubt.call_id}")
    await expect(page.locator("article")).to_contain_text("1 to settle that it happened, or 2 that it did not")
    await expect(page.get_by_text("People disagree.")).to_have_count(0)
    await button(page, "It did not happen: run it again").click()
    said = "People disagree. li said that it happened. wang said that it did not. Votes still needed: 1 to settle"
    await expect(page.locator("article")).to_contain_text(said)
    assert "wire: Outcome unknown" in await words(li, "/runs")
    assert "认定已生效还需 1 票，认定未生效还需 1 票" in await words(li, "/", "zh")


async def test_the_approver_sees_what_the_user_has_said_since_and_a_withdrawn_call_leaves(shop, tab, visitor):
    await shop.open(call("refund", order="ORD1"), "At nine.", "As you wish.")
    run = await shop.client.start("Refund ORD1", user="ann", keep_open=True)
    waiting, page = await shop.listed(run), await tab("li", "finance")
    await button(page, "Reject…").click()
    await page.keyboard.type("too lat")
    await run.say("When do you open?")
    await idle(run, 1)
    await page.get_by_role("link", name="中文").click()
    await expect(page.locator("blockquote")).to_have_text(["Refund ORD1", "When do you open?"])
    await expect(page.get_by_label("拒绝的理由")).to_have_value("too lat")
    await expect(page.get_by_label("拒绝的理由")).to_be_visible()

    await run.decide(waiting.call_id, "reject", by="ann")
    await page.evaluate("wake()")
    await expect(page.get_by_text("暂无待办")).to_be_visible()
    li = await visitor("li")
    late = await li.post(f"/calls/{waiting.call_id}", data={"verdict": "approve", "digest": waiting.digest})
    assert (late.status_code, "took it back" in late.text, shop.done) == (409, True, [])
