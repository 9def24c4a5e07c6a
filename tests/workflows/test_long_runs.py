import asyncio

import pytest
import temporalio.client

from surecall import Approval, Undo, tool
from surecall.local import temporal as dev
from surecall.models import AssistantMessage, ModelError, ToolMessage, UserMessage
from surecall.store import audit
from surecall.testing import approve, call
from tests.batches.bank import FINANCE, Bank, items
from tests.support import eventually, idle, outcomes, scripted, waiting


@pytest.fixture(scope="module")
async def temporal(tmp_path_factory):
    """A server that suggests continue-as-new after 40 events, not 4,096."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dev, "DYNAMIC_CONFIG", (*dev.DYNAMIC_CONFIG, "limit.historyCount.suggestContinueAsNew=40"))
        async with dev.DevServer(tmp_path_factory.mktemp("temporal"), ui=False) as server:
            yield await temporalio.client.Client.connect(server.address)


async def executions(temporal, run):
    run_id, found = (await temporal.get_workflow_handle(run.id).describe()).raw_info.first_run_id, []
    while run_id:
        found.append(await temporal.get_workflow_handle(run.id, run_id=run_id).fetch_history())
        run_id = found[-1].events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    return found


@tool(effect="read")
def blob(n: int) -> str:
    """Return five kilobytes."""
    return f"{n}:" + "x" * 5000


@pytest.mark.slow
async def test_continue_as_new_loses_no_call_and_no_budget(serve, store, temporal):
    agent = scripted([blob], *(call("blob", n=n) for n in range(20)), max_steps=12)
    run = await (await serve(agent)).start("go")
    result = await run.wait()
    assert (result.status, [each.arguments["n"] for each in result.calls]) == ("limit_reached", list(range(12)))
    assert len(await executions(temporal, run)) >= 3
    assert (await store.read(audit.verify, result.run_id, result.seal)).problem is None


@pytest.mark.slow
async def test_continue_as_new_loses_no_pending_decision_vote_or_message(serve, store, temporal):
    paid = []

    @tool(effect="dangerous", approval=Approval(approvers=["finance"], quorum=2, expires=600))
    def pay() -> None:
        """Pay."""
        paid.append(1)

    agent = scripted([pay, blob], [call("pay"), call("blob", n=0)], *map(str, range(13)))
    run = await (await serve(agent)).start("go", keep_open=True)
    item = await waiting(run)
    await run.decide(item.call_id, "approve", by="ann", roles=["finance"])
    for n in range(12):
        await run.say(f"message {n}")
        await run.decide(item.call_id, "approve", by="bob")

    async def has_continued():
        return len(await executions(temporal, run)) > 1

    await eventually(has_continued)
    await eventually(lambda: len(agent.model.requests) == 13)
    now = await waiting(run)
    assert now == item.model_copy(update={"votes": ["ann"], "said_since": now.said_since})
    assert now.said_since[-1] == "message 11"
    await run.decide(item.call_id, "approve", by="wu", roles=["finance"])
    await idle(run, 13)
    await run.close()
    result = await run.wait()
    said = [each.text for each in agent.model.requests[-1].messages if isinstance(each, UserMessage)]
    said = [each for each in said if not each.startswith("[")]  # which Surecall adds about the waiting call
    assert (outcomes(result), paid, said) == (["ok", "ok"], [1], ["go", *(f"message {n}" for n in range(12))])
    assert sum(each.kind == "decision" for each in await store.read(audit.records, result.run_id)) == 14


@pytest.mark.slow
async def test_a_full_context_gives_up_old_results_but_keeps_pairs_and_the_users_words(serve, temporal):
    def read_the_first(request):
        stub = next(each.text for each in request.messages if isinstance(each, ToolMessage))
        assert "read_result" in [each.name for each in request.tools]
        return call("read_result", handle=stub.split('"')[1])

    turns = [[call("blob", n=n), call("blob", n=-n)] for n in range(1, 9)]
    agent = scripted([blob], *turns, read_the_first, "done", context_tokens=40_000)
    run = await (await serve(agent)).start("words " * 20_000)
    assert (await run.wait()).answer == "done"
    for request in agent.model.requests:
        asked = [
            each.id for message in request.messages if isinstance(message, AssistantMessage) for each in message.calls
        ]
        assert asked == [each.call_id for each in request.messages if isinstance(each, ToolMessage)]
        assert request.messages[0].text == "words " * 20_000
        assert sum(len(each.text) for each in request.messages) < 40_000 * 4
    assert '"1:xxx' in agent.model.requests[-1].messages[-1].text
    # Each result is in the history once, and the conversation not at all.
    assert sum(event.ByteSize() for each in await executions(temporal, run) for event in each.events[1:]) < 17 * 9000


async def test_a_provider_that_finds_the_conversation_too_long_gets_a_shorter_one(serve):
    agent = scripted([blob], *(call("blob", n=n) for n in range(4)), ModelError("too long", "overflow"), "done")
    assert (await (await (await serve(agent)).start("go")).wait()).answer == "done"
    refused, accepted = (sum(len(each.text) for each in request.messages) for request in agent.model.requests[-2:])
    assert accepted < refused * 0.7


@pytest.mark.slow
async def test_a_very_long_list_of_calls_is_cut_but_keeps_the_writes_that_failed(serve):
    @tool(effect="read")
    def read(text: str) -> None:
        """Read."""

    @tool(effect="write")
    def write(n: int) -> None:
        """Write."""

    turns = [[call("read", text=f"{n}{m}" + "x" * 15_000) for m in range(6)] for n in range(4)]
    result = await (
        await (await serve(scripted([read, write], *turns, call("write", n="no"), "ok"))).start("go")
    ).wait()
    assert (len(result.calls) + result.calls_omitted, result.calls_omitted > 0) == (25, True)
    assert [each.tool for each in (result.calls[-1], *result.failed_writes)] == ["write", "write"]


@pytest.mark.slow
async def test_a_session_continues_as_new_with_its_waiting_calls_and_their_ids(serve, temporal):
    paid = []

    @tool(effect="dangerous")
    def pay() -> int:
        """Pay."""
        paid.append(1)
        return len(paid)

    session = await (await serve(scripted([pay, blob]))).session(user="li")
    payment = asyncio.create_task(session.call("pay", id="k1"))
    item = await waiting(session)
    replies = await asyncio.gather(*(session.call("blob", {"n": n}, id=f"b{n}") for n in range(6)))
    replies += [await session.call("blob", {"n": n}) for n in range(6, 10)]
    assert [each.result.split(":")[0] for each in replies] == list(map(str, range(10)))
    assert len(await executions(temporal, session)) >= 3
    assert await session.call("blob", {"n": 0}, id="b0") == replies[0]
    await session.decide(item.call_id, "approve", by="li")
    assert (await payment).result == 1
    await session.close()
    assert len((await session.wait()).calls) == 11


async def test_a_batch_and_its_undo_go_on_across_histories(serve, temporal):
    bank = Bank(approval=FINANCE, undo=Undo(lambda customer: bank.taken_back.append(customer), needs_approval=False))
    bank.close("c7")
    client = await serve(bank.agent())
    run = await client.call_many("credit", items(*[1] * 40))
    await approve(run)
    assert (await run.wait()).counts == {"ok": 39, "failed": 1}
    assert len(await executions(temporal, run)) > 2
    assert (await client.call_many("credit", items(*[1] * 40), id=run.id)).id == run.id
    assert (await (await client.undo(run.id)).wait()).counts == {"ok": 39}
    assert (set(bank.tries.values()), sorted(bank.taken_back)) == ({1}, bank.customers)
