"""The peers' own environment, so that their requirements and Surecall's never meet."""

import hashlib
import subprocess
import sys
import venv
from pathlib import Path

from surecall._utils.settings import cache_folder

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
PACKAGES = ("pydantic-ai-slim[openai,temporal]", "temporalio-openai-agents", "temporalio-langgraph", "langchain-openai")


def peers_python() -> str:
    """Installs the peers on first use, and again when their pins change."""
    pins = hashlib.sha256(f"{sys.version}{PACKAGES}{CONSTRAINTS.read_text()}".encode()).hexdigest()
    folder = cache_folder() / "benchmarks" / f"peers-{pins[:12]}"
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists():
        print(f"Installing the peers into {folder} (a minute or two, once)", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-c", str(CONSTRAINTS)]
        subprocess.run([python, *install, *PACKAGES], check=True, stdout=sys.stderr)
        installed.touch()
    return str(python)
