"""What the container files promise, as far as that can be told without a Docker engine."""

import runpy
from pathlib import Path

import pytest
import yaml

from surecall import Agent
from tests.support import eventually, unique

ROOT = Path(__file__).parents[1]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
SERVICES = COMPOSE["services"]
ONE_SHOTS = {"temporal-schema", "temporal-namespace"}


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_closed_to_strangers_and_starts_in_order(name):
    service = SERVICES[name]
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    assert name in ONE_SHOTS or service["healthcheck"]["test"]
    for other, wanted in service.get("depends_on", {}).items():
        assert wanted["condition"] == ("service_completed_successfully" if other in ONE_SHOTS else "service_healthy")
    for variable, value in service["environment"].items():
        if variable.endswith(("PASSWORD", "PWD")):
            assert value == "${POSTGRES_PASSWORD:-}"
    for volume in service.get("volumes", ()):
        assert volume == "./deploy:/deploy:ro" or volume.split(":")[0] in COMPOSE["volumes"]


def test_workers_can_be_scaled_and_data_is_kept():
    assert not SERVICES["worker"].keys() & {"ports", "container_name", "hostname"}
    assert SERVICES["postgres"]["volumes"] == ["postgres:/var/lib/postgresql/data"]


def test_no_version_check_calls_out():
    settings = yaml.safe_load((ROOT / SERVICES["temporal"]["environment"]["DYNAMIC_CONFIG_FILE_PATH"][1:]).read_text())
    assert settings["frontend.enableServerVersionCheck"] == [{"value": False}]
    assert SERVICES["temporal-ui"]["environment"]["TEMPORAL_NOTIFY_ON_NEW_VERSION"] == "false"


def test_the_image_has_its_files_and_does_not_run_as_root():
    steps = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines() if line]
    copied = [path for step in steps if step[0] == "COPY" and "--from" not in step[1] for path in step[1:-1]]
    let_in = (ROOT / ".dockerignore").read_text().splitlines()
    assert [path for path in copied if not (ROOT / path).exists() or f"!{path}" not in let_in] == []
    assert [step[1] for step in steps if step[0] == "USER"] == ["10001"]
    assert all((ROOT / SERVICES[name]["command"][0][1:]).is_file() for name in ONE_SHOTS)


def test_the_health_check_can_import_the_worker_s_agent():
    assert isinstance(runpy.run_path(str(ROOT / "worker.py"))["agent"], Agent)


async def test_a_worker_is_healthy_only_while_it_polls(temporal, serve, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.service_client.config.target_host)
    is_polling, name = runpy.run_path(str(ROOT / "deploy/worker_health.py"))["is_polling"], unique()
    assert not await is_polling(name)
    await serve(Agent(name=name))
    await eventually(lambda: is_polling(name))
    monkeypatch.setattr("socket.gethostname", lambda: "another-container")
    assert not await is_polling(name)
