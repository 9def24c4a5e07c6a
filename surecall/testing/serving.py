"""A worker and a store that last for one test, on whichever Temporal it is given."""

import contextlib
import tempfile
import uuid
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path

from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client as Temporal
from temporalio.service import RPCError

from surecall.agent import Agent
from surecall.client import Client
from surecall.protocol.option_checks import Duration, seconds
from surecall.protocol.packing import pack
from surecall.protocol.signals import SKIP_TIME_SIGNAL, SkipTime
from surecall.store import behind, runs
from surecall.store.database import Store
from surecall.testing.temporal.server import Server
from surecall.testing.temporal.service import connect
from surecall.worker import Worker

_MOST_OPEN_RUNS = 1000
_EMPTY_STORE: list[bytes] = []  # made once in each process, since the migrations take longer than a test


class TestClient(Client):
    """What `serve` and the fixture `serve_agent` yield."""

    __test__ = False  # for pytest

    def __init__(self, temporal: Temporal, agent: str, store: Store) -> None:
        super().__init__(temporal, agent)
        self._store, self._database_url = store, store.location

    async def skip_time(self, duration: Duration) -> None:
        """Moves on the clocks of the open runs and of the store, which keys and limits go by."""
        skipped = timedelta(seconds=seconds("duration", duration))
        self._store.skip_time(skipped.total_seconds())
        for run in await self._store.read(runs.unfinished, _MOST_OPEN_RUNS):
            with contextlib.suppress(RPCError):  # it has ended meanwhile
                await self._temporal.get_workflow_handle(run.execution[0]).signal(
                    SKIP_TIME_SIGNAL, pack(SkipTime(duration=skipped))
                )


class _TestWorker(Worker):
    _is_for_tests = True


@contextlib.asynccontextmanager
async def serve_on(temporal: Temporal, agent: Agent) -> AsyncIterator[TestClient]:
    with tempfile.TemporaryDirectory(prefix="surecall-") as folder:
        await make_empty_store(file := Path(folder, "surecall.db"))
        async with _TestWorker(temporal, agent, database_url=f"sqlite:///{file}") as worker:
            await worker._store.write(behind.new_identity)
            yield TestClient(temporal, agent.name, worker._store)


@contextlib.asynccontextmanager
async def serve_in_memory(agent: Agent) -> AsyncIterator[TestClient]:
    server = Server()
    try:
        async with serve_on(connect(server), agent) as client:
            yield client
    finally:
        server.stop()
        if server.bugs:
            raise server.bugs[0]


@contextlib.asynccontextmanager
async def serve_on_shared(address: str, agent: Agent) -> AsyncIterator[TestClient]:
    """In a namespace of its own, or its worker would meet the runs that earlier tests have left."""
    async with serve_on(await in_a_new_namespace(address), agent) as client:
        yield client


async def in_a_new_namespace(address: str) -> Temporal:
    temporal = await Temporal.connect(address, namespace=f"test-{uuid.uuid4().hex[:10]}")
    request = RegisterNamespaceRequest(namespace=temporal.namespace)
    request.workflow_execution_retention_period.FromSeconds(86400)
    await temporal.workflow_service.register_namespace(request)
    return temporal


async def make_empty_store(file: Path) -> None:
    if _EMPTY_STORE:
        file.touch(mode=0o600)
        file.write_bytes(_EMPTY_STORE[0])
        return
    async with Store(f"sqlite:///{file}"):
        pass
    _EMPTY_STORE.append(file.read_bytes())
