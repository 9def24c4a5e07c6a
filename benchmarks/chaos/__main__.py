"""The chaos run: first as Surecall is, then without each of its guards in turn, to show that the oracle would notice.

A seed fixes the customers' requests, the service's failures and the order of the faults. What a fault hits depends on
timing.
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.chaos.guards import GUARDS
from benchmarks.chaos.trial import Setting, Trial
from surecall.local.temporal import DevServer
from tests.postgres import Postgres

SHORT = Setting(payments=150, at_once=2, orders_each=30)
SHORT_GUARDS = ["key", "approval"]
_QUIET = {"customers": 2, "at_once": 2, "orders_each": 6, "workers": 1, "faults": (), "behaviours": {"pay": 1}}
_QUIET |= {"ways": ("agent", "agent", "session", "agent"), "interruptions": ("",), "share_undone": 0}
_MOST_TRIES = 3  # some guards matter only in a race, which a small trial can miss


def print_counts(counts):
    for name, count in sorted(counts.items()):
        print(f"{count:7}  {name}")


async def with_every_guard(server, postgres, seeds, setting):
    counts, misses = Counter(), []
    for seed in seeds:
        print(f"Seed {seed}")
        began, trial = time.monotonic(), Trial(server, postgres, f"seed{seed}", seed, setting)
        for rule, violations in (await trial.run()).items():
            print(f"{len(violations):7}  violations of: {rule}", *violations[:3], sep="\n           ")
            misses += [f"seed {seed} broke the rule '{rule}'"] if violations else []
        print_counts(trial.counts)
        print(f"{time.monotonic() - began:7.0f}  seconds\n")
        counts += trial.counts
    if len(seeds) > 1:
        print("All seeds")
        print_counts(counts)
    return misses


async def is_missed(server, postgres, name):
    """Whether the oracle finds the guard's rule broken once the guard is off."""
    guard = GUARDS[name]
    setting = Setting(**_QUIET | guard.setting, guard_off=name)
    for seed in range(1, _MOST_TRIES + 1):
        trial = Trial(server, postgres, f"guard{list(GUARDS).index(name)}-{seed}", seed, setting)
        violations = (await trial.run())[guard.rule]
        print(f"Without {name}: {len(violations)} violations of '{guard.rule}' in {trial.counts['payments']} payments")
        if violations:
            return True
    return False


async def main(postgres, folder, seeds, setting, guards):
    """The targets that were missed."""
    async with DevServer(folder, ui=False) as server:
        misses = await with_every_guard(server, postgres, seeds, setting)
        for name in guards:
            if not await is_missed(server, postgres, name):
                misses.append(f"the oracle saw nothing wrong without {name}")
    return misses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--short", action="store_true", help="for CI: one seed, each fault once, and two guards")
    parser.add_argument("--seeds", type=int, nargs="*", help="by default, 1 to 10")
    parser.add_argument("--payments", type=int, default=2000, help="for each seed")
    parser.add_argument("--guards", nargs="*", choices=GUARDS, metavar="GUARD", help="by default, all")
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="surecall-chaos-"))
    seeds, guards = ([1], SHORT_GUARDS) if options.short else (range(1, 11), GUARDS)
    seeds = seeds if options.seeds is None else options.seeds
    guards = guards if options.guards is None else options.guards
    setting = SHORT if options.short else Setting(payments=options.payments, payments_between_faults=170)
    sys.stdout.reconfigure(line_buffering=True)
    with Postgres() as postgres:
        missed = asyncio.run(main(postgres, folder, seeds, setting, guards))
    if missed:
        sys.exit(f"FAILED: {'; '.join(missed)}. The evidence, the logs and Temporal's data are in {folder}")
    shutil.rmtree(folder)
    print("PASSED")
