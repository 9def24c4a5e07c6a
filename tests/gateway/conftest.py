import contextlib

import pytest

from surecall import Agent
from surecall.gateway.server import Gateway
from surecall.store.tenants import TenantStore
from tests.gateway import shop
from tests.gateway.serving import over_http
from tests.support import unique


@pytest.fixture
def effects(tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_FOLDER", str(tmp_path))
    (tmp_path / "effects").touch()
    return lambda: (tmp_path / "effects").read_text().splitlines()


@pytest.fixture
def gateway(serve, store, effects):
    """`async with gateway() as served` serves the shop, or another agent, over HTTP."""

    @contextlib.asynccontextmanager
    async def serving(agent=None, wait=0, **options):
        agent = agent or Agent(name=unique(), tools=shop.TOOLS)
        made = Gateway(await serve(agent), TenantStore(store, None), agent.name, wait)
        async with over_http(made, **options) as served:
            yield served

    return serving
