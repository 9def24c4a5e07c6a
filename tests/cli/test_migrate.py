import pytest
from alembic import command, config
from sqlalchemy import create_engine, text

from surecall.store.tables import REVISION

READERS = [("runs",), ("approvals",), ("audit", "x"), ("reject", "x"), ("forget", "--user", "li"), ("accounts", "list")]


@pytest.fixture
def first_release(database_url):
    """A store as release 0.1 made it, with one account."""
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "surecall.store:migrations")
        command.upgrade(settings, "0001")
        connection.execute(text("INSERT INTO surecall_accounts VALUES ('wang', 'Wang', '[]')"))
    yield engine
    engine.dispose()


def revision(engine):
    with engine.connect() as connection:
        return connection.execute(text("SELECT version_num FROM surecall_version")).scalar()


@pytest.mark.slow
async def test_readers_name_the_command_that_migrates_and_never_do_it(place, first_release, database_url):
    place.environment["SURECALL_DATABASE_URL"] = database_url
    for reader in [*READERS, ("console", "--port", "0")]:
        await place.start(*reader).refused("surecall migrate")
    assert "surecall migrate" in (await place.run("doctor", code=1)).out
    assert revision(first_release) == "0001"

    assert "is up to date" in (await place.run("migrate")).out
    assert revision(first_release) == (await place.run("migrate", "--json")).json["revision"] == REVISION
    assert [each["name"] for each in (await place.run("accounts", "list", "--json")).json] == ["Wang"]
