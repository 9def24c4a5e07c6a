"""The gateway's worker. It serves the MCP servers that start, and takes in the others when they do."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable

import temporalio.client

from surecall.agent import Agent
from surecall.tools.sources.mcp_servers import MCPServers
from surecall.worker import Worker


@contextlib.asynccontextmanager
async def serving(
    temporal: temporalio.client.Client, agent: Agent, on_change: Callable[[], Awaitable[None]], **options: str
) -> AsyncIterator[None]:
    sources, changed = [each for each in agent.tools if isinstance(each, MCPServers)], asyncio.Event()
    async with contextlib.AsyncExitStack() as cleanup:
        for source in sources:
            await source.open_what_starts(changed.set)
            cleanup.push_async_callback(source.close)
        worker = await cleanup.enter_async_context(contextlib.AsyncExitStack())

        async def start() -> None:
            changed.clear()
            absent = {name for source in sources for name in source.absent}
            rates = {api: rate for api, rate in agent.rate_limits.items() if api.partition("/")[0] not in absent}
            await worker.enter_async_context(Worker(temporal, dataclasses.replace(agent, rate_limits=rates), **options))

        async def follow() -> None:
            """A worker's tools are fixed, so another takes its place. Calls wait in Temporal meanwhile."""
            while await changed.wait():
                await worker.aclose()
                await start()
                await on_change()

        await start()
        try:
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(follow())
                yield
                following.cancel()
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from None
