"""A read through the gateway, beside `call_tool` on the very same worker. The two take turns."""

import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import mcp
import temporalio.client

from benchmarks.report import Row, machine, verdicts
from surecall import Agent, Client, tool
from surecall.local.process import LOOPBACK, Child, listens, usable_port
from surecall.local.temporal import DevServer
from surecall.store import accounts
from surecall.store.database import Store
from tests.gateway.serving import connected

WARM_UP, ROUNDS, TARGET = 10, 150, 1.2
QUIET = {"SURECALL_EMBEDDER": "none", "SURECALL_LOG_LEVEL": "warning"}
COMMAND = [sys.executable, "-m", "surecall", "mcp", "benchmarks.gateway:agent"]


@tool(effect="read")
async def get_order(order_id: str) -> dict[str, str]:
    """Look up an order."""
    return {"id": order_id, "status": "shipped"}


agent = Agent(name="orders", tools=[get_order])


def over_stdio(folder, environment):
    return mcp.Client(mcp.StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=environment))


@contextlib.asynccontextmanager
async def over_http(folder, environment):
    async with Store(f"sqlite:///{folder}/surecall.db") as store:
        await store.write(accounts.add, accounts.person("li", []))
        _, token = await store.write(accounts.issue, "li")
    port = usable_port()
    gateway = Child("the gateway", [*COMMAND, "--port", str(port)], folder / "gateway.log", environment)
    try:
        await gateway.wait_until(lambda: listens(port), 120)
        async with connected(f"http://{LOOPBACK}:{port}/mcp", token) as client:
            yield client
    finally:
        gateway.stop()


async def measure(what, connect, folder):
    async with DevServer(folder, ui=False) as server:
        direct = Client(await temporalio.client.Client.connect(server.address), agent.name)
        environment = {"SURECALL_HOME": str(folder), "TEMPORAL_ADDRESS": server.address, **QUIET}
        async with connect(folder, environment) as client:

            async def through_gateway(arguments):
                return (await client.call_tool("get_order", arguments)).structured_content

            async def with_call_tool(arguments):
                return (await (await direct.call_tool("get_order", arguments, user="li")).wait()).output

            times = {through_gateway: [], with_call_tool: []}
            for number in range(WARM_UP + ROUNDS):
                for way in list(times)[:: 1 if number % 2 else -1]:
                    began = time.perf_counter()
                    assert await way({"order_id": f"ORD{number}"}) == {"id": f"ORD{number}", "status": "shipped"}
                    times[way].append(time.perf_counter() - began)
    ours, theirs = (statistics.median(each[WARM_UP:]) * 1000 for each in times.values())
    measured = f"{ours / theirs:.2f} × ({ours:.0f} ms against {theirs:.0f} ms)"
    return Row(f"A read over {what}", f"At most {TARGET} × a `call_tool`", measured, ours <= TARGET * theirs)


def main():
    rows = []
    for what, connect in (("stdio", over_stdio), ("HTTP", over_http)):
        with tempfile.TemporaryDirectory(prefix="surecall-gateway-") as folder:
            rows.append(asyncio.run(asyncio.wait_for(measure(what, connect, Path(folder)), 900)))
    print(f"{verdicts(rows)}\n\nMedians of {ROUNDS} calls each. {machine()}, load average {os.getloadavg()[0]:.1f}")
    sys.exit(not all(row.met for row in rows))


if __name__ == "__main__":
    main()
