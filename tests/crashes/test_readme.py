"""The READMEs' example, and the helper that it uses, with real processes."""

import asyncio
import subprocess
import sys

import pytest

from surecall import SurecallError
from surecall.testing import supervise
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["README.md", "README.zh.md"])
def test_a_refund_that_is_asked_for_twice_and_kills_its_worker_is_paid_once(name, tmp_path):
    (tmp_path / "shop.py").write_text(blocks(ROOT / name, "python")[0], encoding="utf-8")
    ended = subprocess.run([sys.executable, "shop.py"], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, blocks(ROOT / name, "text")[0], "")


async def test_a_block_does_not_wait_for_a_worker_that_cannot_start(tmp_path, monkeypatch):
    agent = "from surecall import Agent\nagent = Agent(name='keyless', model='openai:gpt-4o')"
    (tmp_path / "keyless.py").write_text(agent, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SurecallError, match="exited with 1"):
        async with supervise("keyless:agent"):
            await asyncio.Event().wait()
