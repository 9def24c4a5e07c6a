"""A folder whose conftest imports `temporal` from here is tested in memory, and as slow tests on a real server."""

import pytest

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
