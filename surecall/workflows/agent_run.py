"""The workflow that drives the agent loop, turn after turn."""

from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError

from surecall._utils.language import is_chinese
from surecall.core.waits import AwaitingAnswer
from surecall.protocol import records
from surecall.protocol.errors import MODEL_FAILED
from surecall.protocol.messages import (
    CHECKS_SECONDS,
    Answered,
    AskModel,
    ModelFailure,
    Note,
    Noted,
    Offered,
    Proposed,
    Route,
    Unusable,
)
from surecall.protocol.payloads import RunRequest, Say, SaySignal
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunKind
from surecall.protocol.signals import STOP_SIGNAL, Answer
from surecall.workflows import loop, outages
from surecall.workflows.base import BaseRun, Request
from surecall.workflows.parsing import NOTHING
from surecall.workflows.state import Ending, Outage, Queued, Turn

_SLACK_SECONDS = CHECKS_SECONDS + 60  # added to the model's timeout. After that, another worker takes the step over
_MOST_QUEUED = 1000
_TURN = "turn"  # owns the model's steps


class AgentLoop(BaseRun[Request]):
    kind: RunKind = "agent"
    _just_told: Sequence[str] = ()  # the calls that were set aside since the model's last step

    async def work(self) -> Ending:
        state, conversation = self.state, self.conversation
        self.start_calls()
        while True:
            if state.step_calls and state.turn:
                await self._run_step(state.turn)
            if self.scheduler.stopping:
                return self.scheduler.stopping
            await self.continue_as_new_if_due()
            if state.turn and state.turn.is_stopped:
                await self._end_stopped_turn()
            if results := conversation.take_results():
                loop.begin_follow_up(state, results, int(self.scheduler.now().timestamp()))
            if state.queued and (state.turn is None or not state.turn.has_message):
                await self._begin_turn()
            elif (turn := state.turn) is None:
                if not await self._wait_for_news():
                    return Ending(status="completed")
            elif turn.outage and turn.outage.retry_at:
                await self._wait_for_model(turn, turn.outage)
            elif isinstance(step := loop.next_step(state, turn), Ending):
                return step
            else:
                try:
                    await (self._route(turn, step) if isinstance(step, Route) else self._take_model_step(turn, step))
                except ActivityError:
                    if not turn.is_stopped:
                        raise

    async def _run_step(self, turn: Turn) -> None:
        """If its calls wait, news sets them aside: a message, or the end of a call that was set aside before."""
        state, conversation = self.state, self.conversation
        calls = await self.run_calls(lambda: conversation.has_news and conversation.step_waits and not turn.is_stopped)
        loop.take_results(state, turn, calls)
        if state.step_calls:
            self._just_told = [each.call.id for each in state.step_calls]
            state.new_messages = await conversation.set_aside(calls)
        if state.queued and (turn.is_interrupted or not all(each.settled and not each.is_set_aside for each in calls)):
            state.offered, state.turn = turn.offered or [], None

    async def _begin_turn(self) -> None:
        state = self.state
        reminder, self._just_told = await self.conversation.remind(but=self._just_told), []
        loop.begin_turn(state, message := state.queued.pop(0), reminder)
        self.conversation.hear(message.message_id)

    async def _end_stopped_turn(self) -> None:
        state = self.state
        noted = await self.scheduler.local(Note(run=state.run, kind=records.TurnStopped.kind), Noted)
        loop.note_answer_begins(state)
        state.new_messages.append(noted.message_id)
        loop.end_turn(state, reason("turn_stopped").text("zh" if state.chinese else "en"))

    async def _route(self, turn: Turn, step: Route) -> None:
        self.phase, seconds = "routing", 3 * self.state.settings.model_timeout
        offered = await self.scheduler.remote(step, Offered, seconds, owner=_TURN, summary="choose the tools")
        loop.take_offer(self.state, turn, offered)

    async def _take_model_step(self, turn: Turn, step: AskModel) -> None:
        step.waiting, self._just_told = self.conversation.waiting(), []
        if ending := await self._ask_model(turn, step):
            if not outages.schedule_retry(turn, self.state.settings.outage_timeout, self.scheduler.now()):
                self.scheduler.stop(ending)
            elif turn.outage and turn.outage.tries == 1:
                await self.approvals.announce()
        if turn.is_stopped:  # just as the reply came
            self.approvals.stop_calls(self.state.step_calls)

    async def _wait_for_model(self, turn: Turn, outage: Outage) -> None:
        why = "the model is unavailable"
        await self.scheduler.wait(lambda: self.scheduler.history_is_full or turn.is_stopped, outage.retry_at, why)
        if not self.scheduler.history_is_full:
            outage.retry_at = None

    async def _wait_for_news(self) -> bool:
        """Returns False if the conversation is over. It is not idle while a call waits."""
        state, scheduler, conversation = self.state, self.scheduler, self.conversation
        self.phase = "idle" if state.keep_open or state.open_calls else "done"
        if state.open_calls:
            await scheduler.wait(lambda: conversation.has_news or state.turn or scheduler.history_is_full, None, "")
            return True
        state.idle_until = state.idle_until or scheduler.now() + timedelta(seconds=state.settings.idle_timeout)
        await scheduler.wait(
            lambda: state.queued or state.results or state.turn or not state.keep_open or scheduler.history_is_full,
            state.idle_until,
            "idle",
        )
        await workflow.wait_condition(workflow.all_handlers_finished)  # a message may be on its way to the store
        is_full = state.keep_open and scheduler.history_is_full and scheduler.now() < state.idle_until
        return bool(state.queued or state.results or state.turn or scheduler.stopping or is_full)

    async def _ask_model(self, turn: Turn, request: AskModel) -> Ending | None:
        state, self.phase, asked_at = self.state, "thinking", self.scheduler.now()
        try:
            reply: Answered | Proposed | Unusable = await self.scheduler.remote(
                request,
                Answered | Proposed | Unusable,
                state.settings.model_timeout + _SLACK_SECONDS,
                owner=_TURN,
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
        """While a question waits, the model sees the message as one, and decides whether it is the answer."""
        state, approvals = self.state, self.approvals
        asking = [each for each in state.open_calls if isinstance(each.progress.state, AwaitingAnswer)]
        if not asking and (question := approvals.open_question()):  # only the child agent's model knows what it asked
            await self.answer(question, say)
            if not (state.keep_open and approvals.pending):
                return None
        if not (state.keep_open or asking) or state.ending:
            return "the run is not kept open"
        if len(self.state.queued) >= _MOST_QUEUED:
            return f"{_MOST_QUEUED} messages are waiting already"
        message_id = await self.store_message(say)
        state.queued.append(self._queued(message_id, say))
        for each in asking:
            await approvals.deliver(Answer(call_id=each.call.id, message_id=""))
        if asking and state.turn:
            state.turn.is_interrupted = True
        return None

    async def on_signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        state = self.state
        if name != STOP_SIGNAL or not state.settings.hears_user:
            return await super().on_signal(name, payloads)
        async with self.approvals.lock:  # after the messages that came before it
            if state.turn and state.run.is_conversation and state.parent is None:
                state.turn.is_stopped = True
                self.approvals.stop_calls(state.step_calls)
                self.scheduler.stop_work_of({_TURN})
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
        said = {"history": request.history, "attachments": request.attachments}
        opened = await self.open_in_store(request.message, **said, is_repeated=request.thread is not None)
        if request.thread:
            state.thread_start = request.thread
            loop.note_message(state, request.thread.id, request.thread.attempt)
        state.queued.append(self._queued(opened.message_id, request, opened.history))
