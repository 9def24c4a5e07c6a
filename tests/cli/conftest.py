import os
import shutil
from pathlib import Path

import pytest

from surecall import Client
from surecall.store.database import Store
from tests.cli.commands import Command, obedient, start_forking
from tests.standins.providers import Provider
from tests.support import unique


class Place:
    """A folder with the shop's agent in it, a store of its own, and the settings that lead to both."""

    def __init__(self, folder, temporal, provider):
        shutil.copy(Path(__file__).with_name("shop.py"), folder)
        self.folder, self.name, self._commands = folder, unique("shop"), []
        self.client, self.database = Client(temporal, self.name), folder / "home" / "surecall.db"
        self.environment = {
            **os.environ,
            **provider.environment,
            "TEMPORAL_ADDRESS": temporal.service_client.config.target_host,
            "SURECALL_HOME": str(self.database.parent),
            "SURECALL_MODEL": provider.model,
            "SHOP_NAME": self.name,
            "LOGNAME": "li",
        }

    def start(self, *arguments, stdin="", terminal=False, **settings):
        """A setting of None is unset."""
        environment = {name: value for name, value in (self.environment | settings).items() if value is not None}
        self._commands.append(Command(arguments, self.folder, environment, stdin=stdin, terminal=terminal))
        return self._commands[-1]

    async def run(self, *arguments, code=0, **options):
        return await self.start(*arguments, **options).ended(code)

    async def serve(self):
        worker = self.start("worker", "shop:agent")
        await worker.shows("serving")
        return worker

    def store(self):
        return Store(f"sqlite:///{self.database}")

    def effects(self, word=""):
        path = self.folder / "effects"
        return [line for line in path.read_text("utf-8").splitlines() if word in line] if path.exists() else []

    def close(self):
        for command in self._commands:
            command.close()


@pytest.fixture(scope="session")
def provider(isolated):
    start_forking()
    with Provider(obedient, repeat=True) as provider:
        yield provider


@pytest.fixture
def place(tmp_path, temporal, provider):
    """With no worker."""
    place = Place(tmp_path, temporal, provider)
    yield place
    place.close()


@pytest.fixture(scope="session")
async def shop(tmp_path_factory, temporal, provider):
    """With a worker. Tests share it."""
    place = Place(tmp_path_factory.mktemp("shop"), temporal, provider)
    await place.serve()
    yield place
    place.close()
