"""Plays scenarios from seeds, and judges each. It then plants faults, to show that the oracle would notice.

A seed gives the same scenario on the same commit. `--explain SEED` cuts a failing one down, and prints its story.
"""

import argparse
import functools
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections import Counter

from benchmarks.simulator import coverage
from benchmarks.simulator.database import Database
from benchmarks.simulator.mutations import MUTATIONS
from benchmarks.simulator.scenario import events_of, play
from tests.postgres import Postgres

_database = None


def _begin(url):
    """In each process. The first scenario also imports modules and fills caches, so it does not follow its seed."""
    global _database
    warnings.simplefilter("ignore")
    _database = Database(url)
    play(0, events_of(0)[:6], _database)


def _judge(seed):
    with coverage.counting() as counts:
        facts, violations = play(seed, events_of(seed), _database)
    counts.update(("event", each["name"]) for each in facts if each["kind"] == "event")
    counts.update(("fact", each["kind"]) for each in facts)
    writes = len({each["key"] for each in facts if each["kind"] == "request"})
    return seed, writes, counts, {rule: str(detail)[:300] for rule, detail in violations}


def _first_to_catch(most_seeds, name):
    mutation = MUTATIONS[name]
    mutation.apply()
    for seed in range(1, most_seeds + 1):
        if mutation.rule in dict(play(seed, events_of(seed, mutation.events), _database)[1]):
            return name, seed
    return name, None


def simulate(url, seeds, processes, most_writes, seconds):
    counts, total, failures, began = Counter(), 0, [], time.monotonic()
    with multiprocessing.Pool(processes, _begin, [url]) as pool:
        for number, (seed, writes, reached, violations) in enumerate(pool.imap_unordered(_judge, seeds), 1):  # noqa: B007
            counts, total = counts + reached, total + writes
            for rule, detail in violations.items():
                print(f"Seed {seed} breaks the rule '{rule}': {detail}")
                failures.append(f"seed {seed} broke the rule '{rule}'")
            if total >= most_writes or time.monotonic() > began + seconds:
                break
    took, kind = time.monotonic() - began, url.partition(":")[0]
    print(f"{kind}: {total:,} writes in {number:,} scenarios, {took:.0f} s, {len(failures)} violations")
    return counts, failures


def plant_faults(url, names, processes, most_seeds):
    with multiprocessing.Pool(processes, _begin, [url], maxtasksperchild=1) as pool:
        for name, seed in pool.imap_unordered(functools.partial(_first_to_catch, most_seeds), names):
            print(f"Planted '{name}': " + (f"caught by seed {seed}" if seed else "NOT CAUGHT"))
            yield from [] if seed else [f"the oracle did not catch '{name}'"]


def explain(url, seed):
    """Leaves out each event in turn, as long as the same rule stays broken."""
    _begin(url)
    events = events_of(seed)
    if not (broken := dict(play(seed, events, _database)[1])):
        sys.exit("It breaks no rule.")
    rule = next(iter(broken))
    for event in reversed(events):
        if rule in dict(play(seed, fewer := [each for each in events if each != event], _database)[1]):
            events = fewer
    facts, violations = play(seed, events, _database)
    for fact in facts:
        print(f"{fact.pop('at') % 10**6:10.3f} {fact.pop('kind')} {str(fact)[:240]}")
    print(*violations, sep="\n")


def main(options, url):
    counts, failures = Counter(), []
    if options.writes:
        seeds = range(options.first_seed, options.first_seed + (options.seeds or options.writes // 20))
        counts, failures = simulate(url, seeds, options.processes, options.writes, options.seconds)
    if options.postgres_writes:
        with Postgres() as postgres:
            seeds = range(10**6, 10**6 + options.postgres_writes)
            more, failed = simulate(postgres.new_database(), seeds, 1, options.postgres_writes, options.seconds)
        counts, failures = counts + more, failures + failed
    if counts:
        print(coverage.report(counts))
    return [*failures, *plant_faults(url, options.faults, options.processes, options.seeds or 100)]


if __name__ == "__main__":
    settings = {"PYTHONHASHSEED": "0", "SURECALL_EMBEDDER": "none"}  # the order of a set must follow from the seed too
    if not os.environ.items() >= settings.items():
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **settings})
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulator", description=__doc__)
    parser.add_argument("--writes", type=int, default=1_000_000, help="stop after so many, on SQLite")
    parser.add_argument("--seconds", type=float, default=3000, help="or after so long")
    parser.add_argument("--seeds", type=int, help="or after so many seeds. A planted fault gets as many, or else 100")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--postgres-writes", type=int, default=3000)
    parser.add_argument("--faults", nargs="*", choices=MUTATIONS, default=list(MUTATIONS), metavar="FAULT")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--explain", type=int, metavar="SEED")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/simulated.db"
        if options.explain is not None:
            explain(url, options.explain)
        elif failures := main(options, url):
            sys.exit(f"FAILED: {'; '.join(failures[:10])}")
