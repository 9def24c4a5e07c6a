"""Taking a batch's items in, and checking each as a call of its own."""

import asyncio
from collections.abc import Collection

from sqlalchemy import Connection

from surecall._utils.text import digest, dumps
from surecall.activities.batches import items
from surecall.activities.batches.review import review, save
from surecall.activities.calls.compensation import undo_of
from surecall.activities.calls.planning import not_a_plain_tool, plan, showable
from surecall.activities.runtime import Runtime
from surecall.core.write import Failed
from surecall.guards.refusal import Refusal
from surecall.protocol import records
from surecall.protocol.batches import Batch, CheckItems, ItemsChecked, ItemsStored, StoreItems
from surecall.protocol.calls import Call, Settled
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunRef
from surecall.store import batches, ledger, transcript
from surecall.store.arguments import fetch_arguments
from surecall.store.batches import StoredBatch, StoredItem
from surecall.store.database import clock, new_id
from surecall.store.unit_of_work import UnitOfWork

_MOST_AT_ONCE = 32
_CHECKS_AT_ONCE = 8  # since a tool's hooks may call its service
_STORED_AT_ONCE = 2000


async def store_items(runtime: Runtime, request: StoreItems) -> ItemsStored:
    store, run, batch, given = runtime.store, request.run, request.batch, request.items
    if request.proposal:
        given = (await fetch_arguments(store, *request.proposal)).input["items"]
    elif batch.undoes:
        given = [{"write": id} for id in await store.read(batches.writes_to_undo, batch.undoes)]
    stored = StoredBatch(batch=batch, run=run.model_copy(update={"context": {}}), total=request.total or len(given))
    await store.write(batches.begin, stored)
    for start in range(0, len(given), _STORED_AT_ONCE):
        numbered = enumerate(given[start : start + _STORED_AT_ONCE], request.offset + start + 1)
        await store.write(batches.add, batch.id, run, [StoredItem(number=at, input=each) for at, each in numbered])
    return ItemsStored(count=await store.read(batches.count, batch.id))


async def check_items(runtime: Runtime, request: CheckItems) -> ItemsChecked:
    """It stores each page as it goes, so another worker carries on where this one stopped."""
    store, batch, run = runtime.store, request.batch, request.run
    await runtime.require_current(run, batch.tool)
    if request.renews:
        await _renew(runtime, request)
    known = await store.read(transcript.known_secrets, run.root_id) if batch.is_proposed else ()
    checker = _Checker(runtime, run, batch, known)
    async for page in items.pages(runtime, batch.id, ["new"]):
        await checker.check(page)
    if call := await review(runtime, run, batch, new_id("c")):
        work = UnitOfWork(run, runtime.agent.name)
        count = call.details.batch and call.details.batch.count
        work.record(records.Proposed(arguments={"items": count}, effect=None), call)
        await store.write(work.save)
    counts = await store.read(batches.counts, batch.id, ["ended"])
    total = await store.read(batches.count_found, batch.id, "kept")
    return ItemsChecked(call=call, total=total, counts=counts, most_at_once=_most_at_once(runtime, batch))


class _Checker:
    def __init__(self, runtime: Runtime, run: RunRef, batch: Batch, known: Collection[str]) -> None:
        self._runtime, self._run, self._batch, self._known = runtime, run, batch, known
        self._tool = runtime.find(batch.tool)
        # Checks that ask a policy side by side would each read the run's whole audit.
        self._places = asyncio.Semaphore(1 if runtime.policies(run) else _CHECKS_AT_ONCE)
        self._steps: dict[float, list[tuple[float, list[int]]]] = {}

    async def check(self, page: list[StoredItem]) -> None:
        work = UnitOfWork(self._run, self._runtime.agent.name)
        await asyncio.gather(*(self._check(work, each) for each in page))
        await self._runtime.store.write(save, self._batch.id, page, ["new"], work)

    async def _check(self, work: UnitOfWork, item: StoredItem) -> None:
        batch, tool = self._batch, self._tool
        checking = items.checking_of(self._runtime, work, batch, item, self._known)
        checking.steps = self._steps
        async with self._places:
            if batch.undoes:
                write = await self._runtime.store.read(ledger.get, item.input["write"])
                assert write is not None
                item.shown, planned = write.call.received, await undo_of(checking, write)
                if not isinstance(planned, Call):
                    outcome = "failed" if planned.outcome == "ok" else planned.outcome
                    left = Settled(message_id="", outcome=outcome, result=planned.error)
                    planned = write.call.model_copy(update={"settled": left})
                return items.take(item, planned, checking)
            text, refusal = dumps(item.input), not_a_plain_tool(tool)
            if batch.calls_left is not None and item.number > batch.calls_left:
                refusal = Refusal("failed", reason("calls_spent"))
            if tool and tool.policy.repeatable:
                checking.write_id = digest(self._run.lineage or batch.id, item.number)
            call = await plan(checking, "proposal" if batch.is_proposed else "direct", batch.tool, text, refusal)
        if call.settled:
            item.shown = shown if isinstance(shown := showable(checking, tool, text), dict) else {}
        return items.take(item, call, checking)


def _most_at_once(runtime: Runtime, batch: Batch) -> int:
    """More than its API has room for would only queue in front of other runs' calls."""
    tool = runtime.find(batch.tool, undo=bool(batch.undoes))
    if not (tool and (limit := runtime.limits.get(tool.policy.api or ""))):
        return _MOST_AT_ONCE
    share = limit.for_batches()
    return min(_MOST_AT_ONCE, 2 * share.calls or _MOST_AT_ONCE, share.in_flight or _MOST_AT_ONCE)


async def _renew(runtime: Runtime, request: CheckItems) -> None:
    def renew(connection: Connection, after: int) -> int:
        page = batches.to_run_again(connection, request.batch.id, after, items.PAGE)
        work, now = UnitOfWork(request.run, runtime.agent.name), clock(connection)
        for item in page:
            if item.call is None or item.call.settled:  # nobody has approved what was refused
                item.stage, item.call = "new", None
                continue
            if item.stage == "ended":
                _as_new_call(connection, work, item)
            approval = item.approval
            holds = approval and request.renews == "failed" and now < (approval.expires_at or now + 1)
            item.stage, item.approval = ("ready", approval) if holds else ("checked", None)
        save(connection, request.batch.id, page, ["ready", "ended"], work)
        return page[-1].number if page else 0

    after = 0
    while after := await runtime.store.write(renew, after):
        pass
    await runtime.store.write(batches.change, request.batch.id, is_paused=False)


def _as_new_call(connection: Connection, work: UnitOfWork, item: StoredItem) -> None:
    """A write that failed stays failed, so the item gets a new one. Its digest, and so its approval, is the same."""
    call = item.call
    assert call is not None
    call.id = new_id("c")
    if (write := ledger.get(connection, call.write_id)) and isinstance(write.state, Failed):
        call.write_id = digest(call.write_id, "again")
    work.record(records.Proposed(arguments=item.shown, effect=call.effect), call)
    work.record(records.Validated(outcome="ok", needs_approval=bool(item.whole_call.rule)), call)
