"""A folder whose conftest imports `temporal` from here is tested in memory, and as slow tests on a real server."""

import pytest

from surecall.testing.temporal.server import Server
from surecall.testing.temporal.service import connect


@pytest.fixture(params=["memory", pytest.param("server", marks=pytest.mark.slow)])
def temporal(request):
    if request.param == "server":
        yield request.getfixturevalue("real_temporal")
        return
    yield connect(server := Server())
    server.stop()
    assert server.bugs == []
