"""The workflow that makes many calls of one tool, under one approval."""

from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue

from surecall.protocol import records
from surecall.protocol.batches import Batch, BatchState, ItemsStored, StoreItems
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.payloads import BatchRequest, MoreItems
from surecall.protocol.reasons import reason
from surecall.protocol.signals import ITEMS_SIGNAL
from surecall.workflows.base import BaseRun
from surecall.workflows.batches import run_batch
from surecall.workflows.parsing import NOTHING, Malformed, parse
from surecall.workflows.state import Ending

_ARRIVAL_TIME = timedelta(minutes=10)  # for each further part of the items


@workflow.defn(name="BatchRun", sandboxed=False)
class BatchRun(BaseRun[BatchRequest]):
    kind, request_type = "batch", BatchRequest

    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await self.execute(request)

    async def begin(self, request: BatchRequest) -> None:
        state, parent, total = self.state, self.state.parent, max(request.total, len(request.items))
        await self.open_in_store(f"{request.tool}_many")
        batch = Batch(id=state.run.id, tool=request.tool)
        batch.rule = ApprovalRule(**dict(request.approval)) if request.approval else None
        first = StoreItems(run=state.run, batch=batch, total=total, items=request.items)
        if parent:
            batch.is_proposed, batch.is_turnless, batch.calls_left = True, parent.is_turnless, parent.budget.tool_calls
            first.proposal = (parent.run.id, parent.call)
        stored = (await self.scheduler.local(first, ItemsStored)).count
        state.batch = BatchState(batch=batch, total=max(total, stored), stored=stored)

    async def work(self) -> Ending:
        own, scheduler = self.state.batch, self.scheduler
        assert own is not None
        while own.stored < own.total and not scheduler.stopping:
            stored = own.stored
            await scheduler.wait(lambda: own.stored > stored, scheduler.now() + _ARRIVAL_TIME, "more items")  # noqa: B023
            await workflow.wait_condition(workflow.all_handlers_finished)
            if own.stored == stored:
                why = reason("batch_incomplete", stored=f"{stored:,}", total=f"{own.total:,}")
                scheduler.stop(Ending(status="failed", reason=str(why)))
        if own.phase == "receiving":
            own.phase = "checking"
        return await run_batch(self)

    async def on_signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        own = self.state.batch
        if name != ITEMS_SIGNAL or own is None:
            return await super().on_signal(name, payloads)
        async with self.approvals.lock:  # one at a time, so that only one part is in memory
            try:
                more = parse(MoreItems, payloads)
                if own.stored == own.total or more.offset + len(more.items) > own.total:
                    raise Malformed(f"the batch has only {own.total} items")
            except Malformed as error:
                await self.approvals.audit(records.Signal(name=name, accepted=False, refusal=str(error)))
                return None
            request = StoreItems(run=self.state.run, batch=own.batch, offset=more.offset, items=more.items)
            own.stored = (await self.scheduler.local(request, ItemsStored)).count
        return None
