"""Times the grounding of large inputs, and how long it holds up the event loop and the store's thread.

python -m benchmarks.grounding
"""

import asyncio
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from benchmarks.report import machine, table
from surecall import Grounded
from surecall._utils.text import dumps
from surecall.activities.calls.provenance import find_provenance
from surecall.protocol.calls import Call
from surecall.protocol.runs import RunRef
from surecall.store import runs
from surecall.store.database import Store
from surecall.store.unit_of_work import UnitOfWork

SIZES = (5_000, 30_000)
ROWS = (100_000, 600_000)


@dataclass(frozen=True)
class Timing:
    cpu_seconds: float
    longest_wait: float  # of another task's query, which needs both the event loop and the store's thread


async def timed(store: Store, work: Callable[[], Awaitable[object]]) -> Timing:
    began, longest = time.process_time(), 0.0
    task = asyncio.ensure_future(work())
    while not task.done():
        asked = time.perf_counter()
        await asyncio.sleep(0.01)
        await store.read(lambda connection: connection.exec_driver_sql("SELECT 1"))
        longest = max(longest, time.perf_counter() - asked - 0.01)
    await task
    return Timing(time.process_time() - began, longest)


async def stored_run(store: Store, request: str, whole_result: str = "") -> RunRef:
    id = uuid.uuid4().hex
    run = RunRef(id=id, root_id=id)
    work = UnitOfWork(run, "shop")
    work.request(request, trusted=True)
    if whole_result:
        work.result(id, Call(id=id, tool="list_orders", effect="read"), "ok", "[]", "", {}, 0)
        work.artifact(id, whole_result.encode())
    await store.write(lambda connection: (runs.start(connection, run, id, "shop", request), work.save(connection)))
    return run


async def many_ids(store: Store, count: int) -> Timing:
    ids = [f"ORD{number}" for number in range(count)]
    request = ", ".join(ids)
    run = await stored_run(store, request)
    return await timed(store, lambda: find_provenance(store, run, [("ids", Grounded(), id) for id in ids], request))


async def last_row(store: Store, count: int) -> Timing:
    rows = dumps([{"id": f"ORD{number}", "total": number / 4, "note": "paid by card"} for number in range(count)])
    run = await stored_run(store, "Refund the last order", rows)
    values = [("order_id", Grounded("list_orders.id"), f"ORD{count - 1}")]
    return await timed(store, lambda: find_provenance(store, run, values, ""))


async def measure() -> str:
    lines = []
    with tempfile.TemporaryDirectory(prefix="surecall-bench-") as folder:
        async with Store(f"sqlite:///{folder}/surecall.db") as store:
            cases = (("Ids in one call", many_ids, SIZES), ("Rows in a stored result", last_row, ROWS))
            for name, case, (few, many) in cases:
                small, large = await case(store, few), await case(store, many)
                lines.append(
                    [
                        f"{name}: {few:,} and {many:,}",
                        f"{small.cpu_seconds:.2f} s and {large.cpu_seconds:.2f} s",
                        f"{large.cpu_seconds / small.cpu_seconds:.1f} × for {many // few} × the input",
                        f"{large.longest_wait:.2f} s",
                    ]
                )
    return f"{table(['Input', 'CPU', 'Growth', 'Longest wait of another run'], lines)}\n\n{machine()}"


if __name__ == "__main__":
    print(asyncio.run(measure()))
