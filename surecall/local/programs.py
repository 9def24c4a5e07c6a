"""Finds a program on PATH, or installs it once from conda-forge."""

import asyncio
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from filelock import AsyncFileLock, Timeout

from surecall._utils.extras import needs_extra
from surecall._utils.settings import cache_folder
from surecall.protocol.errors import SurecallError

CHANNEL = "conda-forge"
SETUP_SECONDS = 4 * 3600
PACKAGES = {
    "temporal": "temporalio-cli >=1.4",
    # Ollama's CUDA builds bring gigabytes with them. On a Mac there is no such build to avoid.
    "ollama": "ollama >=0.13" if sys.platform == "darwin" else "ollama >=0.13 cpu*",
}


def report(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


@asynccontextmanager
async def setting_up(what: str, lock_file: Path) -> AsyncIterator[None]:
    """Lets one process at a time set something up. The system frees the lock of a process that dies."""
    lock = AsyncFileLock(lock_file, run_in_executor=False)
    try:
        try:
            await lock.acquire(blocking=False)
        except Timeout:
            report(f"Waiting for another process that is setting up {what}…")
            await lock.acquire(timeout=SETUP_SECONDS)
    except Timeout:
        raise SurecallError(f"Another process has held {lock_file} for hours. Stop it, and try again.") from None
    except OSError as error:
        raise SurecallError(f"Cannot set up {what}: {error}. Make {lock_file.parent} a writable folder.") from None
    try:
        yield
    finally:
        await lock.release()


async def find_program(name: Literal["temporal", "ollama"]) -> Path:
    if on_path := shutil.which(name):
        return Path(on_path)
    prefix = cache_folder() / "programs" / name
    program, finished = prefix / "bin" / name, prefix / "installed"
    if finished.exists() and program.exists():
        return program
    async with setting_up(name, prefix.with_suffix(".lock")):
        if not (finished.exists() and program.exists()):
            with needs_extra("local", f"Downloading {name}", f"install {name} yourself and put it on PATH"):
                import rattler  # noqa: F401

            report(f"Installing {name} from conda-forge into {prefix} (once)…")
            shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted attempt left
            try:
                await asyncio.wait_for(_install(PACKAGES[name], prefix), SETUP_SECONDS)
            except Exception as error:  # rattler's errors share no base class
                cause = " ".join(str(error).split())[:300] or type(error).__name__
                raise SurecallError(
                    f"`{name}` is not on PATH, and installing it from conda-forge failed ({cause}). "
                    f"Check the network, or install {name} yourself and put it on PATH."
                ) from error
            finished.touch()
            report(f"Installed {name}.")
    return program


async def _install(package: str, prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    downloads = cache_folder() / "conda"
    bars = sys.stderr.isatty()
    gateway = Gateway(cache_dir=downloads / "index", show_progress=bars)
    records = await solve([CHANNEL], [package], gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=bars)
