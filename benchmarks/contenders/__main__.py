"""python -m benchmarks.contenders MODULE ADDRESS QUEUE"""

import asyncio
import sys
from importlib import import_module

from benchmarks.contenders.shared import READY


async def serve(module: str, address: str, queue: str) -> None:
    async with await import_module(f"benchmarks.contenders.{module}").worker(address, queue):
        print(READY, flush=True)
        await asyncio.Event().wait()


asyncio.run(serve(*sys.argv[1:]))
