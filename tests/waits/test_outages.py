import contextlib
import sqlite3

import psycopg
import pytest

from surecall import Agent, Deferred, Key, RunFailed, tool
from surecall.models import ModelError
from surecall.store import audit
from surecall.testing import ScriptedModel, call
from tests.operations.shop import Shop, ended, refund, start
from tests.support import eventually, on_both_databases, outcomes, unique, waiting


def down(retry_after=0.01):
    return ModelError("HTTP 529: overloaded", "transient", retry_after=retry_after)


async def waits_for(run, words):
    async def look():
        return [cause for cause in (await run.status()).waiting_for if words in cause]

    return (await eventually(look))[0]


@pytest.mark.slow
async def test_a_run_outwaits_its_models_between_two_writes(serve):
    shop, bad_key = Shop(), ModelError("The key is wrong.", "permanent")
    model = ScriptedModel(call("refund", order_id="A"), *[down()] * 5, call("refund", order_id="B"), "Done.")
    fallback = ScriptedModel(bad_key, bad_key)
    run = await (await serve(shop.agent(model=model, fallbacks=[fallback]))).start("Refund")
    await waits_for(run, "the model, which has been unavailable")
    assert outcomes(await run.wait()) == ["ok", "ok"]
    model.assert_finished()
    fallback.assert_finished()


@pytest.mark.parametrize(("error", "requests"), [(down(), 5), (down(retry_after=3000), 1)])
async def test_patience_ends_with_the_outage_timeout(serve, error, requests):
    model = ScriptedModel(*[error] * 20)
    run = await (await serve(Agent(name=unique(), model=model, outage_timeout=8 if requests > 1 else 900))).start("Hi")
    with pytest.raises(RunFailed, match="529"):
        await run.wait()
    assert len(model.requests) in (range(4, 9) if requests > 1 else [1])


@contextlib.contextmanager
def outage(url):
    if url.startswith("sqlite"):
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
        return
    server, _, name = url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        yield
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@on_both_databases
@pytest.mark.slow
async def test_a_result_that_the_store_could_not_take_is_recorded_later_and_nobody_is_asked(serve, database_url, store):
    shop = Shop(key=Key("order_id"), lock="order_id")
    client = await serve(shop.agent())
    run = await start(client, note="slow")
    await eventually(lambda: shop.entered)
    with outage(database_url):
        shop.gate.set()
        await waits_for(run, "the store, which is unavailable")
        assert not (await run.status()).pending
    result = await run.wait()
    assert result.output == "receipt-1"
    kinds = [each.kind for each in await store.read(audit.records, result.run_id)]
    assert kinds.count("returned") == 1
    assert "asked" not in kinds
    assert (await refund(client)).outcome == "duplicate"


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.slow
async def test_what_a_write_returned_outlives_both_the_store_and_its_worker(worker, database_url):
    shop = Shop()

    @tool(effect="write")
    async def transfer() -> str | Deferred:
        """Transfer."""
        shop.entered.append("transfer")
        await shop.gate.wait()
        return Deferred("t-1")

    agent = shop.agent(transfer)
    with contextlib.ExitStack() as until_later:
        async with worker(agent) as client:
            paid, failed, doubtful = [await start(client, note=note) for note in ("slow", "slow fails", "slow doubt")]
            deferred = await client.call_tool("transfer")
            await eventually(lambda: len(shop.entered) == 4)
            until_later.enter_context(outage(database_url))
            shop.gate.set()
            late = await start(client, "ORD8")
            for run in (paid, failed, doubtful, deferred, late):
                await waits_for(run, "the store")
    async with worker(agent):
        assert (await paid.wait()).output == "receipt-1"
        assert (await ended(failed)).error == "The card is closed."
        assert (await waiting(doubtful, "unknown_outcome")).detail == "The bank hung up."
        assert (await waiting(deferred, "external")).reference == "t-1"
        assert (await ended(late)).outcome == "ok"
    assert len(shop.entered) == 5
