"""Serving an agent from a process of its own, so that a test can kill it."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from temporalio.client import Client as Temporal

from surecall.admin.loading import load_agent
from surecall.client import Client
from surecall.local.temporal import DevServer
from surecall.protocol.errors import SurecallError

_MOST_STARTS = 20


@contextlib.asynccontextmanager
async def supervise(agent: str) -> AsyncIterator[Client]:
    """Serves `module:agent` on a temporary Temporal dev server and store, and starts a new worker if one is killed."""
    name = (await asyncio.to_thread(load_agent, agent)).name
    with tempfile.TemporaryDirectory(prefix="surecall-") as folder:
        async with DevServer(Path(folder), ui=False) as server:
            client = Client(await Temporal.connect(server.address), name)
            client._database_url = f"sqlite:///{folder}/surecall.db"
            settings = {key: value for key, value in os.environ.items() if not key.startswith("TEMPORAL_")}
            settings |= {"TEMPORAL_ADDRESS": server.address, "SURECALL_DATABASE_URL": client._database_url}
            workers = asyncio.create_task(_keep_running(agent, {"SURECALL_LOG_LEVEL": "error", **settings}))
            try:
                async with asyncio.timeout(None) as deadline:  # a block that waits for a worker must end without one

                    def interrupt(_: object) -> None:
                        with contextlib.suppress(RuntimeError):  # the block has ended
                            deadline.reschedule(0)

                    workers.add_done_callback(interrupt)
                    yield client
            finally:
                workers.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await workers


async def _keep_running(agent: str, settings: dict[str, str]) -> None:
    for _ in range(_MOST_STARTS):
        worker = await asyncio.create_subprocess_exec(
            sys.executable, "-u", "-m", "surecall", "worker", agent, env=settings
        )
        try:
            if (code := await worker.wait()) > 0:
                raise SurecallError(f"the worker of {agent} exited with {code}: its own output says why")
        finally:
            if worker.returncode is None:
                worker.kill()
                await worker.wait()
    raise SurecallError(f"the worker of {agent} was killed {_MOST_STARTS} times, so no other is started")
