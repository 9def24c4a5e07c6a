"""Surecall as users install it, outside the checkout. It needs a package index, and takes minutes."""

import asyncio
import json
import sys
import venv
from pathlib import Path

import mcp
import pytest

from tests.cli.commands import program, request

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
async def scripts(tmp_path_factory):
    """A new environment with what the extras of the demo and the gateway bring, and nothing else."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    await pip(folder / "bin", "install", "--no-compile", "-c", CHECKOUT / "constraints.txt", f"{CHECKOUT}[demo,mcp]")
    return folder / "bin"


async def pip(scripts, *arguments):
    await program(sys.executable, "-m", "pip", "--python", scripts / "python", "--quiet", *arguments)


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_demo_worker_and_gateway_beside_modules_named_like_ours(scripts, place, tmp_path_factory, source):
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        wheels = tmp_path_factory.mktemp("wheels")
        await pip(scripts, "wheel", "--no-deps", "--wheel-dir", wheels, CHECKOUT)
        (package,) = wheels.glob("*.whl")
    await pip(scripts, "install", "--no-deps", "--force-reinstall", package)
    (place.folder / "shop.py").rename(place.folder / "tools.py")
    for name in ("workflows", "activities"):
        (place.folder / f"{name}.py").write_text("raise RuntimeError('this module is not for Surecall')")
    environment = {name: value for name, value in place.environment.items() if name != "PYTHONPATH"}
    here = {"cwd": place.folder, "env": environment}

    notify = request(("send_notification", {"channel": "dingtalk", "message": "你好"}))
    result = json.loads(await program(scripts / "surecall", "demo", notify, "--json", **here))
    assert (result["status"], [call["outcome"] for call in result["calls"]]) == ("completed", ["ok"])

    worker = await asyncio.create_subprocess_exec(scripts / "surecall", "worker", "tools:agent", **here)
    try:
        run = await place.client.start(request(("book", {"room": "7"})))
        await asyncio.wait_for(run.wait(), 120)
    finally:
        worker.terminate()
    assert (await worker.wait(), place.effects()) == (0, ["book 7"])

    gateway = mcp.StdioServerParameters(command=str(scripts / "surecall"), args=["mcp", "tools:agent"], **here)
    async with mcp.Client(gateway) as client:
        assert not (await client.call_tool("book", {"room": "8"})).is_error
    assert place.effects() == ["book 7", "book 8"]
