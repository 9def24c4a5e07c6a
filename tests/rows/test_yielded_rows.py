"""Tools that yield their rows."""

import asyncio
import contextlib
import itertools
import json
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError
from temporalio.client import Client as Temporal

from surecall import Agent, Grounded, ToolError, Undo, tool
from surecall.store import result_parts, sealed_rows
from surecall.store.tables import artifacts
from surecall.testing import call
from surecall.tools import long_lists
from tests.codec.keys import NEW
from tests.support import eventually, on_both_databases, outcomes, scripted, told, unique

COUNT = 3000  # which is four parts
WIDE = "北京" * 200
both_kinds = pytest.mark.parametrize("kind", ["def", "async def"])


class Row(BaseModel):
    id: str
    cents: int
    note: str = WIDE


def some_rows(count=COUNT):
    return ({"id": f"ORD{number}", "cents": number} for number in range(count))


def exporting(kind, rows, effect="read", **options):
    """A tool that yields what `rows()` does."""

    def export() -> Iterator[Row]:
        """Export the orders."""
        yield from rows()

    async def async_export() -> AsyncIterator[Row]:
        """Export the orders."""
        with contextlib.closing(rows()) as source:
            for row in source:
                yield row

    return tool(effect=effect, name="export", **options)(export if kind == "def" else async_export)


async def parts_in(store):
    query = select(func.count()).where(artifacts.c.id.contains("."))
    return await store.read(lambda connection: connection.execute(query).scalar())


async def no_parts_stay(store):
    async def are_gone():
        return await parts_in(store) == 0

    await eventually(are_gone)


async def finished(serve, agent):
    return await (await (await serve(agent)).start("go")).wait()


async def called(serve, export, arguments=None):
    return await (await (await serve(Agent(name=unique(), tools=[export]))).call_tool(export.name, arguments)).wait()


def reading(**question):
    def ask(request):
        return call("read_result", handle=re.search(r'handle="(\w+)"', str(request.messages))[1], **question)

    return ask


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(long_lists, "MAX_RESULT_BYTES", 3_000_000)


@on_both_databases
@both_kinds
async def test_rows_are_stored_while_the_tool_runs_and_read_back_exactly(serve, store, kind):
    stored_by_then = []

    def rows():
        yield from some_rows()
        query = select(func.count()).select_from(artifacts)
        stored_by_then.append(store.write_now(lambda connection: connection.execute(query).scalar()))

    questions = [reading(aggregate="sum", field="cents"), reading(offset=COUNT - 2, field="id")]
    agent = scripted([exporting(kind, rows)], call("export"), *questions, "done")
    result = await finished(serve, agent)
    first, total, last = told(agent.model)
    assert (outcomes(result), stored_by_then[0] >= 2, f"of {COUNT} items" in first) == (["ok"] * 3, True, True)
    assert (json.loads(total)["sum"], json.loads(last)["items"]) == (sum(range(COUNT)), ["ORD2998", "ORD2999"])
    assert await store.read(sealed_rows.check, result.run_id) == sealed_rows.Checked([], [])
    last_part = select(func.max(artifacts.c.id)).where(artifacts.c.id.contains(".")).scalar_subquery()
    await store.write(lambda connection: connection.execute(artifacts.delete().where(artifacts.c.id == last_part)))
    assert (await store.read(sealed_rows.check, result.run_id)).problems[0][1].code == "result_changed"


@both_kinds
@pytest.mark.parametrize("count", [0, 2])
async def test_a_few_rows_are_a_plain_list_although_the_tool_reuses_one_dict(serve, kind, count):
    def rows():
        row = {"note": ""}
        for each in some_rows(count):
            row.update(each)
            yield row

    assert (await called(serve, exporting(kind, rows))).output == [{**row, "note": ""} for row in some_rows(count)]


@on_both_databases
@pytest.mark.parametrize("temporal", ["server"], indirect=True)
async def test_code_gets_all_rows_encrypted_and_without_secrets_through_one_workflow(serve, monkeypatch):
    monkeypatch.setenv("SURECALL_CODEC", "surecall.codec:AESGCMCodec")
    monkeypatch.setenv("SURECALL_CODEC_KEYS", NEW)
    started, start = [], Temporal.start_workflow

    async def noting(*arguments, **options):
        started.append(await start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(Temporal, "start_workflow", noting)

    @tool(effect="read")
    def export(token: SecretStr):
        """Export the orders."""
        for row in some_rows():
            yield {**row, "note": f"{WIDE} {token.get_secret_value()}"}

    result = await called(serve, export, {"token": "s3cret-token"})
    assert result.output == [{**row, "note": f"{WIDE} ********"} for row in some_rows()]
    _, reader = started
    history = b"".join(event.SerializeToString() for event in (await reader.fetch_history()).events)
    assert (len(history) > 3_000_000, b"ORD29" in history) == (True, False)


async def test_an_output_may_need_several_histories(serve, monkeypatch):
    monkeypatch.setattr("surecall.client.output.MAX_OUTPUT_PAGES", 6)
    assert [row["cents"] for row in (await called(serve, exporting("def", some_rows))).output] == [*range(COUNT)]


@both_kinds
async def test_an_endless_read_is_closed_at_the_limit(serve, store, small_limit, kind):
    ended_at = []

    def rows():
        try:
            for number in itertools.count():
                yield {"id": "A", "cents": number}
        finally:
            ended_at.append(number)

    (record,) = (await called(serve, exporting(kind, rows))).calls
    assert (record.outcome, "larger than the limit" in record.error) == ("invalid_result", True)
    assert 2400 < ended_at[0] < 2600
    await no_parts_stay(store)


@both_kinds
@pytest.mark.parametrize(("last", "words"), [({"id": 7}, "from item 2000"), ({"id": "A", "cents": 1}, "the limit")])
async def test_a_write_whose_rows_are_refused_still_runs_to_its_end(serve, store, small_limit, kind, last, words):
    ends = []

    def rows():
        yield from itertools.chain(some_rows(2000), [last], some_rows(2000))
        ends.append(1)

    (record,) = (await called(serve, exporting(kind, rows, "write"))).calls
    assert (record.outcome, ends) == ("invalid_result", [1])
    assert words in record.error and "did happen" in record.error
    await no_parts_stay(store)


@both_kinds
@pytest.mark.parametrize(("count", "outcome"), [(0, "failed"), (1, "outcome_unknown"), (COUNT, "outcome_unknown")])
async def test_a_write_that_fails_after_a_row_is_in_doubt(serve, store, kind, count, outcome):
    def rows():
        yield from some_rows(count)
        raise ToolError("The bank said no.")

    assert outcomes(await called(serve, exporting(kind, rows, "write"))) == [outcome]
    await no_parts_stay(store)


async def test_a_write_that_asks_for_a_retry_after_a_row_does_not_run_again(serve):
    entries = []

    def rows():
        entries.append(1)
        yield from some_rows(1)
        raise ToolError("Busy.", retry_after=0.01)

    run = await (await serve(Agent(name=unique(), tools=[exporting("def", rows, "write")]))).call_tool("export")
    assert ((await run.next_pending()).kind, entries) == ("unknown_outcome", [1])


@both_kinds
async def test_a_read_that_is_retried_begins_its_rows_anew(serve, store, kind):
    failures = [ToolError("Busy.", retry_after=0.01)]

    def rows():
        yield from some_rows()
        if failures:
            raise failures.pop()

    assert [row["cents"] for row in (await called(serve, exporting(kind, rows))).output] == [*range(COUNT)]
    assert await parts_in(store) == 3


async def test_a_blocking_read_is_closed_after_its_timeout(serve):
    ends = []

    def rows():
        try:
            while True:
                time.sleep(0.01)
                yield from some_rows(1)
        finally:
            ends.append(1)

    assert outcomes(await called(serve, exporting("def", rows, timeout=0.1, retries=0))) == ["timeout"]
    await eventually(lambda: ends)


async def test_what_the_store_cannot_take_at_once_is_stored_with_the_record(serve, monkeypatch):
    def down(*_):
        raise OperationalError("", None, sqlite3.OperationalError("down"))

    monkeypatch.setattr(result_parts, "add", down)
    monkeypatch.setattr("surecall.activities.calls.rows._STORE_SECONDS", 0.05)
    assert len((await called(serve, exporting("def", some_rows, "write"))).output) == COUNT


async def test_a_value_that_is_returned_too_is_not_dropped_in_silence(serve):
    @tool(effect="read")
    def export():
        """Export the orders."""
        yield 1
        return [2]

    assert "cannot also return" in (await called(serve, export)).calls[0].error


async def test_the_last_row_grounds_a_value_and_reaches_the_undo(serve):
    undone = []

    @tool(effect="read")
    def look(order_id: Annotated[str, Grounded("export.id")]) -> None:
        """Look at an order."""

    export = exporting("def", some_rows, "write", trusted=["id"], undo=Undo(lambda result: undone.append(len(result))))
    looks = [call("look", order_id="ORD2999"), call("look", order_id="ORD3000")]
    client = await serve(scripted([export, look], call("export"), looks, "done"))
    run = await client.start("go")
    assert outcomes(await run.wait()) == ["ok", "ok", "ungrounded"]
    await asyncio.wait_for((await client.undo(run.id)).wait(), 30)
    assert undone == [COUNT]
