import asyncio

import pytest
from playwright.async_api import expect

from surecall import Agent
from surecall.models import AssistantMessage, Model, Reply
from surecall.testing import call
from surecall.tools import ask_user
from tests.console.shop import PHONE, button, words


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
    await button(page, "批准").press("Enter")
    await expect(page.get_by_role("log")).to_contain_text("已关闭。")
    await page.get_by_label("你的消息").fill("谢谢")
    await page.keyboard.press("Enter")
    said = ["关闭账户", "哪个<b>账户？", "旧的", "已关闭。", "谢谢", "不客气。"]
    await expect(page.locator(".chat .speech")).to_have_text(said)
    await expect(page.locator(".chat .tool")).to_contain_text("成功")
    await button(page, "停止并结束对话").click()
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
    assert "Hello Temporal has your message" in await words(ann, "/chat/chat-1")
    await serve(Agent(name=open_agent, model=Slow()))
    await begun.wait()
    assert "Half a Working…" in await words(ann, "/chat/chat-1")
    release.set()
    run_id = (await ann.get("/api/runs/chat-1")).json()["run_id"]
    refused = await admin.post(f"/chat/{run_id}", data={"message": "Refund ORD9"})
    assert refused.status_code == 403 and "Refund ORD9</textarea>" in refused.text
