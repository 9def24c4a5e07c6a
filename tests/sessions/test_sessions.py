import asyncio
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic import SecretStr

from surecall import Agent, Grounded, SurecallError, tool
from surecall.store import audit, transcript
from surecall.testing import ScriptedModel, approve, call, reject
from surecall.testing import serve as serve_with_a_clock
from tests.support import all_waiting, eventually, on_both_databases, outcomes, unique, waiting


def shop(effect="write", *more, **options):
    paid = []

    @tool(effect=effect)
    def refund(order_id: Annotated[str, Grounded()], card: SecretStr | None = None) -> dict:
        """Refund an order."""
        paid.append(order_id)
        return {"receipt": len(paid)}

    @tool(effect="read", max_chars=200)
    def orders() -> list[str]:
        """List the orders."""
        return [f"ORD{n}" for n in range(100 + len(paid))]

    @tool(effect="write", roles=["admin"], repeatable=True)
    def ping() -> str:
        """Ping."""
        paid.append("ping")
        return "123"

    return Agent(name=unique(), tools=[refund, orders, ping, *more], **options), paid


@on_both_databases
@pytest.mark.slow
async def test_a_sessions_calls_get_every_check_and_stand_in_its_result(serve, store):
    agent, paid = shop()
    session = await (await serve(agent)).session(user="li")
    assert [each.name for each in await session.tools()] == ["refund", "orders"]
    assert (await session.call("refund", {"order_id": "X7"})).outcome == "ungrounded"
    await session.say("Refund X7 to 4111-secret")
    first = await session.call("refund", {"order_id": "X7", "card": "4111-secret"})
    again = await session.call("refund", {"order_id": "#x7", "card": "4111-secret"})
    assert (first.result, again.result, again.repeat_of) == ({"receipt": 1}, {"receipt": 1}, first.call_id)
    assert '"permission"' in (await session.call("ping")).text
    cut = await session.call("orders")
    page = await session.call("read_result", {"handle": cut.note.split('handle="')[1].split('"')[0], "offset": 100})
    assert "ORD100" in page.text
    await session.say("Once more")
    repeat = asyncio.create_task(session.call("refund", {"order_id": "X7", "card": "4111-secret"}))
    assert (await approve(session)).earlier
    assert (await repeat).result == {"receipt": 2}
    await session.close()
    result = await session.wait()
    assert outcomes(result) == ["ungrounded", "ok", "ok", "permission", "ok", "ok", "ok"]
    assert len(result.writes) == len(paid) == 2
    assert (await store.read(audit.verify, result.run_id, result.seal)).problem is None
    shown = [await store.read(audit.records, result.run_id), await store.read(transcript.requests, result.run_id)]
    assert "4111-secret" not in str(shown)


@pytest.mark.slow
async def test_a_caller_that_comes_back_gets_the_same_call_even_after_the_session_has_ended(serve):
    agent, paid = shop("dangerous")
    client, id = await serve(agent), unique()
    session = await client.session(id, user="li")
    await session.say("Refund X7", id="m1")
    gone = asyncio.create_task(session.call("refund", {"order_id": "X7"}, id="k1"))
    item = await waiting(session)
    gone.cancel()
    session = await client.session(id, user="li")
    await session.say("Refund X7", id="m1")
    same = asyncio.create_task(session.call("refund", {"order_id": "X7"}, id="k1"))
    renamed = asyncio.create_task(session.call("refund", {"order_id": "x7"}, id="k2"))
    with pytest.raises(SurecallError, match="conflict: the id k1"):
        await session.call("refund", {"order_id": "X8"}, id="k1")
    await approve(session)
    assert (await same).call_id == (await renamed).repeat_of == item.call_id
    assert (await renamed).result == {"receipt": 1}
    for other in ({"user": "wang"}, {"user": "li", "tenant": "acme"}, {"user": "li", "roles": ["admin"]}):
        with pytest.raises(SurecallError, match="conflict"):
            await client.session(id, **other)
    await session.close()
    await session.wait()
    assert await session.call("refund", {"order_id": "X7"}, id="k1") == await same
    assert paid == ["X7"]


async def test_a_plain_client_holds_the_update_until_the_call_has_ended(serve, temporal):
    agent, paid = shop("dangerous", idle_timeout=2)
    client = await serve(agent)
    handle = await temporal.start_workflow("ToolSession", {"roles": ["admin"]}, id=unique(), task_queue=agent.name)
    await handle.signal("say", {"message": "Refund X7"})
    update = asyncio.create_task(handle.execute_update("call", {"tool": "refund", "arguments": {"order_id": "X7"}}))
    await waiting(client.run(handle.id))
    for _ in range(2):
        assert (await handle.execute_update("call", {"tool": "ping"}))["result"] == "123"
    await reject(client.run(handle.id), reason="Too late.")
    assert "Too late." in (await update)["error"]
    assert (await handle.result())["status"] == "completed"  # it was idle
    assert paid == ["ping", "ping"]


@pytest.mark.slow
async def test_more_calls_can_wait_than_temporal_allows_updates_and_a_cancel_answers_them(serve):
    agent, _ = shop("dangerous")
    session = await (await serve(agent)).session()
    await session.say(" ".join(f"X{n}" for n in range(12)))
    calls = asyncio.gather(*(session.call("refund", {"order_id": f"X{n}"}) for n in range(12)))
    await all_waiting(session, 12)
    await session.cancel()
    assert {each.outcome for each in await calls} == {"failed"}


async def test_a_session_can_hand_a_request_to_a_child_agent(serve):
    inner, paid = shop(model=ScriptedModel(call("refund", order_id="X7"), "Refunded."))
    session = await (await serve(Agent(name=unique(), tools=[inner.as_tool("Refunds.", name="refunder")]))).session()
    await session.say("Refund X7")
    assert (await session.call("refunder", {"request": "Go"})).result == "Refunded."
    assert paid == ["X7"]


@pytest.mark.slow
async def test_a_turnless_session_asks_a_person_and_repeats_for_ten_minutes_after_delivery():
    agent, paid = shop()
    async with serve_with_a_clock(agent) as client:
        session = await client.session(user="li", turnless=True)

        async def until_it_waits():
            reply = await session.call("refund", {"order_id": "X7"}, wait=0.5)
            return reply.pending

        item = await eventually(until_it_waits)
        assert "order_id" in item.detail
        assert (await eventually(until_it_waits)).call_id == item.call_id
        await approve(session)
        await eventually(lambda: paid)
        await client.skip_time(3600)
        assert (await session.call("refund", {"order_id": "X7"})).result == {"receipt": 1}
        await client.skip_time(550)
        assert (await session.call("refund", {"order_id": "x7"})).repeat_of == item.call_id
        await client.skip_time(51)
        assert (await eventually(until_it_waits)).call_id != item.call_id
        await session.call("orders")
        assert (await session.call("refund", {"order_id": "ORD1"})).outcome == "ok"
        assert "102" in (await session.call("orders")).note


async def test_langgraph_runs_a_sessions_tools(serve):
    agent, paid = shop()
    session = await (await serve(agent)).session()
    await session.say("Refund X7")
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(await session.langchain_tools()))
    graph = graph.add_edge(START, "tools").compile()
    proposals = [{"name": "refund", "args": {"order_id": order}, "id": "call_0"} for order in ("X7", "X8")]
    for _ in range(2):
        _, done, refused = (await graph.ainvoke({"messages": [AIMessage("", tool_calls=proposals)]}))["messages"]
        assert (done.content, refused.status) == ('{"receipt":1}', "error")
        await session.say("Again")
    assert paid == ["X7"]
