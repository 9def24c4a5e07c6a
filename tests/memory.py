"""A folder whose conftest imports `temporal` from here is tested in memory, and as slow tests on a real server."""

import pytest
from temporalio.client import Client

from surecall.testing.temporal.server import Server
from surecall.testing.temporal.service import connect

on_a_real_server = pytest.mark.parametrize("temporal", ["server"], indirect=True)


@pytest.fixture(params=["memory", pytest.param("server", marks=pytest.mark.slow)])
def temporal(request):
    if request.param == "server" or "server" in request.fixturenames:
        yield request.getfixturevalue("real_temporal")
        return
    yield connect(server := Server())
    server.stop()
    assert server.bugs == []


async def another_connection(temporal, **options):
    """A real connection serves a task queue only once, so a second worker needs its own."""
    address = temporal.service_client.config.target_host
    return temporal if address == "memory" else await Client.connect(address, **options)
