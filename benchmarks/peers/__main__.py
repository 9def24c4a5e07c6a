"""Measures Surecall beside a bare workflow and three peers. With no section named, it runs them all."""

import argparse
import asyncio
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.lab import SURECALL, Contender, open_lab
from benchmarks.peers import costs, endurance, speed
from benchmarks.peers.environment import peers_python
from benchmarks.peers.field import FLOOR, PEERS, QUICK, Field, Findings, Sizes
from benchmarks.report import machine, table, verdicts
from surecall._utils.settings import cache_folder

Section = Callable[[Field], Awaitable[Findings]]
SECTIONS: tuple[Section, ...] = (
    speed.short,
    speed.load,
    speed.long,
    speed.postgres,
    endurance.crash,
    endurance.memory,
    endurance.waiting,
    costs.imports,
    costs.actions,
    costs.sizing,
)
FINDINGS = TypeAdapter(Findings)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    for each in SECTIONS:
        parser.add_argument(f"--{each.__name__}", dest="sections", action="append_const", const=each, help=each.__doc__)
    parser.add_argument("--quick", action="store_true", help="try it at small sizes, and save nothing")
    parser.add_argument("--no-peers", action="store_true", help="only Surecall and the floor, and save nothing")
    parser.add_argument("--saved", action="store_true", help="measure nothing, and use each section's last result")
    return parser.parse_args()


def markdown(sections: Sequence[Findings]) -> str:
    rows = [row for found in sections for row in found.rows]
    figures = {what: values for found in sections for what, values in found.figures.items()}
    names = [name for name in (SURECALL.name, FLOOR.name, *PEERS) if any(name in each for each in figures.values())]
    lines = [[what, *(values.get(name, "–") for name in names)] for what, values in figures.items()]
    parts = [rows and verdicts(rows), lines and table(["", *names], lines), *(found.notes for found in sections)]
    return "\n\n".join(str(part) for part in parts if part)


def saved_file(section: Section) -> Path:
    return cache_folder() / "benchmarks" / f"{section.__name__}.json"


def saved_report() -> str:
    if missing := [f"--{each.__name__}" for each in SECTIONS if not saved_file(each).exists()]:
        sys.exit(f"Some sections have no saved result. Measure them first: {' '.join(missing)}")
    report = markdown([FINDINGS.validate_json(saved_file(each).read_bytes()) for each in SECTIONS])
    return f"Measured on {machine()}.\n\n{report}"


async def measure(sections: Sequence[Section], quick: bool, with_peers: bool) -> list[Findings]:
    """Prints and saves each result as it comes. A section that breaks does not stop the others."""
    contenders = [SURECALL, FLOOR]
    if with_peers:
        contenders += [Contender(name, module, peers_python()) for name, module in PEERS.items()]
    results = []
    async with open_lab() as lab:
        field = Field(lab, contenders, QUICK if quick else Sizes())
        for section in sections:
            began, file = time.perf_counter(), saved_file(section)
            if saves := with_peers and not quick:
                file.unlink(missing_ok=True)
            try:
                results.append(found := await section(field))
            except Exception:
                traceback.print_exc()
                continue
            print(f"{section.__name__}, in {time.perf_counter() - began:.0f} s:\n\n{markdown([found])}\n", flush=True)
            if saves:
                file.write_bytes(FINDINGS.dump_json(found))
    return results


def main() -> None:
    options = parse_arguments()
    if options.saved:
        print(saved_report())
    else:
        sections = options.sections or SECTIONS
        results = asyncio.run(measure(sections, options.quick, not options.no_peers))
        if len(results) > 1:
            print(f"In all, on {machine()}:\n\n{markdown(results)}")
        if len(results) < len(sections):
            sys.exit("A section broke: see its error above.")


if __name__ == "__main__":
    main()
