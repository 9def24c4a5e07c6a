"""The console as it is deployed: on PostgreSQL, behind nginx with the manual's settings, and reached from a notice."""

import re
import ssl
from pathlib import Path

import httpx
import pytest
import trustme
from playwright.async_api import expect

from surecall import notify
from surecall.demo.receivers import Robot
from surecall.local.process import Child, listens, usable_port
from surecall.testing import call
from surecall.tools.ops import DingTalk, Mail
from tests.console.shop import PHONE, button, events, program
from tests.standins.smtp import MailServer
from tests.support import eventually, unique

HOST = "approve.localhost"  # Chromium takes every such name for loopback
MANUAL = Path(__file__).parents[2] / "docs/console.md"


@pytest.fixture(autouse=True)
def port(monkeypatch):
    """The proxy's. The console must know its public address before it starts."""
    port = usable_port()
    monkeypatch.setenv("SURECALL_CONSOLE_URL", f"https://{HOST}:{port}")
    return port


@pytest.fixture
async def through_proxy(console, port, tmp_path):
    """An HTTP client that checks the proxy's certificate."""
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert(HOST, "127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "approve.pem")
    server = re.search(r"```nginx\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1]
    server = re.sub(r"/etc/ssl/\w+\.\w+", "approve.pem", server.replace("listen 443", f"listen 127.0.0.1:{port}"))
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    http = f"access_log off; {scratch} {server.replace('http://127.0.0.1:8800', console.url)}"
    (tmp_path / "nginx.conf").write_text(f"daemon off; master_process off; pid pid; events {{}} http {{ {http} }}")
    command = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    nginx = Child("nginx", command, tmp_path / "nginx.log", {})
    await nginx.wait_until(lambda: listens(port), 30)
    options = {"headers": {"Host": f"{HOST}:{port}"}, "verify": trust, "trust_env": False, "timeout": 30}
    async with httpx.AsyncClient(base_url=f"https://127.0.0.1:{port}", **options) as client:
        yield client
    nginx.stop()


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.slow
async def test_from_two_notices_to_the_refund(shop, through_proxy, tab, token, open_agent, tmp_path):
    posted, post_office, ann, id = [], MailServer(), through_proxy, unique()
    robot = Robot(posted)
    ann.headers["Authorization"] = f"Bearer {await token('ann')}"
    async with post_office.listening(tmp_path) as settings:
        with robot.listening() as webhook:
            by_mail = notify.mail(Mail(**settings), {"finance": ["li@shop.example"]})
            by_dingtalk = notify.dingtalk(DingTalk(webhook=webhook, secret=robot.secret), language="zh")
            turns = (call("refund", order="ORD1"), "已退款。")
            await shop.open(*turns, quorum=2, name=open_agent, notify=[by_mail, by_dingtalk])
            await ann.post("/api/runs", json={"agent": open_agent, "id": id, "message": "请给 ORD1 退款"})
            so_far = await events(ann, id, until="STATE_SNAPSHOT")  # which a proxy that buffers would hold back
            await eventually(lambda: posted and post_office.messages)
    mailed = re.search(r'href="([^"]+)"', post_office.messages[0].get_body(("html",)).get_content())[1]

    async def approve(name, link, label, **options):
        page = await tab(path=link, ignore_https_errors=True, **options)
        await page.locator("#token").fill(await token(name, "finance"))
        await page.keyboard.press("Enter")
        await expect(page).to_have_url(link)
        assert shop.done == []
        await button(page, label).click()
        await expect(page.locator("#decision-outcome")).to_have_class("notice good")
        return page

    li = await approve("li", mailed, "Approve")
    await approve("王", posted[0].text.split()[-1], "批准", locale="zh-CN", viewport=PHONE)
    assert [(each["secure"], each["httpOnly"]) for each in await li.context.cookies()] == [(True, True)]
    assert (await events(ann, id, after=so_far[-2][0]))[-1][1]["result"] == "已退款。"
    assert len(shop.done) == 1

    await li.get_by_role("link", name="Runs").click()
    await li.get_by_role("searchbox").fill("退款 ord1")
    await li.keyboard.press("Enter")
    await li.wait_for_url(re.compile(r"\?q="))
    await li.locator(".rows a").click()
    await expect(li.locator(".notice.good")).to_contain_text("The audit verifies")
    await expect(li.locator(".rows")).to_contain_text("li approved · 王 approved")
