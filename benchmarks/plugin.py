"""A user's test with an approval and a webhook, in memory and on a shared Temporal server."""

import asyncio
import functools
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.report import machine, table
from surecall import Agent, Deferred, tool
from surecall.local.temporal import DevServer
from surecall.testing import ScriptedModel, approve, call
from surecall.testing.serving import serve_in_memory, serve_on_shared

ROUNDS = 20


@tool(effect="dangerous")
def refund(order_id: str) -> Deferred:
    """Refund an order."""
    return Deferred(f"re_{order_id}")


async def milliseconds(serve) -> float:
    """With starting and stopping its worker."""
    began, model = time.perf_counter(), ScriptedModel(call("refund", order_id="ORD1"), "Refunded.")
    async with serve(Agent(name="shop", model=model, tools=[refund])) as client:
        run = await client.start("Refund ORD1")
        await approve(run)
        await run.next_pending()
        await client.complete("re_ORD1", "settled")
        assert [each.outcome for each in (await run.wait()).calls] == ["ok"]
    return 1000 * (time.perf_counter() - began)


async def main(folder: Path) -> None:
    in_memory = [await milliseconds(serve_in_memory) for _ in range(ROUNDS)]
    async with DevServer(folder, ui=False) as server:
        shared = [await milliseconds(functools.partial(serve_on_shared, server.address)) for _ in range(ROUNDS)]
    times = {"In memory": in_memory, "On a shared server": shared}
    rows = [[name, f"{each[0]:.0f}", f"{median(each[1:]):.0f}"] for name, each in times.items()]
    print(f"On {machine()}:\n\n{table(['', 'First test, ms', 'Median of the others, ms'], rows)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="surecall-bench-") as folder:
        asyncio.run(main(Path(folder)))
