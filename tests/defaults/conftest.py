import contextlib
from datetime import timedelta

import pytest
import temporalio.client
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest

from surecall import Client, Worker
from tests.defaults.ways import WAYS, Player
from tests.memory import temporal as temporal
from tests.support import unique


@pytest.fixture
async def after_retention(server, database_url):
    """Serves an agent with the same store, in a Temporal namespace that knows none of its runs."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(agent):
            temporal = await temporalio.client.Client.connect(server.address, namespace=unique())
            retention = {"seconds": 86400}
            await temporal.workflow_service.register_namespace(
                RegisterNamespaceRequest(namespace=temporal.namespace, workflow_execution_retention_period=retention)
            )
            worker = Worker(temporal, agent, database_url=database_url, graceful_shutdown_timeout=timedelta(0))
            await stack.enter_async_context(worker)
            return Client(temporal, agent.name), temporal

        yield start


@pytest.fixture(params=WAYS)
def player(request, worker, store):
    return Player(request.param, worker, store)
