import asyncio
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from tests.console.shop import button
from tests.support import outcomes


@pytest.mark.slow
async def test_signing_in_from_a_link_approving_by_keyboard_and_signing_out(shop, tab, token):
    run, call = await (await shop.open()).ask()
    page = await tab(path=f"/calls/{call.call_id}")
    await page.get_by_label("Access token").fill(await token("li", "finance"))
    await page.keyboard.press("Enter")
    await expect(page.locator("article")).to_contain_text("from the calling service")
    assert shop.done == []
    await page.get_by_role("link", name="Edit").focus()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Approved. The call is released to run.")).to_be_visible()
    assert outcomes(await run.wait()) == ["ok"]

    await button(page, "Sign out").click()
    await page.locator("#token").fill("a guess")
    await button(page, "Sign in").click()
    await expect(page.get_by_role("alert")).to_contain_text("wrong, revoked or expired")


@pytest.mark.slow
async def test_an_edit_changes_only_the_field_that_was_touched(shop, tab):
    kept = {"memo": "\r\none\r\ntwo\n", "extra": {"id": 2**70, "none": None, "text": "7\0"}, "pin": "hunter2!"}
    run, _ = await (await shop.open()).ask(amount=500, **kept)
    page = await tab("li", "finance")
    await page.get_by_role("link", name="Edit").click()
    for amount, problem in (("1,000", "Write a plain number"), ("-1", "greater than 0")):
        await page.get_by_label("amount").fill(amount)
        await button(page, "Save and approve").click()
        await expect(page.locator("main")).to_contain_text(problem)
    assert "hunter2" not in await page.content()
    await page.get_by_label("amount").fill("49.5")
    await button(page, "Save and approve").click()
    await run.wait()
    assert shop.done == [{"order": "ORD1", "amount": 49.5, **kept}]


@pytest.mark.slow
async def test_markup_stays_text_and_a_rejection_carries_its_reason_on_a_chinese_phone(shop, tab):
    markup = '</textarea><img src=x onerror="alert(1)">{{7*7}}'
    run, _ = await (await shop.open()).ask(memo=f"{markup}\u202e\u200b", extra={markup: markup}, user=markup)
    page = await tab("李", "finance", locale="zh-CN", viewport={"width": 340, "height": 700})
    await expect(page.locator("dt:text-is('memo') + dd")).to_have_text(f"{markup}U+202EU+200B")
    assert await page.locator("main img").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= 340
    await button(page, "拒绝…").click()
    await page.keyboard.type("金额不对\n")
    assert "金额不对" in (await run.wait()).calls[0].error
    await expect(page.get_by_text("已拒绝")).to_be_visible()
    await page.goto(f"/runs/{run.id}")
    await expect(page.locator(".timeline q")).to_have_text("金额不对")
    assert (await page.locator("main img").count(), shop.done) == (0, [])


@pytest.mark.slow
async def test_a_quorum_of_two_and_a_person_without_the_role(shop, tab):
    wang = await tab("wang", "finance")
    run, call = await (await shop.open(quorum=2)).ask()
    li, zhao = await tab("li", "finance"), await tab("zhao", "support")
    await expect(zhao.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert (await zhao.goto(f"/calls/{call.call_id}")).status == 404

    await button(li, "Approve").click()
    await expect(button(li, "You approved")).to_be_disabled()
    await expect(wang.locator(".votes")).to_contain_text("1 of 2 votes from finance · li")  # with no reload
    assert shop.done == []
    await button(wang, "Approve").click()
    assert outcomes(await run.wait()) == ["ok"]


@pytest.mark.slow
async def test_of_two_people_deciding_at_once_one_counts(shop, tab):
    run, _ = await (await shop.open()).ask()
    pages = [await tab(name, "finance", java_script_enabled=False) for name in ("li", "wang")]
    await asyncio.gather(*(button(page, "Approve").click() for page in pages))
    notices = [await page.locator(".notice.good, .notice.bad").get_attribute("class") for page in pages]
    await run.wait()
    assert (sorted(notices), len(shop.done)) == (["notice bad", "notice good"], 1)


@pytest.mark.slow
async def test_a_stale_page_cannot_approve_an_edited_call(shop, tab):
    run, call = await (await shop.open(quorum=2)).ask()
    stale, live = await tab("li", "finance", java_script_enabled=False), await tab("zhao", "finance")
    await run.decide(call.call_id, "approve", by="wang", roles=["finance"], arguments={"order": "ORD1", "amount": 5000})
    await button(stale, "Approve").click()
    await expect(stale.get_by_role("alert")).to_contain_text("has changed")
    await expect(stale.locator("article")).to_contain_text("5000")
    await expect(live.get_by_role("link", name="Show the new version")).to_be_visible()
    await expect(button(live, "Approve")).to_be_hidden()
    assert ((await run.status()).pending[0].votes, shop.done) == (["wang"], [])


@pytest.mark.slow
async def test_nothing_typed_is_lost_to_a_sign_in_or_a_refusal_and_a_notice_shows_once(shop, tab, token):
    run, call = await (await shop.open()).ask()
    page, secret = await tab(path=f"/calls/{call.call_id}/edit", timezone_id="Asia/Tokyo"), await token("li", "finance")

    async def sign_in(token):
        await page.locator("#token").fill(token)
        await page.keyboard.press("Enter")

    await sign_in("wrong")
    await expect(page.get_by_role("alert")).to_be_visible()
    await page.get_by_role("link", name="中文").click()
    await expect(button(page, "登录")).to_be_visible()
    await sign_in(secret)
    await page.get_by_label("amount").fill("-1")
    await page.get_by_label("memo").fill("很长的说明")
    await button(page, "保存并批准").click()
    await expect(page.get_by_label("amount")).to_have_accessible_description(re.compile("必须大于 0"))

    await page.get_by_label("amount").fill("2")
    await page.context.clear_cookies(name=re.compile("session"))
    await button(page, "保存并批准").click()
    await button(page, "English").click()
    await expect(page.get_by_text("What you filled in is kept.")).to_be_visible()
    await sign_in(secret)
    await button(page, "Send it now").click()
    await expect(page.locator("#decision-outcome")).to_contain_text("Approved")
    await page.reload()
    await expect(page.locator("#decision-outcome")).to_have_count(0)
    await run.wait()
    assert (shop.done[0]["amount"], shop.done[0]["memo"]) == (2, "很长的说明")

    today = datetime.now(ZoneInfo("Asia/Tokyo"))
    await page.goto("/runs?tool=refund")
    await page.get_by_label("From").fill(f"{today - timedelta(minutes=5):%Y-%m-%d}")
    await button(page, "Apply").click()
    await expect(page).to_have_url(re.compile(r"/runs\?tool=refund&since=[-\d]+&zone=Asia%2FTokyo$"))
    await page.locator(".rows a").click()
    await expect(page.locator(".timeline time").first).to_contain_text(str(today.year))
