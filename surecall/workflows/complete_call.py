"""The workflows that bring a result from outside, or a verdict, to a write whose run may have ended."""

import contextlib

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from surecall.protocol.messages import CompletionStored, Noted
from surecall.protocol.packing import pack
from surecall.protocol.payloads import Completion, CompletionReply, Decision, DecisionReply
from surecall.protocol.runs import RunRef
from surecall.protocol.signals import WRITE_ENDED_SIGNAL, WriteEnded
from surecall.workflows.parsing import NOTHING, parse_request
from surecall.workflows.scheduler import Scheduler
from surecall.workflows.state import RunState


@workflow.defn(name="CompleteCall", sandboxed=False)
class CompleteCall:
    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        completion = parse_request(Completion, request)
        scheduler = Scheduler(RunState(run=RunRef(id="", tenant=completion.tenant)))
        stored = await scheduler.remote(completion, CompletionStored, 120)
        for waiter in stored.deferrals:  # also on a repeat, in case the first was terminated
            noted = await scheduler.remote(waiter, Noted, 120, task_queue=waiter.agent)
            for workflow_id in dict.fromkeys(filter(None, [waiter.workflow_id, noted.workflow_id])):
                with contextlib.suppress(FailureError):  # its run has ended, and the ledger is settled all the same
                    handle = workflow.get_external_workflow_handle(workflow_id)
                    await handle.signal(WRITE_ENDED_SIGNAL, pack(WriteEnded(key=waiter.key)))
        if not stored.is_new:
            return pack(CompletionReply(state="conflict" if stored.is_conflict else "repeated"))
        return pack(CompletionReply(state="delivered" if stored.deferrals else "stored"))


@workflow.defn(name="SettleWrite", sandboxed=False)
class SettleWrite:
    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        decision = parse_request(Decision, request)
        scheduler = Scheduler(RunState(run=RunRef(id="", tenant=decision.tenant or "")))
        return pack(await scheduler.remote(decision, DecisionReply, 120))
