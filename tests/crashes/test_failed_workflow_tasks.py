"""A workflow task that fails or times out runs again, and so do its local activities."""

import asyncio

import pytest

from surecall.store import pending
from surecall.testing import approve
from surecall.workflows.approvals import Approvals
from tests.operations.shop import Shop, start
from tests.support import waiting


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
