"""A workflow task that fails or times out runs again, and so do its local activities."""

import asyncio
import threading
from collections import Counter
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from surecall import Approval, Undo
from surecall.protocol.messages import FindArrival
from surecall.store import audit, pending, runs, transcript
from surecall.testing import approve, call
from surecall.workflows.approvals import Approvals
from surecall.workflows.scheduler import Scheduler
from tests.operations.shop import Shop, start
from tests.support import eventually, on_both_databases, scripted, waiting


async def listed(store, run):
    return [each for each in await store.read(pending.oldest, 10_000) if each.workflow_id == run.id]


@pytest.mark.parametrize("way", ["direct", "session"])
async def test_a_call_is_listed_once_though_the_task_that_asked_for_approval_failed(serve, store, monkeypatch, way):
    failures, notify = [RuntimeError("the task fails")], Approvals.notify

    def fail_once(approvals, *given, **named):
        if failures:
            raise failures.pop()
        notify(approvals, *given, **named)

    monkeypatch.setattr(Approvals, "notify", fail_once)
    shop = Shop("dangerous")
    client = await serve(shop.agent())
    if way == "direct":
        run = await start(client)
        ending = asyncio.create_task(run.wait())
    else:
        run = await client.session(user="li")
        ending = asyncio.create_task(run.call("refund", {"order_id": "ORD7"}))
    item = await waiting(run)
    assert not failures
    assert [each.call_id for each in await listed(store, run)] == [item.call_id]
    await approve(run)
    await ending
    assert len(shop.paid) == 1


async def test_a_decision_takes_a_call_that_its_run_does_not_have_off_the_list(serve, store):
    run = await start(await serve(Shop("dangerous").agent()))
    await waiting(run)
    (real,) = await listed(store, run)
    await store.write(pending.put, real.model_copy(update={"call_id": f"{real.call_id}0"}))
    assert (await run.decide(f"{real.call_id}0", "approve", by="li")).state == "refused"
    assert await listed(store, run) == [real]


class LosingResults(Interceptor):
    """The first attempt of each local activity does its work, and then fails."""

    def intercept_activity(self, next):
        class Losing(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                result = await self.next.execute_activity(input)
                if activity.info().is_local and activity.info().attempt == 1:
                    raise ApplicationError("the result is lost", next_retry_delay=timedelta(milliseconds=1))
                return result

        return Losing(next)


def fail_the_task_after_each_local_activity(monkeypatch):
    """The task that fails has one activity more, so that the ids of the others shift."""
    seen, run_local = set(), Scheduler._run_local

    async def failing(scheduler, request):
        scheduler.count = getattr(scheduler, "count", 0) + 1
        if (place := (workflow.info().run_id, scheduler.count)) in seen:
            return await run_local(scheduler, request)
        seen.add(place)
        await run_local(scheduler, FindArrival(number=1))
        await run_local(scheduler, request)
        raise RuntimeError("the task fails")

    monkeypatch.setattr(Scheduler, "_run_local", failing)


async def journal_of_an_edited_refund_and_its_undo(serve, store, way, **options):
    shop = Shop("dangerous", undo=Undo(lambda: None, needs_approval=False))
    agent = scripted([shop.refund], call("refund", order_id="ORD7"), "Done.")
    client = await serve(agent, **options)
    if way == "session":
        await (run := await client.session(user="li")).say("Refund ORD7.")
        await run.call("refund", {"order_id": "ORD7"}, id="c1", wait=0)
    else:
        earlier = [{"role": "user", "text": "Hello."}]
        run = await (start(client) if way == "direct" else client.start("Refund ORD7.", user="li", history=earlier))
    await approve(run, arguments={"order_id": "ORD8"})
    if way == "session":
        await run.call("refund", {"order_id": "ORD7"}, id="c1")
        await run.close()
    await run.wait()
    result = await (await client.undo(run.id)).wait()
    assert shop.entered == ["ORD8"]
    assert (await store.read(audit.verify, result.run_id, result.seal)).problem is None
    kinds = Counter(each.kind for each in await store.read(audit.records, result.run_id))
    return kinds, sorted((await store.read(transcript.requests, result.run_id)).values())


@pytest.mark.parametrize(
    ("database_url", "way"),
    [("sqlite", "direct"), ("sqlite", "agent"), ("sqlite", "session"), ("postgres", "agent")],
    indirect=["database_url"],
)
async def test_an_activity_that_is_retried_stores_its_records_once(serve, store, way):
    usual = await journal_of_an_edited_refund_and_its_undo(serve, store, way)
    assert await journal_of_an_edited_refund_and_its_undo(serve, store, way, interceptors=[LosingResults()]) == usual


@pytest.mark.slow
@pytest.mark.parametrize("way", ["direct", "agent", "session"])
async def test_workflow_tasks_that_run_again_store_their_records_once(serve, store, monkeypatch, way):
    usual = await journal_of_an_edited_refund_and_its_undo(serve, store, way)
    fail_the_task_after_each_local_activity(monkeypatch)
    assert await journal_of_an_edited_refund_and_its_undo(serve, store, way) == usual


class Overtaking:
    """Holds a function of the store back once, so that a test can send something in the middle of a workflow task."""

    def __init__(self, monkeypatch, owner, name):
        self.reached, self.go_on, original = threading.Event(), threading.Event(), getattr(owner, name)

        def held(*given, **named):
            self.reached.set()
            self.go_on.wait(30)
            return original(*given, **named)

        monkeypatch.setattr(owner, name, held)

    async def by(self, sending):
        await eventually(self.reached.is_set)
        await sending()
        self.go_on.set()


async def test_a_task_that_runs_again_with_more_to_do_journals_what_is_new_and_only_that(serve, store, monkeypatch):
    def vote(by):
        return run.decide(item.call_id, "approve", by=by, roles=["finance"], wait=0)

    async def fail_once(approvals, *given):
        if failures:
            raise failures.pop()
        await announce(approvals, *given)

    run = await start(await serve(Shop("dangerous", approval=Approval(["finance"], quorum=2)).agent()))
    item, announce, failures = await waiting(run), Approvals.announce, [RuntimeError("the task fails")]
    monkeypatch.setattr(Approvals, "announce", fail_once)
    first_vote = Overtaking(monkeypatch, pending, "put")
    await vote("ann")
    await first_vote.by(lambda: vote("wu"))
    records = await store.read(audit.records, (await run.wait()).run_id)
    assert ([each.data["by"] for each in records if each.kind == "decision"], failures) == (["ann", "wu"], [])


@on_both_databases
@pytest.mark.parametrize("late", ["message", "cancellation"])
async def test_the_store_follows_temporal_when_a_runs_end_is_overtaken(serve, store, monkeypatch, late):
    """Temporal refuses the end of a workflow if something has arrived during its last task."""

    async def stored():
        return await store.read(runs.find, run.id)

    closing, agent = (
        Overtaking(monkeypatch, runs, "end"),
        scripted([Shop("dangerous").refund], "Hello.", call("refund", order_id="ORD7"), idle_timeout=0.2),
    )
    run = await (await serve(agent)).start("Hello", keep_open=True, user="li")
    await closing.by(lambda: run.say("Refund ORD7.") if late == "message" else run.cancel())
    if await run.next_pending():
        assert (await stored()).status == "open"
        await run.cancel()
    result = await run.wait()
    endings = [each for each in await store.read(audit.records, result.run_id) if each.kind == "ended"]
    assert (await stored()).status == endings[-1].data["status"] == result.status
    assert (await store.read(audit.verify, result.run_id, result.seal)).problem is None
