"""The base install does the main job, and each other feature names the extra that it needs."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
# Each is imported only behind `needs_extra`, by a module that is, or by pytest.
OF_EXTRAS = """
    cli.gateway gateway client.langchain models.langchain_chat tools.sources.langchain
    tools.sources.mcp_connection tools.sources.mcp_pool tools.sources.mcp_results tools.sources.mcp_transport
    console.messengers.dingtalk console.messengers.slack console.oidc local.convert local.download telemetry.metrics
    routing.cache routing.embedder routing.graph routing.index routing.model_nodes routing.nodes routing.state
    routing.suppliers routing.text tools.lint.rules toolkit.sql_guard pytest_plugin
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("base"))
    settings = {"PYTHONPATH": str(ROOT), "PATH": "", "SURECALL_HOME": folder, "HOME": folder, "XDG_CACHE_HOME": folder}
    command = [sys.executable, Path(__file__).with_name("base_only.py")]
    environment = {**os.environ, **settings, "HF_HUB_OFFLINE": "1"}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def test_the_base_install_does_the_main_job_and_names_each_missing_extra(found):
    """One test, since each of pytest's processes would run the program again."""
    assert len(found.pop("base")) <= 51
    allowed = tuple(f"surecall.{name}" for name in OF_EXTRAS.split())
    assert [name for name in found.pop("unimportable") if not name.startswith(allowed)] == []
    assert found.pop("run") == "ok"
    assert len(found) == 8
    for feature, message in found.items():
        assert f"pip install 'surecall[{feature.split()[0]}]'" in message


def test_all_has_every_extra_and_the_messages_name_only_those():
    every = set(EXTRAS) - {"all", "dev"}
    assert EXTRAS["all"] == [f"surecall[{','.join(sorted(every))}]"]
    source = "".join(file.read_text() for file in ROOT.glob("surecall/**/*.py"))
    assert set(re.findall(r'needs_extra\("(\w+)"', source)) == every - {"dingtalk", "slack"}  # named as their modules
