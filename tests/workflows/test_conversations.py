import asyncio

from surecall import Client, tool
from surecall.models import UserMessage
from surecall.testing import call
from tests.memory import on_a_real_server
from tests.support import history, idle, outcomes, scripted, waiting


def said(agent):
    return [message.text for message in agent.model.requests[-1].messages if isinstance(message, UserMessage)]


async def test_a_message_in_the_middle_of_a_turn_is_the_next_turn_and_close_waits_for_it(serve):
    gate = asyncio.Event()

    @tool(effect="write")
    async def pay() -> str:
        """Pay."""
        await gate.wait()
        return "paid"

    agent = scripted([pay], call("pay"), "one", "two", "three")
    run = await (await serve(agent)).start("first", keep_open=True)
    await run.say("second")
    await run.say("第三")
    await run.close()
    gate.set()
    result = await run.wait()
    assert (result.status, result.answer, said(agent)) == ("completed", "three", ["first", "second", "第三"])


async def test_messages_sent_before_any_worker_runs_keep_their_order(serve, temporal):
    agent = scripted([], "1", "2", "3")
    run = await Client(temporal, agent.name).start("a", keep_open=True)
    await run.say("b")
    await run.say("c")
    await run.close()
    await serve(agent)
    assert ((await run.wait()).answer, said(agent)) == ("3", ["a", "b", "c"])


async def test_a_conversation_is_idle_between_turns_and_ends_when_left_alone(serve):
    run = await (await serve(scripted([], "hello"))).start("hi", keep_open=True)
    status = await idle(run, 1)
    assert (status.state, status.answer) == ("idle", "hello")
    await run.close()
    run = await (await serve(scripted([], "bye", idle_timeout=0.2))).start("hi", keep_open=True)
    assert ((await run.wait()).status, (await run.status()).state) == ("completed", "done")


async def test_starting_twice_with_one_id_gives_one_run(serve):
    agent = scripted([], "once")
    client = await serve(agent)
    runs = await asyncio.gather(*(client.start("hi", id=agent.name) for _ in range(3)))
    await runs[0].wait()
    assert (await (await client.start("hi", id=agent.name)).wait()).answer == "once"
    agent.model.assert_finished()


async def test_a_plain_client_can_do_it_all(serve, temporal):
    @tool(effect="dangerous")
    def pay() -> str:
        """Pay."""
        return "paid"

    agent = scripted([pay], call("pay"), "Paid.")
    client = await serve(agent)
    handle = await temporal.start_workflow("AgentRun", {"message": "Pay."}, id=agent.name, task_queue=agent.name)
    await waiting(client.run(agent.name))
    (item,) = (await handle.query("status"))["pending"]
    decision = {"call_id": item["call_id"], "verdict": "approve", "by": "li"}
    reply, result = await handle.execute_update("submit_decision", decision), await handle.result()
    assert (reply["accepted"], result["answer"], result["calls"][0]["outcome"]) == (True, "Paid.", "ok")
    assert said(agent) == ["Pay."]


@on_a_real_server
async def test_a_client_can_follow_steps_and_text_outside_the_history(serve, temporal, database_url):
    @tool(effect="read")
    def look() -> str:
        """Look."""
        return "seen"

    client = await serve(scripted([look], call("look"), "it is all fine", call("look"), "it is all fine"))
    run = await client.start("go", stream=True)
    events = [event async for event in run.follow(database_url=database_url)]
    kinds = [event.kind for event in events]
    assert "".join(event.data["text"] for event in events if event.kind == "text") == "it is all fine"
    assert kinds.index("proposed") < kinds.index("settled") < kinds.index("text") < kinds.index("answered")
    quiet = await client.start("go")
    assert outcomes(await quiet.wait()) == ["ok"]
    assert len((await history(temporal, run)).events) == len((await history(temporal, quiet)).events)
