"""The workflow that drives the agent loop, turn after turn."""

from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError

from surecall._utils.language import is_chinese
from surecall.protocol.errors import MODEL_FAILED
from surecall.protocol.messages import (
    CHECKS_SECONDS,
    Answered,
    AskModel,
    ModelFailure,
    Offered,
    Proposed,
    Route,
    Unusable,
)
from surecall.protocol.payloads import RunRequest, Say, SaySignal
from surecall.protocol.runs import RunKind
from surecall.workflows import loop, outages
from surecall.workflows.base import BaseRun, Request
from surecall.workflows.parsing import NOTHING
from surecall.workflows.state import Ending, Outage, Queued, Turn

_SLACK_SECONDS = CHECKS_SECONDS + 60  # added to the model's timeout. After that, another worker takes the step over
_MOST_QUEUED = 1000


class AgentLoop(BaseRun[Request]):
    kind: RunKind = "agent"

    async def work(self) -> Ending:
        state = self.state
        while True:
            if state.open_calls and state.turn:
                loop.take_results(state, state.turn, await self.run_calls())
            if self.scheduler.stopping:
                return self.scheduler.stopping
            await self.continue_as_new_if_due()
            if (turn := state.turn) is None:
                if not await self._next_turn():
                    return Ending(status="completed")
            elif turn.outage and turn.outage.retry_at:
                await self._wait_for_model(turn.outage)
            elif isinstance(step := loop.next_step(state, turn), Ending):
                return step
            elif isinstance(step, Route):
                self.phase, seconds = "routing", 3 * state.settings.model_timeout
                loop.take_offer(
                    state, turn, await self.scheduler.remote(step, Offered, seconds, summary="choose the tools")
                )
            elif ending := await self._ask_model(turn, step):
                if not outages.schedule_retry(turn, state.settings.outage_timeout, self.scheduler.now()):
                    self.scheduler.stop(ending)
                elif turn.outage and turn.outage.tries == 1:
                    await self.approvals.announce()

    async def _wait_for_model(self, outage: Outage) -> None:
        await self.scheduler.wait(lambda: self.scheduler.history_is_full, outage.retry_at, "the model is unavailable")
        if not self.scheduler.history_is_full:
            outage.retry_at = None

    async def _next_turn(self) -> bool:
        """Starts the next turn once there is a message. Returns False if the conversation is over."""
        state, scheduler = self.state, self.scheduler
        if not state.queued:
            self.phase = "idle" if state.keep_open else "done"
            state.idle_until = state.idle_until or scheduler.now() + timedelta(seconds=state.settings.idle_timeout)
            await scheduler.wait(
                lambda: state.queued or not state.keep_open or scheduler.history_is_full, state.idle_until, "idle"
            )
            await workflow.wait_condition(workflow.all_handlers_finished)  # a message may be on its way to the store
            if not state.queued:
                return bool(scheduler.stopping) or (
                    state.keep_open and scheduler.history_is_full and scheduler.now() < state.idle_until
                )
        loop.begin_turn(state, state.queued.pop(0))
        return True

    async def _ask_model(self, turn: Turn, request: AskModel) -> Ending | None:
        state, self.phase, asked_at = self.state, "thinking", self.scheduler.now()
        try:
            reply: Answered | Proposed | Unusable = await self.scheduler.remote(
                request,
                Answered | Proposed | Unusable,
                state.settings.model_timeout + _SLACK_SECONDS,
                summary=f"step {state.usage.steps + 1}",
            )
        except ActivityError as error:
            if not isinstance(error.cause, ApplicationError) or error.cause.type != MODEL_FAILED:
                raise
            for detail in error.cause.details:
                outages.note_failure(turn, ModelFailure(**detail), asked_at)
            return loop.fall_back(state, turn, error.cause.message)
        was_down = bool(turn.outage and turn.outage.tries)
        ending = loop.take_reply(state, turn, reply)
        if was_down:
            await self.approvals.announce()
        return ending

    async def take_message(self, say: SaySignal) -> str | None:
        if not self.state.keep_open or self.state.ending:
            return "the run is not kept open"
        if len(self.state.queued) >= _MOST_QUEUED:
            return f"{_MOST_QUEUED} messages are waiting already"
        message_id = await self.store_message(say)
        self.state.queued.append(self._queued(message_id, say))
        return None

    def _queued(self, message_id: str, say: Say, history: Sequence[str] = ()) -> Queued:
        at, chinese = int(self.scheduler.now().timestamp()), is_chinese(say.message)
        return Queued(message_id=message_id, tool_choice=say.tool_choice, chinese=chinese, at=at, history=list(history))


@workflow.defn(name="AgentRun", sandboxed=False)
class AgentRun(AgentLoop[RunRequest]):
    request_type = RunRequest

    @workflow.init
    def __init__(self, request: RawValue = NOTHING) -> None:
        super().__init__(request)

    @workflow.run
    async def run(self, request: RawValue = NOTHING) -> RawValue:
        return await self.execute(request)

    async def begin(self, request: RunRequest) -> None:
        state = self.state
        state.keep_open, state.stream = request.keep_open, request.stream
        state.undo_on_failure = request.undo_on_failure
        state.run.is_conversation |= request.keep_open
        opened = await self.open_in_store(request.message, history=request.history, attachments=request.attachments)
        state.queued.append(self._queued(opened.message_id, request, opened.history))
