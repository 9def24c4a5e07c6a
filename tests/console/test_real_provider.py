"""Single sign-on in a browser, against npm's oidc-provider. With SCREENSHOTS=FOLDER it saves a picture of each page."""

import json
import os

import pytest
from playwright.async_api import expect

from surecall import notify
from surecall.console import oidc, running
from surecall.local.process import Child, listens, usable_port
from surecall.store import tables
from tests.console.shop import PHONE, button, program
from tests.support import eventually, outcomes

pytestmark = pytest.mark.slow

WORDS = {
    "en-GB": ("Use single sign-on", "Reject…", "Reject call", "Send it now"),
    "zh-CN": ("使用企业账号登录", "拒绝…", "确认拒绝", "现在提交"),
}


@pytest.fixture
def people(tmp_path):
    def write(**claims):
        (tmp_path / "people.json").write_text(json.dumps(claims))

    write(u1={"preferred_username": "li", "groups": ["money", "admin"]})
    return write


@pytest.fixture
async def console(temporal, store, database_url, npm_project, people, tmp_path, monkeypatch):
    port, own = usable_port(), usable_port()
    settings = {"ISSUER": f"http://127.0.0.1:{port}", "CLIENT_ID": "surecall", "CLIENT_SECRET": "the-client-secret"}
    for name, value in {**settings, "ROLES": "money=finance"}.items():
        monkeypatch.setenv(f"SURECALL_OIDC_{name}", value)
    monkeypatch.setenv("SURECALL_CONSOLE_URL", url := f"http://localhost:{own}")  # another site than the provider's
    monkeypatch.setattr(oidc, "PAUSE_SECONDS", 0.1)
    script = [npm_project / "provider.mjs", str(port), f"{url}/sign-in/callback", tmp_path / "people.json"]
    provider = Child("the provider", [program("node"), *script], tmp_path / "provider.log", {})
    await provider.wait_until(lambda: listens(port), 60)
    async with running(temporal, port=own, database_url=database_url) as console:
        yield console
    provider.stop()


@pytest.mark.parametrize("screen", [PHONE, {"width": 1100, "height": 720}], ids=["phone", "desktop"])
@pytest.mark.parametrize("locale", WORDS)
async def test_a_link_and_a_typed_reason_survive_the_sign_in(shop, tab, store, people, npm_project, locale, screen):
    async def look(name):
        await page.evaluate((npm_project / "node_modules/axe-core/axe.min.js").read_text())
        assert await page.evaluate("axe.run().then(({violations}) => violations.map(({id}) => id))") == []
        assert await page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
        if folder := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=f"{folder}/{name}-{locale}-{screen['width']}.png")

    sign_in, reject, confirm, send = WORDS[locale]
    run, call = await (await shop.open()).ask()
    page = await tab(path=notify.link(call), locale=locale, viewport=screen)
    await look("sign-in")
    await page.get_by_role("link", name=sign_in).click()
    await page.get_by_role("link", name="[ Cancel ]").click()
    await expect(page.get_by_role("alert")).to_be_visible()
    await look("sign-in-cancelled")
    await page.get_by_role("link", name=sign_in).click()
    await page.locator("[name=login]").fill("u1")
    await page.locator("[name=password]").fill("any")
    await button(page, "Sign-in").click()
    await button(page, "Continue").click()
    await expect(page).to_have_url(notify.link(call))
    me = notify.link(call).replace(f"calls/{call.call_id}", "api/me")
    assert await (await page.request.get(me)).json() == {"name": "li", "roles": ["finance"]}

    await page.route("**/*", lambda route: route.abort() if "x-refresh" in route.request.headers else route.continue_())
    await button(page, reject).click()
    await page.locator("[name=reason]").fill("已经退过 & paid")
    await store.write(lambda connection: connection.execute(tables.tokens.delete()))
    await button(page, confirm).click()
    await expect(page.get_by_role("link", name=sign_in)).to_be_visible()
    await look("sign-in-kept")
    await page.get_by_role("link", name=sign_in).click()
    await expect(button(page, send)).to_be_visible()
    await look("send-again")
    await button(page, send).click()
    result = await run.wait()
    assert (outcomes(result), "已经退过 & paid" in result.calls[0].error) == (["rejected"], True)

    for groups, roles in (([], []), (["money"], ["finance"])):

        async def has_them(roles=roles):
            return (await (await page.request.get(me)).json())["roles"] == roles

        people(u1={"preferred_username": "li", "groups": groups})
        await store.write(lambda connection: connection.execute(tables.accounts.update().values(renew_at=0)))
        await eventually(has_them)
