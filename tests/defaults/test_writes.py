"""Keys on lists, `validate` across runs, who may decide, and what outlasts a crash."""

import asyncio

import pytest
from pydantic import BaseModel
from sqlalchemy import text

from surecall import Approval, Key, OutcomeUnknown, ToolContext, tool
from surecall.store import pending
from surecall.store.database import Store
from surecall.testing import approve, call
from tests.support import eventually, on_both_databases, outcomes, scripted, told, waiting


class Line(BaseModel):
    customer: str
    amount: int = 10


def credits(*customers):
    return {"incident": "I1", "lines": [{"customer": each} for each in customers]}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def credit(paid):
    def make(effect="write"):
        @tool(effect=effect, key=Key("incident", "lines.customer"))
        def credit(incident: str, lines: list[Line]) -> None:
            """Credit customers."""
            paid.extend(each.customer for each in lines)

        return credit

    return make


async def test_a_key_on_a_list_holds_each_item(player, credit, paid):
    turn = [call("credit", **credits(*each)) for each in ("abc", "cba", "ab", "dC", "d")]
    ends = await player.play([credit()], turn)
    assert (ends, paid) == (["ok", "duplicate", "duplicate", "duplicate", "ok"], list("abcd"))


@on_both_databases
async def test_lists_that_overlap_and_start_together_credit_nobody_twice(serve, credit, paid):
    client = await serve(agent := scripted([credit()], call("credit", **credits(*"xbz")), "Done."))
    runs = [await client.call_tool("credit", credits(*each)) for each in ("abc", "cb", "bd", "eb")]
    assert sorted([outcomes(await run.wait())[0] for run in runs]) == ["duplicate"] * 3 + ["ok"]
    await (await client.start("Go")).wait()
    assert "already happened for b, at" in told(agent.model)[0] and len(paid) == len(set(paid))


async def test_an_edit_cannot_add_an_item_that_was_credited(serve, credit, paid):
    client = await serve(scripted([credit("dangerous")]))
    await approve(first := await client.call_tool("credit", credits("a")))
    await first.wait()
    second = await client.call_tool("credit", credits("b"))
    reply = await second.decide((await waiting(second)).call_id, "approve", by="li", arguments=credits("b", "a"))
    assert (reply.accepted, "already happened for a" in reply.reason, paid) == (False, True, ["a"])


@on_both_databases
async def test_validate_runs_one_write_at_a_time_for_each_user_across_runs(serve, paid):
    others_began = asyncio.Event()

    @tool(effect="write", validate=lambda ctx: (ctx.tenant, ctx.user.lower()) not in paid or "The balance is too low.")
    async def pay(ctx: ToolContext, to: str) -> None:
        """Pay all of the balance."""
        if ctx.tenant:
            others_began.set()
        await others_began.wait()  # so another user's write is not held up
        await asyncio.sleep(0.05)
        paid.append((ctx.tenant, ctx.user.lower()))

    client = await serve(scripted([pay], call("pay", to="c"), "Done."))
    session = await client.session(user="ann")
    runs = [await client.call_tool("pay", {"to": "a"}, user="Ann"), await client.start("Pay", user="ann")]
    calling = asyncio.create_task(session.call("pay", {"to": "b"}))
    other = await client.call_tool("pay", {"to": "a"}, user="ann", tenant="acme")
    ends = [(await calling).outcome] + [outcomes(await run.wait())[0] for run in runs]
    assert (sorted(ends), outcomes(await other.wait())) == (["invalid_arguments"] * 2 + ["ok"], ["ok"])


@pytest.mark.parametrize("way", ["loop", "child", "session", "direct"])
async def test_only_the_runs_user_confirms(serve, paid, way):
    @tool(effect="dangerous")
    def close() -> None:
        """Close the account."""
        paid.append("closed")

    agent = scripted([close], call("close"), "Done.")
    if way == "child":
        agent = scripted([agent.as_tool("Helps.", name="clerk")], call("clerk", request="Close"), "Done.")
    client = await serve(agent)
    if way == "session":
        await (run := await client.session(user="ann")).call("close", wait=0)
    else:
        run = await (client.call_tool("close", user="ann") if way == "direct" else client.start("Close", user="ann"))
    item = await waiting(run)
    for verdict, more in (("approve", {}), ("approve", {"arguments": {}}), ("reject", {})):
        reply = await run.decide(item.call_id, verdict, by="bob", roles=["admin"], **more)
        assert (reply.state, reply.reason) == ("refused", "only ann may confirm this call")
    assert (await run.decide(item.call_id, "approve", by="Ann")).accepted
    await eventually(lambda: paid)


@pytest.mark.parametrize("error", [OutcomeUnknown, KeyError], ids=["its call waits", "its run has ended"])
async def test_happened_needs_the_quorum(serve, store, paid, error):
    @tool(effect="dangerous", approval=Approval(approvers=["finance"], quorum=2))
    def pay() -> None:
        """Pay."""
        raise error("id")

    run = await (await serve(scripted([pay]))).call_tool("pay", user="ann")
    await approve(run)
    await approve(run)
    (item,) = await eventually(lambda: store.read(pending.oldest, 9, ["unknown_outcome"]))
    if error is KeyError:
        assert outcomes(await run.wait()) == ["outcome_unknown"]
    votes = [("ann", "finance"), ("eve", "sales"), ("fay", "finance"), ("FAY", "finance"), ("gus", "finance")]
    replies = [
        await run.decide(item.call_id, "happened", by=by, roles=[role], digest=item.digest) for by, role in votes
    ]
    assert [each.follows for each in replies] == [None, None, "more_votes", "more_votes", "happened"]
    await run.wait()
    assert await store.read(pending.oldest, 9) == []


@pytest.mark.parametrize(("default", "used"), [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")])
async def test_a_write_is_durable_whatever_the_servers_default(postgres_url, default, used):
    async with Store(f"{postgres_url}?options=-csynchronous_commit%3D{default}") as store:
        assert await store.write(lambda connection: connection.scalar(text("SHOW synchronous_commit"))) == used
