"""Each page with a day's work on it: on a phone, in both languages, and judged by axe-core.

With SCREENSHOTS=FOLDER it also saves a picture of each, on a phone and on a desktop. The manual's come from there.
"""

import os
import re
import time
from pathlib import Path
from typing import Annotated

import pytest
from playwright.async_api import expect

from surecall import Agent, Approval, Deferred, Grounded, Key, Limit, OutcomeUnknown, tool
from surecall.testing import ScriptedModel, call
from surecall.tools import ask_user
from tests.console.shop import PHONE
from tests.support import all_waiting, idle, unique

pytestmark = pytest.mark.slow

PICTURES = os.environ.get("SCREENSHOTS")
FINANCE = Approval(approvers=["finance"], quorum=2, expires=4 * 3600)
DESKTOP = {"viewport": {"width": 1100, "height": 720}}
SCREENS = {
    "en": {"viewport": PHONE},
    "zh": {"viewport": PHONE, "locale": "zh-CN", "color_scheme": "dark"},
    **({"desktop": DESKTOP, "desktop-zh": {**DESKTOP, "locale": "zh-CN"}} if PICTURES else {}),
}
ORDERS = """You have **two** open orders:

| Order | Item | Paid |
|---|---|--:|
| ORD1041 | Teapot | 89 |
| ORD1060 | Cups | 24 |"""
FINDINGS = """axe.run({resultTypes: ["violations"]}).then(({violations}) =>
    violations.map(({id, impact, nodes}) => `${id} (${impact}): ${nodes[0].html.slice(0, 150)}`))"""


@tool(effect="read", max_chars=400)
def list_orders() -> list[dict]:
    """List the customer's orders."""
    return [{"id": f"ORD{1040 + number}", "item": "Teapot 茶壶", "paid": 89} for number in range(30)]


@tool(
    effect="dangerous",
    approval=FINANCE,
    key=Key("order_id"),
    preview=lambda order_id, amount: f"Pay {amount} back for the teapot of {order_id}, which cost 89.",
    limits=[Limit("refunds", most=500, sum="amount")],
)
def refund(order_id: Annotated[str, Grounded()], amount: int, reason: str = "") -> str:
    """Pay money back."""
    return f"Refunded {amount} to the card."


@tool(effect="dangerous")
def cancel_order(order_id: Annotated[str, Grounded()]) -> str:
    """Cancel an order that has not been sent."""
    return "cancelled"


@tool(effect="write")
def pay_supplier(invoice: str) -> str | Deferred:
    """Ask the bank to pay an invoice."""
    return Deferred(f"bank-{invoice}", timeout=86400)


@tool(effect="write")
def ship(order_id: str) -> str:
    """Send the parcel."""
    raise OutcomeUnknown("the courier's server hung up")


@pytest.fixture
def open_agent():
    return "support" if PICTURES else unique()


@pytest.fixture
async def pages(shop, serve, visitor, open_agent):
    """The address of each page, by a name for its picture."""
    model = ScriptedModel(
        *(call("list_orders"), call("refund", order_id="ORD1042", amount=89, reason="Broken"), "I refunded 89."),
        call("refund", order_id="ORD1051", amount=89, reason="The lid is missing"),
        *(call("list_orders"), ORDERS, call("refund", order_id="ORD1041", amount=89), "Finance has turned that down."),
        *(call("refund", order_id="ORD1041", amount=30), call("ask_user", question="Which order do you mean?")),
        call("cancel_order", order_id="ORD1060"),
    )
    tools = [list_orders, refund, cancel_order, pay_supplier, ship, ask_user]
    client = shop.client = await serve(Agent(name=open_agent, model=model, tools=tools))
    done = await client.start("My teapot arrived broken. Please refund ORD1042.", user="ann")
    settled = await shop.listed(done)
    for name in ("li", "wang"):
        await done.decide(settled.call_id, "approve", by=name, roles=["finance"])
    await done.wait()
    edited = await client.start("The teapot of ORD1051 has no lid. Can I have my money back?", user="bob")
    waiting = await shop.listed(edited)
    await edited.decide(
        waiting.call_id, "approve", by="wang", roles=["finance"], arguments=waiting.arguments | {"amount": 30}
    )
    rejected = await client.call_tool("refund", {"order_id": "ORD1044", "amount": 400}, user="bob")
    await rejected.decide(
        (await shop.listed(rejected)).call_id, "reject", by="li", roles=["finance"], reason="Too much"
    )
    _, external = await shop.ask("pay_supplier", invoice="INV-88")
    await shop.ask("ship", user="", order_id="ORD1057")
    refunds = [
        {"order_id": f"ORD{2000 + number % 5}", "amount": 40 * number, "reason": "Outage"} for number in range(7)
    ]
    batch = await shop.listed(await client.call_many("refund", refunds, user="bob"))
    shipped = await (await client.call_many("ship", [{"order_id": "ORD1"}, {"order_id": "ORD2"}])).wait()
    session = await client.session(user="li", turnless=True)
    await session.call("list_orders")

    li, chat = await visitor("li", "finance", "admin"), unique("chat")
    new = {"agent": open_agent, "id": chat, "message": "What have I ordered?", "keep_open": True}
    conversation = client.run((await li.post("/api/runs", json=new)).json()["id"])
    await idle(conversation, 1)
    note = {"media_type": "text/plain", "data": b"The spout is chipped.", "name": "damage.txt"}
    await conversation.say("The teapot is chipped. Please refund ORD1041.", attachments=[note])
    refused = (await shop.listed(conversation)).call_id
    await conversation.decide(refused, "reject", by="wang", roles=["finance"], reason="A chip is worth 30 at most")
    await idle(conversation, 2)
    await conversation.say("Then refund 30.")
    await shop.listed(conversation)
    await conversation.say("And please cancel my other order.")
    await all_waiting(conversation, 1, "question")
    await conversation.say("ORD1060, the cups.")
    await all_waiting(conversation, 2, "approval")
    return {
        "inbox": "/",
        "call": f"/calls/{waiting.call_id}",
        "edit": f"/calls/{waiting.call_id}/edit",
        "settled": f"/calls/{settled.call_id}",
        "external": f"/calls/{external.call_id}",
        "batch": f"/batches/{batch.batch.id}",
        "batch-in-doubt": f"/batches/{shipped.run_id}?to=outcome_unknown",
        "history": "/decided",
        "runs": "/runs",
        "search": "/runs?q=teapot&tool=refund",
        "run": f"/runs/{done.id}",
        "session": f"/runs/{session.id}",
        "result": re.search(r'href="(/results/[^"]+)"', (await li.get(f"/runs/{done.id}")).text)[1],
        "writes": "/writes",
        "tools": "/tools",
        "tool-calls": f"/tools/calls?agent={open_agent}&tool=refund&since={time.time() - 3600}&until={time.time()}",
        "controls": "/controls",
        "new-chat": "/chat",
        "chat": f"/chat/{chat}",
        "api": "/docs",
        "missing": "/runs/none",
        "sign-in": "/sign-in",
    }


async def tab_to(page, target):
    """By the Tab key alone."""
    for _ in range(40):
        await page.keyboard.press("Tab")
        if await target.evaluate("element => element.matches(':focus-visible')"):
            return
    pytest.fail(f"the Tab key does not reach {target}")


@pytest.mark.timeout(900)
async def test_every_page_fits_a_phone_and_has_no_finding(pages, tab, npm_project):
    axe, findings = (npm_project / "node_modules/axe-core/axe.min.js").read_text("utf-8"), []

    async def judge(page, name):
        if PICTURES:
            await page.screenshot(path=Path(PICTURES, f"{name}.png"), full_page=True)
        await page.evaluate(axe)
        findings.extend(f"{name}: {each}" for each in await page.evaluate(FINDINGS))
        if await page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            findings.append(f"{name}: it is wider than the screen")

    for screen, options in SCREENS.items():
        page = await tab("li", "finance", "admin", path="/healthz", **options)
        for name, path in pages.items():
            assert (await page.goto(path)).status == (404 if name == "missing" else 200)
            await judge(page, f"{name}-{screen}")

    await page.set_viewport_size(PHONE)
    await page.goto("/?tool=refund")
    await tab_to(page, page.locator(".tick input"))
    await page.keyboard.press("Space")
    await judge(page, "ticked")
    await tab_to(page, page.locator("#several .primary"))
    await page.keyboard.press("Enter")
    await expect(page.locator(".notice.good")).to_be_visible()
    await judge(page, "decided-at-once")
    assert findings == []

    await page.evaluate("document.querySelector('main').append(document.createElement('input'))")
    assert [each.split()[0] for each in await page.evaluate(FINDINGS)] == ["label"]
