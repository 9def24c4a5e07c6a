"""Most benchmarks take too long for CI, so a moved name could break one unnoticed."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

from benchmarks.chaos.guards import GUARDS
from benchmarks.chaos.oracle import RULES
from benchmarks.simulator import oracle as simulated
from benchmarks.simulator.mutations import MUTATIONS

ROOT = Path(__file__).parents[1]


def test_every_benchmark_can_be_imported():
    files = [file.relative_to(ROOT) for file in (ROOT / "benchmarks").rglob("*.py")]
    # The contenders run in an environment of their own, which has the peers' packages.
    modules = [".".join(file.with_suffix("").parts) for file in files if "contenders" not in file.parts]
    assert "benchmarks.rate_limit" in modules
    command = [sys.executable, "-c", f"import {', '.join(modules)}"]
    imported = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert imported.returncode == 0, imported.stderr


def test_every_switch_of_the_chaos_run_and_the_simulator_finds_the_code_that_it_replaces():
    for switch in (*(each.switch_off for each in GUARDS.values()), *(each.apply for each in MUTATIONS.values())):
        try:
            switch()
        finally:
            mock.patch.stopall()
    assert {each.rule for each in MUTATIONS.values()} <= set(simulated.RULES)
    assert {guard.rule.replace(" ", "_") for guard in GUARDS.values()} <= set(RULES)
