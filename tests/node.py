"""Installing the npm packages that a test needs."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from surecall._utils.text import digest


def installed(project):
    """A copy of a folder, with the packages of its `package.json`. They are installed once, outside the checkout."""
    if shutil.which("npm") is None:
        stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        stop("this test needs Node.js 20 or newer, and npm, on PATH")
    copy = Path(tempfile.gettempdir()) / f"surecall-node-{digest((project / 'package.json').read_text())}"
    with FileLock(f"{copy}.lock"):
        shutil.copytree(project, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
        if not (copy / "node_modules/.package-lock.json").exists():
            command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock"]
            subprocess.run(command, cwd=copy, check=True, timeout=300)
    return copy
