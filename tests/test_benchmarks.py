"""Most benchmarks take too long for CI, so a moved name could break one unnoticed."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_benchmark_can_be_imported():
    files = [file.relative_to(ROOT) for file in (ROOT / "benchmarks").rglob("*.py")]
    # The contenders run in an environment of their own, which has the peers' packages.
    modules = [".".join(file.with_suffix("").parts) for file in files if "contenders" not in file.parts]
    assert "benchmarks.rate_limit" in modules
    command = [sys.executable, "-c", f"import {', '.join(modules)}"]
    imported = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert imported.returncode == 0, imported.stderr
