import contextlib
from pathlib import Path

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from surecall.console import running
from surecall.store import accounts
from surecall.store.tenants import TenantStore
from tests.console.shop import Shop, program
from tests.node import installed
from tests.support import unique


@pytest.fixture
def shop(serve, store):
    return Shop(serve, store)


@pytest.fixture
def open_agent():
    """The name of the one agent that the console lets people talk to."""
    return unique()


@pytest.fixture(scope="session")
def npm_project():
    """With the official AG-UI client, axe-core and an OpenID provider."""
    return installed(Path(__file__).with_name("node"))


@pytest.fixture
async def console(temporal, store, database_url, open_agent):
    async with running(temporal, database_url=database_url, agents=[open_agent]) as console:
        yield console


@pytest.fixture
def token(store):
    """Gives a token of an account, which it makes if there is none."""

    async def make(name, *roles, tenant="", all_tenants=False):
        own = TenantStore(store, tenant)
        if not await own.read(accounts.find, name):
            await own.write(accounts.add, accounts.person(name, roles, tenant, all_tenants))
        return (await own.write(accounts.issue, name))[1]

    return make


@pytest.fixture
async def visitor(console, token):
    """Gives an HTTP client: with a name, one that sends a new account's token."""
    async with contextlib.AsyncExitStack() as stack:

        async def make(name=None, *roles, **where):
            headers = {"Authorization": f"Bearer {await token(name, *roles, **where)}"} if name else {}
            client = httpx.AsyncClient(base_url=console.url, headers=headers, verify=False, trust_env=False, timeout=30)
            return await stack.enter_async_context(client)

        yield make


@pytest.fixture(scope="session")
async def browser():
    path = program("chromium", "chromium-browser")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path)


@pytest.fixture
async def tab(browser, console, token):
    """Gives a browser tab: with a name, one that is signed in. A script error or a breach of the CSP fails the test."""
    contexts, errors = [], []

    async def make(name=None, *roles, path="/", all_tenants=False, **options):
        contexts.append(await browser.new_context(base_url=console.url, **{"locale": "en-GB", **options}))
        page = await contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda said: errors.append(said.text) if "Content Security Policy" in said.text else None)
        if name:
            form = {"token": await token(name, *roles, all_tenants=all_tenants)}
            await page.request.post("/sign-in", form=form, headers={"Origin": console.url}, max_redirects=0)
        await page.goto(path)
        return page

    yield make
    for context in contexts:
        await context.close()
    assert not errors
