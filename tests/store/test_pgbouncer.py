"""The store behind a real PgBouncer in transaction mode, with fewer sessions than the store has connections."""

import asyncio
import threading

import psycopg
import pytest
from pydantic import SecretStr
from sqlalchemy import text

from surecall import Agent, Key, Limit, tool
from surecall.protocol.errors import SurecallError
from surecall.store import database
from surecall.store.database import Store, serialize_on
from surecall.toolkit.database import Database
from tests.postgres import pgbouncer
from tests.support import outcomes, unique


@pytest.fixture(scope="module")
async def pooler_port(postgres, tmp_path_factory):
    async with pgbouncer(postgres, tmp_path_factory.mktemp("pgbouncer")) as port:
        yield port


@pytest.fixture
def database_url(postgres, postgres_url, pooler_port):
    return postgres_url.replace(f":{postgres.port}/", f":{pooler_port}/")


def left_on_the_sessions(url):
    """What other clients of the pooler inherit. The three transactions hold all of its sessions."""
    question = """SELECT current_setting('idle_in_transaction_session_timeout'),
        (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'
        AND pid = pg_backend_pid())"""
    with psycopg.connect(url) as one, psycopg.connect(url) as two, psycopg.connect(url) as three:
        return {each.execute(question).fetchone() for each in (one, two, three)}


@pytest.mark.slow
async def test_workers_migrate_together_and_keep_keys_and_limits(database_url, serve):
    paid = []

    @tool(effect="write", key=Key("order"), lock="order", limits=[Limit("refunds", most=4, within=3600)])
    def refund(order: int) -> None:
        """Refund an order."""
        paid.append(order)

    stores = [Store(database_url, migrate=True) for _ in range(4)]
    await asyncio.gather(*(store.open() for store in stores))
    await asyncio.gather(*(store.close() for store in stores))
    clients = [await serve(Agent(name=unique(), tools=[refund])) for _ in range(2)]
    runs = await asyncio.gather(*(each.call_tool("refund", {"order": order}) for order in range(5) for each in clients))
    ended = sorted([outcomes(await run.wait())[0] for run in runs])
    assert ended == ["duplicate"] * 4 + ["ok"] * 4 + ["over_limit"] * 2
    assert len(paid) == len(set(paid)) == 4
    assert left_on_the_sessions(database_url) == {("0", 0, 0)}


async def test_a_frozen_transaction_loses_its_lock_and_is_made_again(store, monkeypatch):
    monkeypatch.setattr(database, "_BEGIN", {key: sql.replace("5s", "300ms") for key, sql in database._BEGIN.items()})
    has_lock, thawed, order = threading.Event(), threading.Event(), []

    def work(connection, name):
        serialize_on(connection, ["abc"])
        if not has_lock.is_set():
            has_lock.set()
            assert thawed.wait(30)
        connection.execute(text("SELECT 1"))
        order.append(name)

    frozen = asyncio.create_task(store.write(work, "frozen"))
    await asyncio.to_thread(has_lock.wait, 30)
    await store.write(work, "other")
    thawed.set()
    await frozen
    assert order == ["other", "frozen"]


async def test_a_failed_transaction_leaves_nothing(store):
    def fail(connection):
        connection.execute(text("CREATE TABLE half_done (id int)"))
        raise ValueError

    with pytest.raises(ValueError):
        await store.write(fail)
    assert await store.read(lambda connection: connection.scalar(text("SELECT to_regclass('half_done')"))) is None


async def test_a_startup_option_that_the_pooler_refuses_is_named(database_url, monkeypatch):
    monkeypatch.setattr(database, "_STARTUP_SECONDS", 0)
    with pytest.raises(SurecallError, match="unsupported startup parameter"):
        await Store(f"{database_url}?options=-cwork_mem%3D8MB").open()


def test_the_toolkit_leaves_no_prepared_statement(database_url):
    with Database(SecretStr(database_url), "rw").transaction(writes=True) as connection:
        for number in range(10):
            connection.execute(text("SELECT :number"), {"number": number})
    assert left_on_the_sessions(database_url) == {("0", 0, 0)}
