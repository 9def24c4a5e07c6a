"""A session is terminated, cancelled, reset or undone, and its caller sends the same call again."""

import asyncio

import pytest
from temporalio.api.enums.v1 import ResetReapplyExcludeType
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest, RespondWorkflowTaskCompletedRequest
from temporalio.client import WorkflowHandle, WorkflowQueryFailedError
from temporalio.worker import Replayer

from surecall import Agent, Deferred, Undo, tool
from surecall.protocol.signals import OPEN_CALLS_QUERY
from surecall.workflows.served import WORKFLOWS
from tests.memory import on_a_real_server
from tests.operations.shop import Shop
from tests.support import all_waiting, eventually, history, on_both_databases, reset, reset_to, unique, waiting

SLOW = {"order_id": "ORD7", "note": "slow"}
NOTHING_AGAIN = [
    ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL,
    ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE,
]


@pytest.mark.parametrize(
    ("database_url", "id", "turnless", "repeatable"),
    [
        ("sqlite", "c1", False, False),
        ("postgres", "c1", False, False),
        ("sqlite", "", False, True),
        ("sqlite", "", True, False),
        ("sqlite", "", True, True),
    ],
    indirect=["database_url"],
)
async def test_a_session_that_is_terminated_inside_a_write_writes_once(serve, temporal, id, turnless, repeatable):
    async def has_come_again():
        handle = temporal.get_workflow_handle(session.id)
        return (await handle.describe()).run_id != first and await handle.query("open_calls")

    shop = Shop(repeatable=repeatable)
    session = await (await serve(shop.agent())).session(user="li", turnless=turnless)
    first = (await temporal.get_workflow_handle(session.id).describe()).run_id
    replying = asyncio.create_task(session.call("refund", SLOW, id=id))
    await eventually(lambda: shop.entered)
    await temporal.get_workflow_handle(session.id).terminate()
    await eventually(has_come_again)
    shop.gate.set()
    reply = await replying
    assert (reply.outcome, reply.result, shop.entered) == ("ok", "receipt-1", ["ORD7"])


@on_a_real_server
@on_both_databases
@pytest.mark.parametrize("ending", ["cancel", "terminate", "reset"])
async def test_a_turnless_session_that_loses_a_deferred_write_does_not_make_it_again(serve, temporal, ending):
    @tool(effect="write")
    def transfer(amount: int) -> str | Deferred:
        """Start a transfer."""
        sent.append(amount)
        return Deferred(f"tr_{len(sent)}", timeout=3600)

    sent, client = [], await serve(Agent(name=unique(), tools=[transfer]))
    session = await client.session(user="li", turnless=True)
    await session.tools()
    assert (await session.call("transfer", {"amount": 5}, wait=0)).outcome == "waiting"
    await waiting(session, "external")
    if ending == "reset":
        await reset(temporal, session, 0, reset_reapply_exclude_types=NOTHING_AGAIN)
    elif ending == "terminate":
        await temporal.get_workflow_handle(session.id).terminate()
    else:
        await session.cancel()
        await session.wait()
    assert (await session.call("transfer", {"amount": 5}, wait=0.3)).outcome in ("waiting", "outcome_unknown")
    await client.complete("tr_1", "sent", wait=60)
    last = await session.call("transfer", {"amount": 5}, wait=0.3)
    assert (last.result == "sent" or last.outcome == "waiting", sent) == (True, [5])


@on_a_real_server
async def test_a_turnless_session_that_is_reset_after_a_write_does_not_make_it_again_unasked(serve, temporal):
    shop = Shop()
    session = await (await serve(shop.agent())).session(user="li", turnless=True)
    await session.tools()
    for order in ("ORD1", "ORD2"):
        await session.call("refund", {"order_id": order})
    await reset(temporal, session, 0, reset_reapply_exclude_types=NOTHING_AGAIN)
    for order in ("ORD2", "ORD1"):
        reply = await session.call("refund", {"order_id": order}, wait=0.3)
        assert reply.repeat_of or reply.pending.earlier
    assert shop.entered == ["ORD1", "ORD2"]


async def test_a_call_that_is_sent_again_after_its_write_was_undone_is_told_so(serve):
    shop = Shop(undo=Undo(lambda: None))
    client = await serve(shop.agent())
    session = await client.session(user="li")
    assert (await session.call("refund", {"order_id": "ORD7"}, id="c1")).outcome == "ok"
    await session.close()
    await session.wait()
    await (await client.undo(session.id)).wait()
    reply = await session.call("refund", {"order_id": "ORD7"}, id="c1")
    assert (reply.outcome, "undone" in reply.error, shop.entered) == ("failed", True, ["ORD7"])


@on_a_real_server
async def test_a_call_that_a_worker_leaves_unanswered_is_sent_again(worker, temporal):
    shop, service, namespace = Shop(), temporal.workflow_service, temporal.namespace
    async with worker(agent := shop.agent()) as client:
        session = await client.session(user="li")
        await session.tools()
    replying = asyncio.create_task(session.call("refund", {"order_id": "ORD7"}))
    poll = PollWorkflowTaskQueueRequest(namespace=namespace, task_queue={"name": agent.name})
    task = await service.poll_workflow_task_queue(poll)
    assert task.messages
    nothing = RespondWorkflowTaskCompletedRequest(namespace=namespace, task_token=task.task_token)
    await service.respond_workflow_task_completed(nothing)
    async with worker(agent):
        assert ((await replying).outcome, shop.entered) == ("ok", ["ORD7"])


@on_a_real_server
async def test_an_approval_that_was_acted_on_still_counts_after_a_reset(serve, temporal):
    @tool(effect="dangerous")
    def close_account() -> None:
        """Close the account."""

    session = await (await serve(Agent(name=unique(), tools=[close_account]))).session(user="li")
    await session.tools()
    replying = asyncio.create_task(session.call("close_account"))
    asked = await waiting(session)
    decision = {"by": "li", "digest": asked.digest}
    assert (await session.decide(asked.call_id, "approve", id="first", **decision)).state == "counted"
    assert (await replying).outcome == "ok"
    await reset(temporal, session, 0, reset_reapply_exclude_types=NOTHING_AGAIN)
    replies = [await session.decide(asked.call_id, "approve", id=id, **decision) for id in ("first", "second")]
    assert [each.state for each in replies] == ["counted", "refused"]


def closing_agent():
    @tool(effect="dangerous")
    def close_account(number: int) -> None:
        """Close an account."""

    return Agent(name=unique(), tools=[close_account])


@on_a_real_server
async def test_a_session_that_was_reset_can_be_replayed(serve, temporal):
    session = await (await serve(closing_agent())).session(user="li")
    replies = [await session.call("close_account", {"number": number}, wait=0) for number in (1, 2)]
    await session.tools()
    events = (await history(temporal, session)).events
    point = [each.event_id for each in events if each.HasField("workflow_task_completed_event_attributes")][-1]
    await session.call("close_account", {"number": 3}, wait=0)  # an update, which the reset puts before two signals
    for reply in replies:
        await session.decide(reply.call_id, "reject", by="li")
    await reset_to(temporal, session, point)
    await waiting(session)
    await Replayer(workflows=WORKFLOWS).replay_workflow(await history(temporal, session))


async def test_a_waiting_call_outlasts_a_query_that_fails(serve, monkeypatch):
    session = await (await serve(closing_agent())).session(user="li")
    failures, query = [], WorkflowHandle.query

    async def failing(handle, name, *given, **options):
        if name == OPEN_CALLS_QUERY and len(failures) < 2:
            failures.append(name)
            raise WorkflowQueryFailedError("The worker's copy of the run is stale.")
        return await query(handle, name, *given, **options)

    monkeypatch.setattr(WorkflowHandle, "query", failing)
    replies = asyncio.gather(*(session.call("close_account", {"number": number}) for number in (1, 2)))
    await eventually(lambda: len(failures) == 2)
    for each in await all_waiting(session, 2):
        await session.decide(each.call_id, "approve", by="li")
    assert [each.outcome for each in await replies] == ["ok", "ok"]
