"""Running a benchmark that is made of parts. Each gets a dev server and PostgreSQL, and returns its rows."""

import argparse
import asyncio
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.report import machine, verdicts
from surecall.local.temporal import DevServer
from tests.postgres import Postgres


async def _run(part, postgres, folder):
    async with DevServer(folder, ui=False) as server:
        return await part(server, postgres)


def main(module, description, parts):
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    only, rows = parser.parse_args().only, []
    for part in parts:
        if only in (None, part.__name__):
            with Postgres() as postgres, tempfile.TemporaryDirectory(prefix="surecall-bench-") as folder:
                rows += asyncio.run(_run(part, postgres, Path(folder)))
    print(f"{verdicts(rows)}\n\n{machine()}, load average {os.getloadavg()[0]:.1f}")
    sys.exit(not all(row.met for row in rows))
