"""The agent loop."""

from collections.abc import Sequence
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError

from surecall._utils.text import is_chinese
from surecall.protocol.messages import (
    CLOSE_SIGNAL,
    MODEL_FAILED,
    SAY_SIGNAL,
    UNUSABLE_REPLIES,
    Answered,
    Offered,
    Proposed,
    Route,
    Think,
    Unusable,
)
from surecall.protocol.payloads import RunRequest, Say, Usage
from surecall.workflows import budget
from surecall.workflows.base import BaseRun
from surecall.workflows.parsing import NOTHING, Malformed, parse
from surecall.workflows.state import Ending, Queued, Turn

_CHECKS_SECONDS = 120  # beside the model's own time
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
        state.run.read_only, state.keep_open = request.read_only, request.keep_open
        state.stream, state.undo_on_failure = request.stream, request.undo_on_failure
        opened = await self.open_in_store(request.message)
        state.queued.append(_queued(opened.message_id, request))

    async def work(self) -> Ending:
        state = self.state
        while True:
            if state.open_calls:
                await self._call_tools()
            if self.scheduler.stopping:
                return self.scheduler.stopping
            await self.continue_as_new_if_due()
            if state.turn is None:
                if not await self._next_turn():
                    return Ending(status="completed")
            elif ending := budget.reached(state, state.turn):
                return ending
            elif state.policy.routes and not state.turn.routed:
                await self._route(state.turn)
            else:
                await self._think(state.turn)

    async def _next_turn(self) -> bool:
        """False when the conversation is over."""
        state, scheduler = self.state, self.scheduler
        if not state.queued:
            self.phase = "idle" if state.keep_open else "done"
            state.idle_until = state.idle_until or workflow.now() + timedelta(seconds=state.policy.idle_timeout)
            await scheduler.wait(
                lambda: state.queued or not state.keep_open or scheduler.history_is_full, state.idle_until, "idle"
            )
            await workflow.wait_condition(workflow.all_handlers_finished)  # a message may be on its way to the store
            if not state.queued:
                return bool(scheduler.stopping) or (
                    state.keep_open and scheduler.history_is_full and workflow.now() < state.idle_until
                )
        message = state.queued.pop(0)
        if state.parent is None:
            state.run.turn = state.turns + 1
        state.turn = Turn(
            asked_at=state.parent.asked_at if state.parent else message.at, tool_choice=message.tool_choice
        )
        state.fresh, state.chinese, state.idle_until = [message.message_id], message.chinese, None
        return True

    async def _route(self, turn: Turn) -> None:
        state, self.phase = self.state, "routing"
        request = Route(run=state.run, head=state.head, fresh=state.fresh)
        offered = await self.scheduler.remote(
            request, Offered, 3 * state.policy.model_timeout, summary="choose the tools"
        )
        turn.routed, turn.offered = True, offered.tools
        state.usage.add(offered.usage)

    async def _think(self, turn: Turn) -> None:
        state, self.phase = self.state, "thinking"
        most_calls = state.policy.budget.tool_calls
        request = Think(
            run=state.run,
            asked_at=turn.asked_at,
            head=state.head,
            fresh=state.fresh,
            offered=turn.offered,
            tool_choice=turn.tool_choice,
            model=turn.model,
            correction=turn.correction,
            repeating=turn.stale >= 2,
            calls_left=None if most_calls is None else most_calls - state.usage.tool_calls,
            stream=state.stream,
            closes=None if state.keep_open or state.queued else state.usage,
        )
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
            return self._next_model(turn, error.cause.message)
        state.usage.add(Usage(steps=1, input_tokens=thought.tokens[0], output_tokens=thought.tokens[1]))
        if isinstance(thought, Unusable):
            turn.unusable, turn.correction = turn.unusable + 1, thought.correction
            if turn.unusable >= UNUSABLE_REPLIES:
                self._next_model(turn, f"{turn.unusable} replies in a row could not be used ({thought.problem})")
            return None
        state.head, state.fresh, turn.unusable, turn.correction = thought.head, [], 0, ""
        if isinstance(thought, Answered):
            state.seal = thought.seal
            state.turn, state.turns, state.answer, state.output = None, state.turns + 1, thought.answer, thought.output
        else:
            turn.tool_choice = "none" if turn.tool_choice == "none" else "auto"  # forcing holds for one step
            self.propose(thought.calls)
        return None

    def _next_model(self, turn: Turn, failure: str) -> None:
        turn.model, turn.unusable = turn.model + 1, 0
        turn.model_failures.append(failure)
        if turn.model >= self.state.policy.models:
            self.scheduler.stop(
                Ending(status="failed", reason="The model failed: " + " Then: ".join(turn.model_failures))
            )

    async def _call_tools(self) -> None:
        state, turn = self.state, self.state.turn
        assert turn is not None
        calls = await self.run_calls()
        state.fresh = [each.settled.message_id for each in calls if each.settled]
        budget.watch_progress(turn, calls)
        if turn.offered is not None:  # the list only grows, in a stable order, which keeps prompt caches warm
            for each in calls:
                if each.settled and each.call.effect and each.settled.outcome != "permission":
                    turn.offered += [
                        name for name in (each.call.tool, *each.settled.loaded) if name not in turn.offered
                    ]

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
        noted = await self.scheduler.note("", {}, message=say.message)
        self.state.queued.append(_queued(noted.message_id, say))
        return None


def _queued(message_id: str, say: Say) -> Queued:
    at = int(workflow.now().timestamp())
    return Queued(message_id=message_id, tool_choice=say.tool_choice, chinese=is_chinese(say.message), at=at)
