import pytest

from surecall import RunFailed, ToolError, Undo, tool
from surecall.models import ModelError
from surecall.store import audit
from surecall.testing import call
from tests.support import idle, on_both_databases, outcomes, scripted, waiting


@pytest.fixture
def undone():
    return []


@pytest.fixture
def tools(undone):
    def cancel(what, result):
        if what == "stuck" and "tried" not in undone:
            undone.append("tried")
            raise ToolError("not now")
        undone.append((what, result["id"]))

    @tool(effect="write", undo=Undo(cancel), roles=["clerk"])
    def book(what: str) -> dict:
        """Book something."""
        return {"id": len(what)}

    @tool(effect="dangerous", undo=Undo(lambda user: undone.append(user)))
    def delete(user: str) -> None:
        """Delete a user."""

    @tool(effect="dangerous", undo=Undo(lambda: undone.append("unlocked"), needs_approval=False))
    def lock() -> None:
        """Lock the door."""

    @tool(effect="write")
    def shout() -> None:
        """Cannot be taken back."""

    return [book, delete, lock, shout]


CLERK = {"roles": ["clerk"]}


@on_both_databases
async def test_writes_are_undone_in_reverse_order_each_once(serve, store, tools, undone):
    client = await serve(scripted(tools, call("book", what="flight"), call("shout"), call("book", what="car"), "ok"))
    run = await client.start("go", **CLERK)
    first = await run.wait()
    assert outcomes(await (await client.undo(run.id)).wait()) == ["permission", "permission"]
    result = await (await client.undo(run.id, **CLERK)).wait()
    assert undone == [("car", 3), ("flight", 6)]
    assert ([each.tool for each in result.calls], [each.tool for each in result.not_undone]) == (
        ["book.undo"] * 2,
        ["shout"],
    )
    assert ((await (await client.undo(first.run_id, **CLERK)).wait()).calls, len(undone)) == ([], 2)
    assert (await store.read(audit.verify, first.run_id, first.seal)).problem is None
    assert (
        sum(
            each.tool == "book.undo" and each.kind == "returned"
            for each in await store.read(audit.records, first.run_id)
        )
        == 2
    )


async def test_undoing_a_dangerous_write_needs_approval_unless_the_tool_says_otherwise(serve, tools, undone):
    client = await serve(scripted(tools, call("delete", user="wu"), call("lock"), "ok"))
    run = await client.start("go")
    for _ in range(2):
        await run.decide((await waiting(run)).call_id, "approve", by="li")
    await run.wait()
    undo = await client.undo(run.id)
    item = await waiting(undo)
    assert (item.tool, undone) == ("delete.undo", ["unlocked"])
    assert not (await undo.decide(item.call_id, "approve", by="li", arguments={"user": "ann"})).accepted
    await undo.decide(item.call_id, "approve", by="li")
    assert ((await undo.wait()).not_undone, undone) == ([], ["unlocked", "wu"])


async def test_an_undo_that_failed_is_listed_and_can_be_asked_for_again(serve, tools, undone):
    client = await serve(scripted(tools, call("book", what="stuck"), "ok"))
    run = await client.start("go", **CLERK)
    await run.wait()
    assert [each.error for each in (await (await client.undo(run.id, **CLERK)).wait()).not_undone] == ["not now"]
    assert outcomes(await (await client.undo(run.id, **CLERK)).wait()) == ["ok"]


async def test_a_run_that_opts_in_undoes_its_writes_when_it_fails(serve, tools, undone):
    client = await serve(scripted(tools, call("book", what="car"), call("shout"), ModelError("bad key", "final")))
    with pytest.raises(RunFailed, match="bad key") as failure:
        await (await client.start("go", undo_on_failure=True, **CLERK)).wait()
    assert (undone, [each.tool for each in failure.value.report.not_undone]) == ([("car", 3)], ["shout"])


@pytest.mark.parametrize("opts_in", [True, False])
async def test_a_cancelled_run_undoes_only_if_it_opted_in_and_an_open_one_cannot_be_undone(
    serve, tools, undone, opts_in
):
    client = await serve(scripted(tools, call("book", what="car"), "ok"))
    run = await client.start("go", keep_open=True, undo_on_failure=opts_in, **CLERK)
    await idle(run, 1)
    with pytest.raises(RunFailed, match="still open"):
        await (await client.undo(run.id, **CLERK)).wait()
    await run.cancel()
    assert ((await run.wait()).status, undone) == ("cancelled", [("car", 3)] if opts_in else [])
