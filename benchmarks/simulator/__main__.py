"""Plays scenarios from seeds, and judges each. It then plants faults, to show that the oracle would notice.

A seed gives the same scenario on the same commit. `--explain` cuts a failing one down, and prints its story.
"""

import argparse
import functools
import gc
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
from benchmarks.simulator.scenario import SCOPES, events_of, play
from tests.postgres import Postgres

_SEEDS_FOR_A_FAULT, _REPORT_EVERY = 100, 50_000
_database = None


def _begin(url):
    """In each process. The first scenario also imports modules and fills caches, so it does not follow its seed."""
    global _database
    warnings.simplefilter("ignore")
    _database = Database(url)
    for scope in SCOPES:
        play(scope, 0, events_of(scope, 0)[:6], _database)
    gc.freeze()


def _judge(scope, seed):
    with coverage.counting() as counts:
        facts, violations = play(scope, seed, events_of(scope, seed), _database)
    counts.update(("event", each["name"]) for each in facts if each["kind"] == "event")
    counts.update(("fact", each["kind"]) for each in facts)
    writes = len({each["key"] for each in facts if each["kind"] == "request"})
    return seed, writes, counts, {rule: str(detail)[:300] for rule, detail in violations}


def _first_to_catch(fault):
    scope, mutation = fault[0], MUTATIONS[fault[1]]
    mutation.apply()
    only = [each for each in mutation.events if each in SCOPES[scope].events]
    for seed in range(1, _SEEDS_FOR_A_FAULT + 1):
        if mutation.rule in dict(play(scope, seed, events_of(scope, seed, only), _database)[1]):
            return *fault, seed
    return *fault, None


def simulate(scope, url, first_seed, most_writes, processes):
    counts, total, failures, began = Counter(), 0, [], time.monotonic()
    with multiprocessing.Pool(processes, _begin, [url]) as pool:
        seeds = range(first_seed, first_seed + most_writes)
        for seed, writes, reached, violations in pool.imap(functools.partial(_judge, scope), seeds):
            counts.update(reached)
            for rule, detail in violations.items():
                print(f"Seed {seed} of the {scope} breaks the rule '{rule}': {detail}")
                failures.append(f"seed {seed} of the {scope} broke the rule '{rule}'")
            if total // _REPORT_EVERY < (total + writes) // _REPORT_EVERY:
                print(f"{total + writes:,} writes so far, up to the seed {seed}")
            if (total := total + writes) >= most_writes:
                break
    took, where = time.monotonic() - began, url.partition(":")[0]
    print(f"The {scope} on {where}: {total:,} writes from the seeds {first_seed} to {seed}, in {took:.0f} s")
    print(f"Violations: {len(failures)}")
    print(coverage.report(counts), end="\n\n")
    return failures


def plant_faults(url, faults, processes):
    with multiprocessing.Pool(processes, _begin, [url], maxtasksperchild=1) as pool:
        for scope, name, seed in pool.imap_unordered(_first_to_catch, faults):
            print(f"Planted '{name}' in the {scope}: " + (f"caught by seed {seed}" if seed else "NOT CAUGHT"))
            yield from [] if seed else [f"the oracle did not catch '{name}' in the {scope}"]


def explain(url, scope, seed):
    """Leaves out each event in turn, as long as the same rule stays broken."""
    _begin(url)
    events = events_of(scope, seed)
    if not (broken := dict(play(scope, seed, events, _database)[1])):
        sys.exit("It breaks no rule.")
    rule = next(iter(broken))
    for event in reversed(events):
        if rule in dict(play(scope, seed, fewer := [each for each in events if each != event], _database)[1]):
            events = fewer
    facts, violations = play(scope, seed, events, _database)
    for fact in facts:
        print(f"{fact.pop('at') % 10**6:10.3f} {fact.pop('kind')} {str(fact)[:240]}")
    print(*violations, sep="\n")


def main(options, url):
    failures, sizes = [], {"system": options.system_writes, "core": options.core_writes}
    for scope in (each for each in SCOPES if sizes[each]):
        failures += simulate(scope, url, options.first_seed, sizes[scope], options.processes)
        if writes := round(sizes[scope] * options.postgres_share):
            with Postgres() as postgres:
                failures += simulate(scope, postgres.new_database(), 10**6 + options.first_seed, writes, 1)
    faults = [(scope, name) for name in options.faults for scope in MUTATIONS[name].scopes]
    return [*failures, *plant_faults(url, faults, options.processes)]


if __name__ == "__main__":
    settings = {"PYTHONHASHSEED": "0", "SURECALL_EMBEDDER": "none"}  # the order of a set must follow from the seed too
    if not os.environ.items() >= settings.items():
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **settings})
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulator", description=__doc__)
    parser.add_argument("--core-writes", type=int, default=1_000_000, help="on SQLite")
    parser.add_argument("--system-writes", type=int, default=10_000, help="on SQLite")
    parser.add_argument("--postgres-share", type=float, default=0.005, help="so many more are made on PostgreSQL")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--faults", nargs="*", choices=MUTATIONS, default=list(MUTATIONS), metavar="FAULT")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--explain", nargs=2, metavar=("{system,core}", "SEED"))
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/simulated.db"
        if options.explain is not None:
            explain(url, options.explain[0], int(options.explain[1]))
        elif failures := main(options, url):
            sys.exit(f"FAILED: {'; '.join(failures[:10])}")
