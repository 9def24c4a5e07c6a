from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command, config
from sqlalchemy import text

from surecall.protocol.errors import SurecallError
from surecall.store import database
from surecall.store.database import Store
from surecall.store.tables import REVISION, VERSION_TABLE
from tests.support import on_both_databases, scripted


def revision(connection):
    return connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()


def set_revision(connection, to):
    connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = :to"), {"to": to})


@pytest.fixture
async def first_release(database_url):
    """A store at the first revision, which nothing has opened."""

    def create(connection):
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "surecall.store:migrations")
        command.upgrade(settings, "0001")

    store = Store(database_url)
    await store.write(create)
    yield store
    await store.close()


@on_both_databases
async def test_a_reader_leaves_an_older_store_as_it_is(first_release, database_url, monkeypatch):
    monkeypatch.setattr(database, "REVISION", "9999")
    with pytest.raises(SurecallError, match=r"revision 0001, older .* `surecall migrate`, or start a worker"):
        await Store(database_url).open()
    assert await first_release.read(revision) == "0001"


@on_both_databases
async def test_a_worker_migrates_an_older_store(first_release, serve):
    await serve(scripted([]))
    assert await first_release.read(revision) == REVISION


@pytest.mark.parametrize("migrate", [False, True])
async def test_a_newer_store_is_refused(store, database_url, migrate):
    await store.write(set_revision, "9999")
    with pytest.raises(SurecallError, match="upgrade Surecall"):
        await Store(database_url, migrate=migrate).open()


@on_both_databases
async def test_a_thread_can_write_while_the_event_loop_stands_still(store):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(store.write_now, set_revision, "kept").result(30)
    assert await store.read(revision) == "kept"
