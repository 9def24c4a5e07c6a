import asyncio
import json
from http.server import BaseHTTPRequestHandler

import pytest

from surecall.local import ollama, programs
from surecall.protocol.errors import SurecallError
from tests.standins.threaded import serving

WEIGHTS = bytes(range(256)) * 100


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for module in (programs, ollama):
        monkeypatch.setattr(module, "cache_folder", lambda: tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path


async def test_a_program_on_the_path_is_used(cache):
    program = cache / "bin" / "temporal"
    program.parent.mkdir()
    program.touch(0o755)
    assert await programs.find_program("temporal") == program


async def test_a_broken_install_is_redone_once_however_many_ask(monkeypatch, capsys):
    attempts = []

    async def install(package, prefix):
        attempts.append(package)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "temporal").touch()
        await asyncio.sleep(0.01)
        if len(attempts) == 1:
            raise RuntimeError("connection\nlost")

    monkeypatch.setattr(programs, "_install", install)
    with pytest.raises(SurecallError, match=r"failed \(connection lost\).*put it on PATH"):
        await programs.find_program("temporal")
    found = await asyncio.gather(*(programs.find_program("temporal") for _ in range(3)))
    assert len(attempts) == 2
    assert len(set(found)) == 1 and found[0].exists()
    assert "Waiting for another process" in capsys.readouterr().err


class Hub(BaseHTTPRequestHandler):
    """The two routes of Hugging Face that a download uses."""

    def do_GET(self):
        status, body = 404, b"Repository not found"
        if self.path.startswith("/api/models/org/tiny/tree/main"):
            files = [
                {"type": "file", "path": name, "size": len(WEIGHTS), "oid": "v1"} for name in ("a.safetensors", "a.bin")
            ]
            status, body = 200, json.dumps(files).encode()
        elif self.path == "/org/tiny/resolve/main/a.safetensors":
            self.server.ranges.append(self.headers["range"])
            status, body = 206, WEIGHTS[int(self.headers["range"].removeprefix("bytes=").rstrip("-")) :]
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(cache, monkeypatch):
    with serving(Hub) as server:
        server.ranges = []
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(cache))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield server


async def test_an_interrupted_download_goes_on_where_it_stopped(hub, cache):
    folder = cache / "downloads" / "org--tiny"
    folder.mkdir(parents=True)
    (folder / "a.safetensors.v1.part").write_bytes(WEIGHTS[:1000])
    await ollama._download("org/tiny", cache / "log")
    assert hub.ranges == ["bytes=1000-"]
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {"a.safetensors": WEIGHTS}


async def test_a_model_that_does_not_exist_is_named(hub, cache):
    with pytest.raises(SurecallError, match=r"org/absent.*404.*Check the model's name"):
        await ollama._download("org/absent", cache / "log")
