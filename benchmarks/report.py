"""Results as Markdown."""

import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Row:
    what: str
    target: str
    measured: str
    met: bool | None  # None where what it is compared with was left out


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def verdicts(rows: Iterable[Row]) -> str:
    words = {True: "met", False: "**missed**", None: "not compared"}
    return table(["", "Target", "Measured", ""], ([row.what, row.target, row.measured, words[row.met]] for row in rows))


def machine() -> str:
    return (
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}"
    )
