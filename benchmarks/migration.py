"""Migrates a store of release 0.2 that has a million writes: first killed halfway, and then to its end.

    python -m benchmarks.migration [--writes N] [--only SQLite|PostgreSQL]

The store is a recorded one, with copies of one of its runs. That run made one write, which has a key and a share of a
limit. All the copies count towards one total.
"""

import argparse
import asyncio
import resource
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path

from sqlalchemy import text

from benchmarks.report import machine, table
from surecall.admin.keys_and_limits import limits_used
from surecall.store import audit
from surecall.store.database import Store
from tests.compatibility.fixtures import recorded_database, restore
from tests.compatibility.migrating import migrate_until_killed
from tests.postgres import Postgres

RECORDED = recorded_database(Path(__file__).parents[1] / "tests/compatibility/0.2.0/operations")
USER, AMOUNT = "completed", 60
_PAGE, _BATCH = 2000, 50_000
_NUMBERS = """WITH RECURSIVE numbers(n) AS
    (SELECT CAST(:first AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last)"""
# For each table: the columns that hold ids, which each copy gets anew.
_IDS = {
    "runs": ("id", "root_id", "workflow_id"),
    "audit": ("run_id",),
    "effects": ("key", "intent", "run_id", "root_id", "fingerprint"),
    "holds": ("effect_key", "run_id"),
}


def _execute(connection, statement, **values):
    result = connection.execute(text(statement), values)
    return result.scalar() if result.returns_rows else None


async def fill(store, count):
    (run_id,) = (run["id"] for run in RECORDED["tables"]["surecall_runs"] if run["user"] == USER)
    scattered = "CAST(n * 2654435761 % 4294967296 AS TEXT)"
    for name, ids in _IDS.items():
        columns = {column: f'"{column}"' for column in RECORDED["tables"][f"surecall_{name}"][0]}
        new = {column: f"{scattered} || {column}" for column in ids}
        new |= {"name": f"CASE WHEN amount = '' THEN {scattered} || name ELSE name END"} if name == "holds" else {}
        statement = f"""INSERT INTO surecall_{name} ({", ".join(columns.values())}) {_NUMBERS}
            SELECT {", ".join((columns | new).values())} FROM numbers, template"""
        original = f"SELECT * FROM surecall_{name} WHERE {'id' if name == 'runs' else 'run_id'} = '{run_id}'"
        await store.write(_execute, f"CREATE TABLE template AS {original}")
        for first in range(1, count + 1, _BATCH):
            await store.write(_execute, statement, first=first, last=min(count, first + _BATCH - 1))
        await store.write(_execute, "DROP TABLE template")
    await store.write(_execute, "ANALYZE")


async def _counts(store, *tables):
    return [await store.read(_execute, f"SELECT count(*) FROM surecall_{name}") for name in tables]


async def _is_whole(store, count, before):
    totals = {each.per["ctx.user"]: each.used for each in await store.read(limits_used, "spending")}
    problems = [
        (await store.read(audit.verify, run["id"], None)).problem for run in RECORDED["tables"]["surecall_runs"]
    ]
    writes, records = await _counts(store, "writes", "journal")
    has_all = writes >= before[0] and records == before[1]  # a pruned write gets a row too
    return has_all and totals[USER] == Decimal(AMOUNT * (count + 1)) and not any(problems)


async def measure(name, url, count):
    await restore(url, RECORDED)
    old = Store(url)
    await fill(old, count)
    before = await _counts(old, "effects", "audit", "holds")
    print(f"{name} has {before[0]:,} writes and {before[1]:,} audit records", flush=True)
    await asyncio.to_thread(migrate_until_killed, url, "INSERT INTO surecall_writes", max(count // _PAGE // 2, 1))
    is_unchanged = await _counts(old, "effects", "audit", "holds") == before
    await old.close()
    began, cpu = time.monotonic(), time.process_time()
    async with Store(url, migrate=True) as store:
        minutes, cpu_minutes = (time.monotonic() - began) / 60, (time.process_time() - cpu) / 60
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        is_whole = await _is_whole(store, count, before)
    return [name, is_unchanged, is_whole, f"{minutes:.1f}", f"{cpu_minutes:.1f}", f"{megabytes:.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.migration", description=__doc__)
    parser.add_argument("--writes", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["SQLite", "PostgreSQL"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="surecall-bench-") as folder, Postgres() as postgres:
        urls = {"SQLite": f"sqlite:///{folder}/surecall.db", "PostgreSQL": postgres.new_database()}
        rows = [
            asyncio.run(measure(name, url, options.writes))
            for name, url in urls.items()
            if options.only in (None, name)
        ]
    columns = ["", "Unchanged by the kill", "Whole afterwards", "Minutes", "Of this process's CPU", "Peak MB"]
    print(f"{table(columns, rows)}\n\n{machine()}")
    sys.exit(not all(all(row[1:3]) for row in rows))
