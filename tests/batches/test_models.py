"""`tool.as_batch()`."""

import json
from typing import Annotated

import pytest
from pydantic import SecretStr

from surecall import Agent, DeclarationError, Grounded, Undo, tool
from surecall.testing import approve, call, reject
from tests.batches.bank import FINANCE, Bank, items
from tests.memory import on_a_real_server
from tests.support import idle, outcomes, scripted, told, unique


def many(*amounts):
    return call("credit_many", items=items(*amounts))


async def test_a_retry_of_the_whole_list_pays_nobody_twice(serve):
    bank = Bank()
    bank.close("c3")
    agent = scripted([bank.credit, bank.credit.as_batch()], many(1, 2, 3), many(1, 2, 3), "Two are credited.")
    result = await (await (await serve(agent)).start("Credit them.")).wait()
    assert bank.customers == ["c1", "c2"]
    first, second = map(json.loads, told(agent.model))
    assert first == second
    assert first == {
        "counts": {"ok": 2, "failed": 1},
        "items": [
            {"item": 1, "outcome": "ok", "result": "credited c1"},
            {"item": 2, "outcome": "ok", "result": "credited c2"},
            {"item": 3, "outcome": "failed", "error": "The account is closed."},
        ],
    }
    assert len(result.writes) == 2
    assert result.answer.startswith("Two are credited.")
    assert "credit" in result.answer.removeprefix("Two are credited.")
    assert {each.arguments["customer"] for each in result.failed_writes} == {"c3"}


async def test_the_model_hears_of_an_edit_and_cannot_send_a_dropped_item_again(serve):
    bank = Bank(approval=FINANCE)
    agent = scripted([bank.credit.as_batch()], many(1, 2, 3), call("credit", customer="c3", amount=3), "Done.")
    run = await (await serve(agent)).start("Credit them.")
    assert (await approve(run, arguments={"items": items(1, 5)})).arguments == {"items": items(1, 2, 3)}
    assert outcomes(await run.wait()) == ["ok", "rejected"]
    _, changed, dropped = json.loads(told(agent.model)[0])["items"]
    assert (changed["an_approver_changed_it_to"], dropped["outcome"]) == (items(1, 5)[1], "dropped")


async def test_a_rejected_batch_is_not_ok(serve):
    bank = Bank("dangerous")
    agent = scripted([bank.credit.as_batch()], many(1, 2), many(1, 2), "No.")
    run = await (await serve(agent)).start("Credit them.")
    await reject(run)
    result = await run.wait()
    assert (outcomes(result), bank.paid) == (["rejected", "rejected"], [])


async def test_each_item_needs_grounding_and_equal_ones_run_once(serve):
    sent = []

    @tool(effect="write")
    async def remind(customer: Annotated[str, Grounded()]):
        """Remind a customer."""
        sent.append(customer)

    given = [{"customer": name} for name in ("C-99", "C-17", "C-17")]
    agent = scripted([remind.as_batch()], call("remind_many", items=given), "Done.")
    result = await (await (await serve(agent)).start("Remind C-17.")).wait()
    assert [each.made_good for each in result.failed_writes] == [False, True]
    assert [each["outcome"] for each in json.loads(told(agent.model)[0])["items"]] == ["ungrounded", "ok", "duplicate"]
    assert sent == ["C-17"]


async def test_the_same_batch_in_a_later_turn_needs_a_person(serve):
    bank = Bank()
    agent = scripted([bank.credit.as_batch()], many(1), "Done.", many(1, 2), "Done.")
    run = await (await serve(agent)).start("Credit c1.", keep_open=True, user="ann")
    await idle(run, 1)
    await run.say("Credit c1 and c2.")
    item = await approve(run, arguments={"drop": [1]})
    assert (item.confirmer, item.batch.repeat_count) == ("ann", 1)
    await idle(run, 2)
    assert bank.customers == ["c1", "c2"]


async def test_a_batch_cannot_pass_a_role_a_budget_or_read_only(serve):
    bank = Bank(roles=["billing"])
    agent = scripted([bank.credit.as_batch()], *[many(1, 2, 3, 4), "No."] * 3, max_tool_calls=3)
    client = await serve(agent)
    for options in ({}, {"roles": ["billing"], "read_only": True}):
        assert outcomes(await (await client.start("Credit them.", **options)).wait()) == ["permission"]
        assert agent.model.requests[-1].tools == []
    await (await client.start("Credit them.", roles=["billing"])).wait()
    assert bank.customers == ["c1", "c2"]


async def test_a_child_agents_batch_is_approved_and_undone_through_the_top_run(serve):
    bank = Bank(approval=FINANCE, undo=Undo(lambda customer: bank.taken_back.append(customer), needs_approval=False))
    child = scripted([bank.credit.as_batch()], many(1, 2), "Done.")
    parent = scripted([child.as_tool("Pays.", name="pay")], call("pay", request="Credit them."), "Done.")
    client = await serve(parent)
    run = await client.start("Credit them.")
    await approve(run)
    assert len((await run.wait()).writes) == 2
    assert (await (await client.undo(run.id)).wait()).not_undone == []
    assert sorted(bank.taken_back) == ["c1", "c2"]


@on_a_real_server
async def test_a_models_secrets_stay_out_of_both_histories(serve, temporal):
    got = []

    @tool(effect="dangerous")
    async def load(card: SecretStr, note: str):
        """Load a gift card."""
        got.append(card.get_secret_value())

    given = [{"card": "4111-first", "note": "like 4222-second"}, {"card": "4222-second", "note": ""}]
    run = await (await serve(scripted([load.as_batch()], call("load_many", items=given), "Done."))).start("Load them.")
    item = await approve(run)
    await run.wait()
    assert sorted(got) == ["4111-first", "4222-second"]
    for id in (run.id, item.workflow_id):
        events = b"".join(
            each.SerializeToString() for each in (await temporal.get_workflow_handle(id).fetch_history()).events
        )
        assert b"4111-first" not in events
        assert b"4222-second" not in events


@pytest.mark.parametrize("turnless", [False, True])
async def test_a_session_makes_a_batch(serve, turnless):
    bank = Bank(approval=FINANCE)
    client = await serve(Agent(name=unique(), tools=[bank.credit.as_batch()]))
    session = await client.session(turnless=turnless)
    listed = {each.name: each for each in await session.tools()}["credit_many"]
    assert (listed.effect, listed.mcp["annotations"]["readOnlyHint"]) == ("write", False)
    id = "" if turnless else "first"
    reply = await session.call("credit_many", {"items": items(1, 2)}, id=id, wait=0)
    assert (reply.outcome, reply.pending.batch.count) == ("waiting", 2)
    await approve(session)
    reply = await session.call("credit_many", {"items": items(1, 2)}, id=id)
    assert (reply.outcome, reply.result["counts"], len(bank.paid)) == ("ok", {"ok": 2}, 2)


async def test_only_a_plain_tool_is_batched_and_only_for_models(serve):
    batch = Bank().credit.as_batch()
    with pytest.raises(DeclarationError, match="only a plain tool"):
        batch.as_batch()
    client = await serve(Agent(name=unique(), tools=[batch]))
    assert "start a BatchRun of credit" in (await (await client.call_tool("credit_many", {"items": []})).wait()).answer
