"""Fixtures for testing an agent. Pytest loads this module in every run, so it imports Surecall only when asked."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from surecall.agent import Agent
    from surecall.testing import TestClient


@pytest.fixture
def serve_agent(request: pytest.FixtureRequest) -> Callable[["Agent"], AbstractAsyncContextManager["TestClient"]]:
    """`async with serve_agent(agent) as client` needs no server, unless the test uses `shared_temporal`."""
    from surecall.testing import serving

    if "shared_temporal" in request.fixturenames:
        return functools.partial(serving.serve_on_shared, request.getfixturevalue("shared_temporal"))
    return serving.serve_in_memory


@pytest.fixture(scope="session")
def shared_temporal(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of one real Temporal dev server, which all the tests that ask for it share."""
    from surecall.local.temporal import DevServer

    server = DevServer(tmp_path_factory.mktemp("temporal"), ui=False)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(server.start())
        yield server.address
        runner.run(server.stop())
