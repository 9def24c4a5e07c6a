from typing import Annotated

import pytest

from surecall import Grounded, Undo, tool
from surecall.models import ModelError
from surecall.store import pending
from surecall.testing import call
from tests.support import outcomes, scripted, told, waiting


@pytest.fixture
def deleted():
    return []


@pytest.fixture
def delete(deleted):
    @tool(effect="dangerous", undo=Undo(lambda user_id: deleted.remove(user_id), needs_approval=False))
    def delete(user_id: Annotated[int, Grounded()]) -> str:
        """Delete a user."""
        deleted.append(user_id)
        return "deleted"

    return delete


def boss(child, *requests, **options):
    turns = [call("accounts", request=text) for text in requests]
    return scripted([child.as_tool("Manages accounts.", name="accounts")], *turns, "all done", **options)


async def test_a_child_inherits_sources_and_its_approval_shows_with_the_rest(serve, store, delete, deleted):
    child = scripted([delete], [call("delete", user_id=7), call("delete", user_id=8)], "both are gone")
    parent = boss(child, "delete users 7 and 8")
    client = await serve(parent)
    run = await client.start("删除用户7", user="li")
    item = await waiting(run)
    assert [(each.call_id, each.request) for each in await store.read(pending.oldest, 9)] == [
        (item.call_id, "删除用户7")
    ]
    assert (await run.decide(item.call_id, "approve", by="li")).accepted
    result = await run.wait()
    assert (deleted, [each.outcome for each in result.failed_writes], result.usage.steps) == ([7], ["ungrounded"], 4)
    assert "delete (ungrounded)" in told(parent.model)[0]
    assert (outcomes(await (await client.undo(run.id)).wait()), deleted) == (["ok"], [])


async def test_two_children_do_not_repeat_one_write(serve, delete, deleted):
    child = scripted([delete], call("delete", user_id=7), "gone", call("delete", user_id=7), "gone")
    run = await (await serve(boss(child, "delete 7", "really, delete 7"))).start("delete user 7")
    await run.decide((await waiting(run)).call_id, "approve", by="li")
    assert (outcomes(await run.wait()), deleted) == (["ok", "ok"], [7])


async def test_a_child_has_no_more_rights_than_its_parent_and_a_share_of_its_budget(serve, delete):
    child = scripted([delete], *(call("delete", user_id=n) for n in range(9)))
    result = await (await (await serve(boss(child, "delete", max_steps=7))).start("go", read_only=True)).wait()
    assert (child.model.requests[0].tools, len(child.model.requests)) == ([], 3)
    assert (outcomes(result), [each.outcome for each in result.failed_writes]) == (["failed"], ["permission"] * 3)


@pytest.mark.slow
async def test_a_child_that_fails_is_a_failed_call(serve):
    result = await (await (await serve(boss(scripted([], ModelError("bad key", "final")), "go"))).start("go")).wait()
    assert (result.status, outcomes(result), "bad key" in result.calls[0].error) == ("completed", ["failed"], True)


async def test_cancelling_the_parent_cancels_the_child(serve, store, delete, deleted):
    client = await serve(boss(scripted([delete], call("delete", user_id=7)), "delete 7"))
    run = await client.start("delete user 7")
    child = client.run((await waiting(run)).workflow_id)
    await run.cancel()
    assert ((await run.wait()).status, (await child.wait()).status) == ("cancelled", "cancelled")
    assert (deleted, await store.read(pending.oldest, 9)) == ([], [])
