import asyncio
import base64
import re
from datetime import timedelta

import pytest
from playwright.async_api import expect

from surecall import Agent, Approval, Deferred, Worker, tool
from surecall.models import AssistantMessage, Model, Reply
from surecall.testing import ScriptedModel, call
from surecall.tools import ask_user
from tests.console.shop import PHONE, button, inbox_of, words
from tests.support import eventually, on_both_databases, unique


@pytest.mark.slow
async def test_a_conversation_by_keyboard_with_a_question_and_a_confirmation(shop, tab, open_agent):
    turns = (call("ask_user", question="哪个<b>账户？"), call("close_account"), "已关闭。", "不客气。")
    await shop.open(*turns, name=open_agent, more_tools=[ask_user])
    page = await tab("ann", path="/chat", locale="zh-CN", viewport=PHONE)
    await expect(page.get_by_label("你的消息")).to_be_focused()
    await page.keyboard.type("关闭账户\n")
    await page.get_by_label("你的回答").fill("旧的")
    await page.keyboard.press("Enter")
    await expect(button(page, "批准")).to_be_visible()
    await page.reload()
    await page.get_by_label("你的消息").fill("谢谢")
    await button(page, "批准").press("Enter")
    await expect(page.get_by_role("log")).to_contain_text("已关闭。")
    await page.get_by_label("你的消息").press("Enter")  # what was typed has outlived the page
    said = ["关闭账户", "哪个<b>账户？", "旧的", "已关闭。", "谢谢", "不客气。"]
    await expect(page.locator(".chat .speech")).to_have_text(said)
    await expect(page.locator(".write")).to_contain_text("成功")
    await page.get_by_text("结束对话…").click()
    await button(page, "结束对话").click()
    await expect(page.get_by_label("你的消息")).to_be_hidden()
    await page.goto("/chat")
    await page.get_by_role("link", name="关闭账户").click()
    await expect(page.locator(".chat .speech")).to_have_text(said)


async def test_a_reply_shows_while_it_is_written_and_a_refused_message_is_kept(serve, visitor, open_agent):
    begun, release = asyncio.Event(), asyncio.Event()

    class Slow(Model):
        name = "slow"

        async def complete(self, request):
            await request.on_text("Half a")
            begun.set()
            await release.wait()
            return Reply(AssistantMessage("Half a sentence."))

    ann, admin, new = await visitor("ann"), await visitor("root", "admin"), {"id": "chat-1", "message": "Hello"}
    refused = await ann.post("/chat", data={**new, "agent": "another"})
    assert refused.status_code == 403 and "Hello</textarea>" in refused.text
    await ann.post("/chat", data={**new, "agent": open_agent})
    assert re.search("Hello Not read yet.*Temporal has your message", await words(ann, "/chat/chat-1"))
    await serve(Agent(name=open_agent, model=Slow()))
    await begun.wait()
    assert re.search("Half a .*Working… Stop", await words(ann, "/chat/chat-1"))
    release.set()
    run_id = (await ann.get("/api/runs/chat-1")).json()["run_id"]
    refused = await admin.post(f"/chat/{run_id}", data={"message": "Refund ORD9"})
    assert refused.status_code == 403 and "Refund ORD9</textarea>" in refused.text


async def say(page, text):
    await page.get_by_label("Your message").fill(text)
    await page.keyboard.press("Enter")
    await expect(page.locator(".speech.message").last).to_have_text(text)


async def test_the_conversation_goes_on_while_a_call_waits_and_each_write_has_its_mark(shop, tab, visitor, open_agent):
    @tool(effect="write")
    def pay() -> str | Deferred:
        """Ask the bank to pay."""
        return Deferred("bank-1", timeout=600, meanwhile="Submitted.")

    helper = shop.agent(call("refund", order="ORD2"), "It was refused.").as_tool("Pays out.", name="payouts")
    table = (
        "| Day | Opens |\n|---|--:|\n| Monday | **9** |\n\n- one\n\n```\n<b>\n```\n![x](/static/icon.svg) <img src=x>"
    )
    turns = [call("refund", order="ORD1"), table, "As you wish.", call("payouts", request="Refund ORD2"), "Sorry."]
    await shop.open(*turns, call("pay"), "On its way.", "It failed.", name=open_agent, more_tools=[helper, pay])
    page, li = await tab("ann", path="/chat", viewport=PHONE), await visitor("li", "finance")
    await say(page, "Refund ORD1")
    write = page.locator(".write").last
    await expect(write).to_contain_text("Waiting for finance")
    await say(page, "When do you open?")
    await expect(page.locator(".prose td.right strong")).to_have_text("9")
    await expect(page.locator(".prose li, .prose pre")).to_have_text(["one", "<b>"])
    await expect(page.locator(".chat img")).to_have_count(0)
    await expect(page.locator(".receipt")).to_have_text("Read")
    await page.get_by_label("Your message").fill("Refund ORD2")
    await button(page, "Take it back").click()
    await expect(write).to_contain_text(re.compile(r"Taken back.*Nothing was changed", re.S))
    await expect(page.get_by_role("log")).to_contain_text("As you wish.")
    assert await inbox_of(li) == []

    await page.get_by_label("Your message").press("Enter")  # what was typed has outlived the page
    (waiting,) = await eventually(lambda: inbox_of(li))
    digest = (await li.get(f"/api/calls/{waiting}")).json()["digest"]
    await li.post(f"/api/calls/{waiting}/decision", json={"verdict": "reject", "digest": digest, "reason": "too late"})
    await expect(write).to_contain_text(re.compile(r"ORD2.*Nothing was changed.*li\s+rejected\s+too late", re.S))
    await expect(page.get_by_role("log")).to_contain_text("Sorry.")
    await expect(page.get_by_role("log")).not_to_contain_text("Succeeded")

    await say(page, "Pay")
    await expect(write).to_contain_text("Its result comes later")
    await shop.client.complete("bank-1", error="no funds")
    await expect(write).to_contain_text(re.compile("Failed.*no funds", re.S))
    assert shop.done == []


async def test_a_message_counts_once_a_turn_can_be_stopped_and_nothing_is_lost(temporal, database_url, tab, open_agent):
    heard, release = [], asyncio.Event()

    class Slow(Model):
        name = "slow"

        async def complete(self, request):
            heard.append(request.messages[-1].text)
            if heard[-1].endswith("story"):
                await request.on_text("Once **upon**")
                await release.wait()
            return Reply(AssistantMessage(f"Answer {len(heard)}"))

    async def lose_the_reply(route):
        await route.fetch(max_redirects=0, headers={**route.request.headers, "origin": origin})
        await route.abort()

    options = {"database_url": database_url, "graceful_shutdown_timeout": timedelta(0), "max_cached_workflows": 0}
    page = await tab("ann", path="/chat")
    log, origin = page.get_by_role("log"), page.url.removesuffix("/chat")
    async with Worker(temporal, Agent(name=open_agent, model=Slow()), **options):
        await say(page, "Tell a story")
        await expect(page.locator("#draft strong")).to_have_text("upon")
        await button(page, "Stop").click()
        await expect(log).to_contain_text("You stopped the assistant here.")
        await expect(button(page, "Stop")).to_have_count(0)

        await page.route(
            page.url, lambda route: lose_the_reply(route) if route.request.method == "POST" else route.fallback()
        )
        await say(page, "Yes")
        await expect(page.get_by_role("alert")).to_contain_text("it will count once")
        await page.unroute_all(behavior="wait")
        await page.reload()
        await page.get_by_label("Your message").press("Enter")
        await expect(page.get_by_label("Your message")).to_have_value("")
        await say(page, "Yes")
        await expect(log).to_contain_text("Answer 3")
        await expect(page.locator(".speech.message")).to_have_text(["Tell a story", "Yes", "Yes"])

    await say(page, "Is anyone there?")
    await expect(page.locator(".receipt").last).to_have_text("Not read yet")
    await page.get_by_text("End the conversation…").click()
    await expect(page.get_by_text("You can then write no more in it.")).to_be_visible()


@pytest.mark.slow
async def test_a_file_reaches_the_model_as_it_is_or_the_user_is_told_why_not(serve, tab, visitor, open_agent):
    seen = []

    class Reader(Model):
        name = "reader"

        async def complete(self, request):
            seen.extend(request.messages[-1].attachments)
            return Reply(AssistantMessage("Got it."))

    def file(name, content, kind="application/vnd.ms-excel"):
        return {"name": name, "mimeType": kind, "buffer": content}

    await serve(Agent(name=open_agent, model=Reader()))
    page, text = await tab("ann", path="/chat"), "订单,金额\r\nORD1,5\r\n"
    await page.get_by_label("Your message").fill("Look")
    for refused, problem in (
        (file("订单.csv", text.encode("gbk")), "订单.csv is not UTF-8"),
        (file("a.xlsx", b"PK\3\4\0\0"), "cannot read a.xlsx"),
        (file("a.pdf", b"%PDF-" + bytes(5_000_000)), "700 KB"),
    ):
        await page.get_by_label("Attach").set_input_files(refused)
        await button(page, "Send").click()
        await expect(page.get_by_role("alert")).to_contain_text(problem)
        await button(page, f"Remove {refused['name']}").click()
    photo = file("photo.bmp", bitmap(600), "image/bmp")
    await page.get_by_label("Attach").set_input_files([file("订单.csv", text.encode("utf-16")), photo])
    await button(page, "Send").click()
    await expect(page.locator(".chat .speech")).to_have_text(["Look", "Got it."])
    assert [each.media_type for each in seen] == ["text/csv", "image/jpeg"]
    assert base64.b64decode(seen[0].data).decode("utf-16") == text
    await expect(page.locator(".chat img")).to_have_js_property("naturalWidth", 600)
    link = await page.get_by_role("link", name="订单.csv").get_attribute("href")
    assert (await (await visitor("ann")).get(link)).content == text.encode("utf-16")
    assert (await (await visitor("bob")).get(link)).status_code == 404


def bitmap(side):
    """A grey picture that is larger than a message can carry."""
    numbers = (54 + side * side * 3, 0, 54, 40, side, side, 1 | 24 << 16, 0, 0, 0, 0, 0, 0)
    return b"BM" + b"".join(each.to_bytes(4, "little") for each in numbers) + b"\x80" * (side * side * 3)


@on_both_databases
async def test_all_of_a_persons_conversations_can_be_found(shop, visitor, open_agent, monkeypatch):
    monkeypatch.setattr("surecall.store.inbox.PAGE", 2)
    await shop.open(*["Hello."] * 4, name=open_agent)
    ann, bob = await visitor("ann"), await visitor("bob", "auditor")
    for number, person in enumerate([ann, ann, ann, bob]):
        id = unique("chat")
        await person.post("/chat", data={"id": id, "agent": open_agent, "message": f"About ORD-{number}"})

        async def is_answered(person=person, id=id):
            return "Hello." in await words(person, f"/chat/{id}")

        await eventually(is_answered)

    async def listed(person, path):
        page = (await person.get(path)).text
        following = re.search(r'href="([^"]+)">Next page', page)
        return re.findall(r"About ORD-(\d)", page), following and following[1]

    first, following = await listed(ann, "/chat")
    assert (first, await listed(ann, following), await listed(bob, "/chat")) == (
        ["2", "1"],
        (["0"], None),
        (["3"], None),
    )
    assert (await listed(ann, "/chat?q=ord0"), await listed(ann, "/chat?q=ord3")) == ((["0"], None), ([], None))


async def test_a_batch_waits_as_one_mark_and_its_items_are_counted(serve, visitor, open_agent):
    @tool(effect="dangerous", approval=Approval(approvers=["finance"]))
    def credit(amount: int) -> str:
        """Credit the account."""
        return "credited"

    few, many = (call("credit_many", items=[{"amount": each} for each in range(count)]) for count in (2, 12))
    await serve(Agent(name=open_agent, model=ScriptedModel(few, "No.", many, "Yes."), tools=[credit.as_batch()]))
    ann, li, id = await visitor("ann"), await visitor("li", "finance"), unique("chat")
    for path, verdict, answer in (("/chat", "reject", "No."), (f"/chat/{id}", "approve", "Yes.")):
        await ann.post(path, data={"id": id, "agent": open_agent, "message": "Credit them"})
        (waiting,) = await eventually(lambda: inbox_of(li))
        page = await words(ann, f"/chat/{id}")
        assert "credit_many Waiting for finance" in page and not re.search("Under way|Not finished|Working", page)
        card = (await li.get(f"/api/calls/{waiting}")).json()
        await li.post(f"/api/calls/{waiting}/decision", json={"verdict": verdict, "digest": card["digest"]})

        async def answered(answer=answer):
            return page if answer in (page := await words(ann, f"/chat/{id}")) else ""

        page = await eventually(answered)
    assert re.search("credit_many Rejected.*Nothing was changed.*li rejected.*credit: Succeeded ×12", page)
    assert "credit_many Succeeded" not in page
