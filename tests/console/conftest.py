import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest
from filelock import FileLock
from playwright.async_api import async_playwright, expect

from surecall._utils.text import digest
from surecall.console import running
from surecall.store import accounts
from surecall.store.tenants import TenantStore
from tests.console.shop import Shop
from tests.support import unique


@pytest.fixture
def shop(serve, store):
    return Shop(serve, store)


@pytest.fixture
def open_agent():
    """The name of the one agent that the console lets people talk to."""
    return unique()


@pytest.fixture(scope="session")
def node_modules():
    """The official AG-UI client and axe-core, as `node/package.json` pins them."""
    if shutil.which("npm") is None:
        _missing("these tests need Node.js and npm on PATH")
    source = Path(__file__).with_name("node")
    cache = Path(tempfile.gettempdir()) / f"surecall-node-{digest((source / 'package.json').read_text())}"
    with FileLock(f"{cache}.lock"):
        shutil.copytree(source, cache, dirs_exist_ok=True)
        if not (cache / "node_modules/.package-lock.json").exists():
            subprocess.run(
                ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=cache, check=True, timeout=100
            )
    return cache / "node_modules"


def _missing(why):
    stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
    stop(why)


@pytest.fixture
async def console(temporal, store, database_url, open_agent):
    async with running(temporal, database_url=database_url, agents=[open_agent]) as console:
        yield console


@pytest.fixture
def token(store):
    """Makes an account, and gives its token."""

    async def make(name, *roles, tenant="", all_tenants=False):
        own = TenantStore(store, tenant)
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
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        _missing("the browser tests need Chromium on PATH: apt-get install chromium")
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
