"""The CPU time and peak memory of exporting and reconciling a ledger, as the commands do it.

    python -m benchmarks.ledger [SIZE...]

It uses SQLite, unless SURECALL_DATABASE_URL names an empty database. One row in a thousand of the bank's file differs.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sqlalchemy import Connection

from benchmarks.report import machine, table
from surecall._utils.text import dumps
from surecall.core.write import Attempt, Happened, Write
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.runs import RunRef
from surecall.store import ledger, tables
from surecall.store.database import Store

RECONCILE = "reconcile bank.csv --tool refund --match Key=idempotency_key --compare Amount=arguments.amount"
COMMANDS = {"writes --csv": 0, RECONCILE: 3}  # with their exit codes
STEP = 2000


def fill(connection: Connection, numbers: range) -> None:
    """From one real row, since making each as a model would take longer than all that is measured."""
    arguments, at = {"order": "ORD<n>", "amount": "<amount>.50", "currency": "EUR"}, 1_700_000_000.0
    write = Write(
        call=Call(id="c_<n>", tool="refund", effect="write", arguments=arguments, write_id="<id>", intent="<id>"),
        run=RunRef(id="run-<n>", user="user-<amount>"),
        agent="shop",
        state=Happened(result=CallResult(text=dumps({"id": "re_<n>"}), is_json=True), at=at),
        attempt=Attempt(token="<id>", started_at=at, first_sent_at=at, sends=1),
        approved_by=["li"],
    )
    model = dumps(ledger.row_of(write))
    rows = (
        model.replace("<n>", str(each))
        .replace("<id>", key(each))
        .replace("<amount>", str(each % 5000))
        .replace(str(at), str(at + each))
        for each in numbers
    )
    connection.execute(tables.writes.insert(), list(map(json.loads, rows)))


def key(number: int) -> str:
    return f"k{number * 2654435761 % 2**32:031x}"


def measure(command: str, folder: Path) -> tuple[float, float]:
    with (folder / "output").open("w") as output:
        process = subprocess.Popen([sys.executable, "-m", "surecall", *command.split()], cwd=folder, stdout=output)
        _, status, used = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == COMMANDS[command]
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


async def main(sizes: list[int], folder: Path) -> None:
    os.environ.setdefault("SURECALL_DATABASE_URL", f"sqlite:///{folder}/ledger.db")
    rows, filled = [], 0
    for size in sorted(sizes):
        async with Store() as store:
            for start in range(filled, size, STEP):
                await store.write(fill, range(start, min(start + STEP, size)))
        with (folder / "bank.csv").open("w") as file:
            file.write("Key;Amount\n")
            file.writelines(f"{key(each)};{each % 5000},{50 if each % 1000 else 51}\n" for each in range(size))
        for command in COMMANDS:
            seconds, megabytes = measure(command, folder)
            rows.append([f"`{command.partition(' bank')[0]}`", f"{size:,}", f"{seconds:.0f} s", f"{megabytes:.0f} MB"])
            print(*rows[-1], file=sys.stderr)
        filled = size
    print(table(["Command", "Writes", "CPU time", "Peak memory"], rows), machine(), sep="\n\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main([int(each) for each in sys.argv[1:]] or [100_000, 1_000_000], Path(scratch)))
