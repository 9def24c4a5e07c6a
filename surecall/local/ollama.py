"""A private Ollama server, and the import of a Hugging Face model into it."""

import asyncio
import hashlib
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import httpx2

from surecall._utils.extras import needs_extra
from surecall._utils.settings import cache_folder
from surecall.local.process import LOOPBACK, Child, start_server, usable_port
from surecall.local.programs import SETUP_SECONDS, find_program, report, setting_up
from surecall.protocol.errors import SurecallError

PROGRESS_SECONDS = 10
CONVERTED = "converted.gguf"
# SmolLM3's chat format. An empty thought before each reply tells it not to think aloud, which would take minutes.
SMOLLM3_MODELFILE = '''FROM ./converted.gguf
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if eq .Role "assistant" }}<think>

</think>
{{ end }}{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
<think>

</think>
"""
'''


class OllamaServer:
    """Listens on a free loopback port, keeps everything in the cache folder, and ignores the user's own Ollama."""

    def __init__(self) -> None:
        self._folder = cache_folder() / "ollama"
        self._child: Child | None = None
        self._port = 0

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self._port}"

    @property
    def running(self) -> bool:
        return bool(self._child and self._child.running)

    async def serve(self, repository: str) -> str:
        """Starts the server with this Hugging Face model in it, and returns Ollama's name for the model."""
        program = await find_program("ollama")
        name = "hf-" + hashlib.sha256(repository.lower().encode()).hexdigest()[:16]  # Ollama's names are stricter
        imported = self._folder / "models" / f"{name}.imported"
        if not imported.exists():
            async with setting_up("the local model", self._folder / "import.lock"):
                if not imported.exists():
                    await self._import(program, repository, name)
                    imported.write_text(repository, encoding="utf-8")
                    report(f"{repository} is ready.")
        await self._start(program)
        return name

    def stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None

    async def _start(self, program: Path) -> None:
        def launch() -> Child:
            self._port = usable_port()
            return Child("Ollama", [program, "serve"], self._folder / "ollama.log", self._environment())

        self.stop()
        self._child = await start_server(launch, self._answers)

    async def _answers(self) -> bool:
        """The port is open before the server is ready, so ask it."""
        async with httpx2.AsyncClient(trust_env=False) as client:
            with suppress(httpx2.HTTPError):
                return (await client.get(self.url)).is_success
        return False

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")}
        return inherited | {
            "HOME": str(self._folder),  # where Ollama writes its key pair
            "OLLAMA_HOST": f"{LOOPBACK}:{self._port}",
            "OLLAMA_MODELS": str(self._folder / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",  # another process may be in the middle of an import
            "OLLAMA_KEEP_ALIVE": "30m",
            "OLLAMA_FLASH_ATTENTION": "0",  # on a CPU it slows a prompt by a quarter
        }

    async def _import(self, program: Path, repository: str, name: str) -> None:
        with needs_extra("local", "The local model"):  # said now, and not after a long download
            import gguf  # noqa: F401
            import huggingface_hub  # noqa: F401

        download = _download_folder(repository)
        converted = download / CONVERTED
        if not converted.exists():
            await _download(repository, self._folder / "download.log")
            if _is_smollm3(download):
                await _convert(repository, converted, self._folder / "convert.log")
        report(f"Importing {repository} into Ollama (once; this takes a few minutes)…")
        modelfile = download / "Modelfile"
        modelfile.write_text(SMOLLM3_MODELFILE if converted.exists() else "FROM .\n", encoding="utf-8")
        command = [str(program), "create", name, "--file", str(modelfile)]
        command += () if converted.exists() else ("--quantize", "q8_0")
        try:
            await self._start(program)
            job = Child(f"The import of {repository}", command, self._folder / "import.log", self._environment())
            await _follow(job, lambda: "importing")
        finally:
            self.stop()
            self._prune()
        shutil.rmtree(download)

    def _prune(self) -> None:
        """Deletes the files that no model uses: an import leaves two copies of the full-size weights."""
        models = self._folder / "models"
        manifests = "".join(file.read_text("utf-8") for file in models.glob("manifests/*/*/*/*"))
        for blob in models.glob("blobs/*"):
            if manifests and blob.name.removeprefix("sha256-") not in manifests:
                blob.unlink()
        for scratch in models.glob("ollama-safetensors*"):  # of an import that was interrupted
            shutil.rmtree(scratch, ignore_errors=True)


def _download_folder(repository: str) -> Path:
    return cache_folder() / "downloads" / repository.replace("/", "--")


def _is_smollm3(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / "config.json").read_bytes())["model_type"] == "smollm3")
    except (OSError, ValueError, LookupError):  # Ollama will say what is wrong with it
        return False


async def _convert(repository: str, target: Path, log: Path) -> None:
    report(f"Converting {repository} to 8 bits (once; this takes a few minutes)…")
    command = [sys.executable, "-P", str(Path(__file__).with_name("convert.py")), str(target.parent), str(target)]
    job = Child(f"The conversion of {repository}", command, log, os.environ)
    await _follow(job, job.last_line)
    for weights in target.parent.glob("*.safetensors"):  # makes room for Ollama's copy
        weights.unlink()


async def _download(repository: str, log: Path) -> None:
    folder = _download_folder(repository)
    report(f"Downloading {repository} from Hugging Face into {folder} (once)…")
    command = [sys.executable, "-P", str(Path(__file__).with_name("download.py")), repository, str(folder)]
    environment = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    try:
        job = Child(f"The download of {repository}", command, log, environment)
        await _follow(job, lambda: f"{_megabytes(folder):,} MB here. {job.last_line()}")
    except SurecallError as error:
        raise SurecallError(f"{error}. Check the model's name, the network and the free disk space.") from None


async def _follow(job: Child, progress: Callable[[], str]) -> None:
    async def keep_reporting() -> None:
        start = time.monotonic()
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            with suppress(OSError):  # a file moved while it was being measured
                report(f"  {time.monotonic() - start:.0f} s: {progress()}")

    reporter = asyncio.create_task(keep_reporting())
    try:
        await job.finish(SETUP_SECONDS)
    finally:
        reporter.cancel()


def _megabytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*")) // 1_000_000
