import asyncio
import contextlib
import gc
import os
import re
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
import temporalio.client

from surecall import Client, Worker
from surecall.local import temporal as dev_server
from surecall.local.temporal import DevServer
from surecall.store.database import Store
from surecall.testing.serving import make_empty_store
from tests.memory import another_connection
from tests.postgres import Postgres


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    cited = set(re.findall(r"test_\w+", (config.rootpath / "docs/guarantees.md").read_text(encoding="utf-8")))
    for item in items:
        if item.originalname in cited or item.path.parent.name in ("crashes", "compatibility"):
            item.add_marker("promise")


def pytest_collection_finish():
    """Spares the garbage collector the many modules that the tests have imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the developer's keys, settings or data, and none downloads an embedder."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            ours = name.startswith("SURECALL_") and name != "SURECALL_DATA"
            if ours or name.startswith(("TEMPORAL_", "OPENAI_", "ANTHROPIC_", "DEEPSEEK_", "LANGSMITH_", "OTEL_")):
                patch.delenv(name)
        patch.setenv("SURECALL_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("SURECALL_EMBEDDER", "none")
        # Each test has a task queue of its own, and the server would load four partitions for each.
        partitions = (f"matching.numTaskqueue{side}Partitions=1" for side in ("Read", "Write"))
        patch.setattr(dev_server, "DYNAMIC_CONFIG", (*dev_server.DYNAMIC_CONFIG, *partitions))
        patch.setenv("GOGC", "400")
        yield


@pytest.fixture(scope="session")
async def empty_store(tmp_path_factory, isolated):
    await make_empty_store(file := tmp_path_factory.mktemp("empty") / "surecall.db")
    return file


@pytest.fixture(autouse=True)
def new_stores_are_copies(empty_store, monkeypatch):
    """The migrations take a quarter of a second. The tests of the store itself override this, and run them."""

    async def open_store(store, original=Store.open):
        if store.is_absent and (file := Path(store._url.database)).parent.is_dir():
            shutil.copy(empty_store, file)
        await original(store)

    monkeypatch.setattr(Store, "open", open_store)


@pytest.fixture(scope="session")
async def server(tmp_path_factory, isolated):
    async with DevServer(tmp_path_factory.mktemp("temporal"), ui=False) as server:
        yield server


@pytest.fixture(scope="session")
async def real_temporal(server):
    return await temporalio.client.Client.connect(server.address)


@pytest.fixture(scope="session")
def temporal(real_temporal):
    return real_temporal


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture
def database_url(request, tmp_path):
    """SQLite. Under `@on_both_databases`, PostgreSQL too."""
    if getattr(request, "param", "sqlite") == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path}/surecall.db"


@pytest.fixture
async def store(database_url):
    async with Store(database_url) as store:
        yield store


@pytest.fixture
def worker(temporal, database_url):
    """`async with worker(agent) as client` serves an agent for the length of the block."""

    @contextlib.asynccontextmanager
    async def serving(agent, connection=temporal, **options):
        options.setdefault("graceful_shutdown_timeout", timedelta(0))
        async with Worker(connection, agent, database_url=database_url, **options):
            yield Client(temporal, agent.name)

    return serving


@pytest.fixture
async def serve(worker):
    """Starts a worker for an agent, until the test ends, and gives its client."""
    workers = []

    async def start(agent, **options):
        workers.append(contextlib.AsyncExitStack())
        return await workers[-1].enter_async_context(worker(agent, **options))

    yield start
    await asyncio.gather(*(stack.aclose() for stack in workers))


@pytest.fixture
def serve_twice(serve, temporal):
    async def start(agent, **options):
        await serve(agent, connection=await another_connection(temporal), **options)
        return await serve(agent, **options)

    return start
