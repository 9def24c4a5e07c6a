"""Workers in processes of their own, to be killed and frozen. The benchmarks use them too."""

import json
import os
import signal
import sys
import time
from pathlib import Path

from surecall.local.process import Child

_CHECKOUT = Path(__file__).parents[2]
_SERVING = "the worker is serving"
_PROGRAM = f"""
import asyncio, json, os, pkgutil, sys
from temporalio.client import Client
from surecall import Worker

async def main():
    factory, arguments, options = json.loads(sys.argv[1])
    agent = pkgutil.resolve_name(factory)(*arguments)
    namespace = os.environ.get("TEMPORAL_NAMESPACE", "default")
    async with Worker(await Client.connect(os.environ["TEMPORAL_ADDRESS"], namespace=namespace), agent, **options):
        print({_SERVING!r}, flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


class WorkerProcess(Child):
    """Serves the agent that `factory`, a `module:function`, makes of `arguments`. `stop` is `kill -9`.

    `source` is a folder with another version of the package.
    """

    def __init__(self, factory, *arguments, address, database_url, log, source=_CHECKOUT, **options):
        path = f"{source}{os.pathsep}{_CHECKOUT}"
        settings = {"TEMPORAL_ADDRESS": address, "SURECALL_DATABASE_URL": database_url, "PYTHONPATH": path}
        command = [sys.executable, "-P", "-c", _PROGRAM, json.dumps([factory, arguments, options], default=str)]
        self.environment = {**os.environ, **settings}
        super().__init__("The worker", command, log, self.environment)
        self.frozen_at, self._frozen_for = None, 0.0

    async def serving(self):
        async def has_said_so():
            return _SERVING in self._log.read_text(encoding="utf-8")

        await self.wait_until(has_said_so, 300)
        return self

    def freeze(self):
        self.frozen_at = time.monotonic()
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        if self.running:
            os.kill(self.pid, signal.SIGCONT)
        self.frozen_at, self._frozen_for = None, self._frozen_for + time.monotonic() - self.frozen_at

    def clock(self):
        """Stands still while the worker does."""
        return (self.frozen_at or time.monotonic()) - self._frozen_for

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
