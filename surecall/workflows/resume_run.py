"""The workflow that carries on a run which failed or reached a limit."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue

from surecall.earlier_releases import upgraded
from surecall.protocol.batches import BatchState
from surecall.protocol.messages import Opened, Reopen, Resumable
from surecall.protocol.payloads import ResumeRequest
from surecall.workflows import budget
from surecall.workflows.agent_run import AgentLoop
from surecall.workflows.batches import run_batch
from surecall.workflows.parsing import NOTHING
from surecall.workflows.state import Ending, RunState, Turn


@workflow.defn(name="ResumeRun", sandboxed=False)
class ResumeRun(AgentLoop[ResumeRequest]):
    """It keeps the run's id and turn, so the ledger knows each write that the model may propose again."""

    request_type = ResumeRequest

    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await self.execute(request)

    async def work(self) -> Ending:
        if self.state.batch is None:
            return await super().work()
        self.kind = "batch"
        return await run_batch(self)

    async def begin(self, request: ResumeRequest) -> None:
        found = await self.scheduler.remote(request, Resumable, 120, can_stop=False)
        ended, execution = (
            RunState(**(found.state if found.is_current else upgraded(RunState, found.state))),
            workflow.info().first_execution_run_id,
        )
        reopening = Reopen(run=ended.run, execution=execution, after=found.execution, by=request.by)
        reopening.unanswered = ended.new_messages.count("")
        opened = await self.scheduler.local(reopening, Opened)
        stand_ins, state = iter(opened.history), self.state
        for name, value in ended:
            if name not in ("opened", "ending", "seal", "idle_until", "undoing", "skipped"):
                setattr(state, name, value)
        state.new_messages = [message_id or next(stand_ins) for message_id in state.new_messages]
        state.settings = opened.settings
        state.settings.budget = budget.renewed(opened.settings.budget, state.counted_usage)
        seconds = state.settings.budget.seconds
        state.deadline = workflow.now() + timedelta(seconds=seconds) if seconds else None
        if found.batch:
            state.batch = BatchState(batch=found.batch, phase="checking")
            state.batch.renews, state.deadline = "cancelled" if found.was_cancelled else "failed", None
        if turn := state.turn:
            state.turn = Turn(
                **turn.model_dump(include={"asked_at", "has_message", "tool_choice", "routed", "offered"})
            )
