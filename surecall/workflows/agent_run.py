"""The workflow that drives the agent loop, turn after turn."""

from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError

from surecall._utils.language import is_chinese
from surecall.protocol.limits import HOOK_SECONDS, MAX_CALLS_IN_REPLY, MAX_HOOKS
from surecall.protocol.messages import (
    CLOSE_SIGNAL,
    MODEL_FAILED,
    SAY_SIGNAL,
    Answered,
    Note,
    Noted,
    Offered,
    Proposed,
    Route,
    Think,
    Unusable,
)
from surecall.protocol.payloads import RunRequest, Say
from surecall.workflows import loop
from surecall.workflows.base import BaseRun
from surecall.workflows.parsing import NOTHING, Malformed, parse
from surecall.workflows.state import Ending, Queued, Turn

_CHECKS_SECONDS = MAX_CALLS_IN_REPLY * MAX_HOOKS * HOOK_SECONDS  # beside the model's time; each part has its own limit
_MOST_QUEUED = 1000


@workflow.defn(name="AgentRun", sandboxed=False)
class AgentRun(BaseRun[RunRequest]):
    kind, request_type = "agent", RunRequest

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
        opened = await self.open_in_store(request.message, history=request.history, attachments=request.attachments)
        state.queued.append(self._queued(opened.message_id, request, opened.history))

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
            elif isinstance(step := loop.next_step(state, turn), Ending):
                return step
            elif isinstance(step, Route):
                self.phase, seconds = "routing", 3 * state.policy.model_timeout
                loop.take_offer(
                    state, turn, await self.scheduler.remote(step, Offered, seconds, summary="choose the tools")
                )
            elif ending := await self._think(turn, step):
                self.scheduler.stop(ending)

    async def _next_turn(self) -> bool:
        """False when the conversation is over."""
        state, scheduler = self.state, self.scheduler
        if not state.queued:
            self.phase = "idle" if state.keep_open else "done"
            state.idle_until = state.idle_until or scheduler.now() + timedelta(seconds=state.policy.idle_timeout)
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

    async def _think(self, turn: Turn, request: Think) -> Ending | None:
        state, self.phase = self.state, "thinking"
        try:
            thought: Answered | Proposed | Unusable = await self.scheduler.remote(
                request,
                Answered | Proposed | Unusable,
                state.policy.model_timeout + _CHECKS_SECONDS,
                summary=f"step {state.usage.steps + 1}",
            )
        except ActivityError as error:
            if not isinstance(error.cause, ApplicationError) or error.cause.type != MODEL_FAILED:
                raise
            return loop.fall_back(state, turn, error.cause.message)
        return loop.take_reply(state, turn, thought)

    async def on_signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        if name not in (SAY_SIGNAL, CLOSE_SIGNAL):
            return await super().on_signal(name, payloads)
        async with self.approvals.lock:  # in the order of their arrival
            if name == CLOSE_SIGNAL:
                self.state.keep_open = False
                await self.scheduler.note("signal", {"name": name, "accepted": True, "refusal": ""})
            elif refusal := await self._say(payloads):
                await self.scheduler.note("signal", {"name": name, "accepted": False, "refusal": refusal})
        return None

    async def _say(self, payloads: Sequence[RawValue]) -> str | None:
        try:
            say = parse(Say, payloads)
        except Malformed as error:
            return f"the message is malformed: {error}"
        if not self.state.keep_open or self.state.ending:
            return "the run is not kept open"
        if len(self.state.queued) >= _MOST_QUEUED:
            return f"{_MOST_QUEUED} messages are waiting already"
        once = self.scheduler.once()
        note = Note(run=self.state.run, kind="", once=once, message=say.message, attachments=say.attachments)
        noted = await self.scheduler.local(note, Noted)
        self.state.queued.append(self._queued(noted.message_id, say))
        return None

    def _queued(self, message_id: str, say: Say, history: Sequence[str] = ()) -> Queued:
        at, chinese = int(self.scheduler.now().timestamp()), is_chinese(say.message)
        return Queued(message_id=message_id, tool_choice=say.tool_choice, chinese=chinese, at=at, history=list(history))
