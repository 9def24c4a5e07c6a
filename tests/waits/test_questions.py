from typing import Annotated

import pytest
from pydantic import SecretStr

from surecall import Agent, Grounded, tool
from surecall.store import audit
from surecall.testing import ScriptedModel, call
from surecall.tools import ask_user, sleep
from tests.memory import on_a_real_server
from tests.support import all_waiting, eventually, history, outcomes, scripted, told, unique, waiting


@tool(effect="write")
def refund(order_id: Annotated[str, Grounded("user")], card: SecretStr | None = None) -> str:
    """Refund an order."""
    return "refunded"


async def test_the_answer_is_the_users_own_words_and_is_kept_out_of_the_audit(serve, store):
    asks = call("ask_user", question="Is it ORD8?")
    pays = [call("refund", order_id="ORD8"), call("refund", order_id="ORD7", card="41x11-secret")]
    agent = scripted([refund, ask_user], asks, pays, "Done.")
    run = await (await serve(agent)).start("Refund my order")
    item = await run.next_pending()
    assert (item.kind, item.question) == ("question", "Is it ORD8?")
    assert not (await run.decide(item.call_id, "approve", by="li")).accepted
    await run.say("Not this one", call_id="c_other")
    await run.say("No, ORD7, to the card 41x11-secret", call_id=item.call_id)
    result = await run.wait()
    assert outcomes(result) == ["ok", "ungrounded", "ok"]
    assert told(agent.model)[0].startswith("No, ORD7")
    assert "41x11" not in str(await store.read(audit.records, result.run_id))


@pytest.mark.slow
async def test_answers_reach_a_childs_questions_in_order_and_then_begin_a_turn(serve):
    questions = [call("ask_user", question="Which order?"), call("ask_user", question="Why?")]
    script = ScriptedModel(questions, call("refund", order_id="ORD7"), "Refunded.")
    child = Agent(name=unique(), tools=[refund, ask_user], model=script)
    parent = scripted([child.as_tool("Refunds.", name="refunder")], call("refunder", request="Go"), *["Noted."] * 4)
    run = await (await serve(parent)).start("Refund", keep_open=True)
    asked = [item.question for item in await all_waiting(run, 2)]
    for words in (*({"Which order?": "ORD7", "Why?": "Broken"}[each] for each in asked), "Thanks"):
        await run.say(words)
    await run.close()
    assert outcomes(await run.wait()) == ["ok"]
    assert [text.split("\n")[0] for text in told(script)] == ["ORD7", "Broken", "refunded"]
    assert "Thanks" in [each.text for each in parent.model.requests[-1].messages]


@on_a_real_server
@pytest.mark.slow
async def test_a_question_expires_but_an_answer_sent_in_time_counts(worker, temporal):
    asks = call("ask_user", question="Which?")
    agent = scripted([ask_user], asks, asks, "Done.", question_timeout=4)
    async with worker(agent) as client:
        run = await client.start("Refund")
        await waiting(run, "question")
    await run.say("ORD7")

    async def has_expired():
        return any(each.HasField("timer_fired_event_attributes") for each in (await history(temporal, run)).events)

    await eventually(has_expired)
    async with worker(agent):
        assert outcomes(await run.wait()) == ["ok", "expired"]


async def test_sleep_is_a_timer_and_an_agent_has_neither_tool_unless_it_lists_it(serve):
    agent = scripted(
        [sleep], [call("sleep", seconds=0.2), call("ask_user", question="Hi?")], call("sleep", seconds=86400)
    )
    run = await (await serve(agent)).start("Wait")

    async def is_asleep():
        return len(agent.model.requests) == 2 and (await run.status()).waiting_for

    (cause,) = await eventually(is_asleep)
    assert cause.startswith("sleep, which waits for its timer, until 20")
    await run.cancel()
    assert outcomes(await run.wait()) == ["ok", "unknown_tool", "failed"]
