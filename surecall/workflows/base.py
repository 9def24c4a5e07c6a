"""What every kind of run shares: opening, signals, calls, undoing, continue-as-new and closing."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Generic, NoReturn, TypeVar

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from surecall._utils.text import abridged, clip, id_key, request_marks
from surecall.protocol import records
from surecall.protocol.batches import BatchState
from surecall.protocol.errors import RUN_FAILED
from surecall.protocol.messages import Closed, CloseRun, Note, Noted, Opened, OpenRun, PlanUndo, TellEnd, UndoStep
from surecall.protocol.packing import pack
from surecall.protocol.payloads import (
    HAPPENED,
    BatchRequest,
    Decision,
    DecisionReply,
    Incoming,
    Pending,
    SaySignal,
    State,
)
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunKind, RunRef, principal_of
from surecall.protocol.signals import (
    ANSWER_SIGNAL,
    CHECKPOINT_QUERY,
    CHILD_DECISIONS_SIGNAL,
    CHILD_PENDING_SIGNAL,
    CLOSE_SIGNAL,
    DECIDE_SIGNAL,
    DECISION_QUERY,
    DECISION_UPDATE,
    MAY_START_SIGNAL,
    OPEN_CALLS_QUERY,
    PAUSE_SIGNAL,
    RECHECK_SIGNAL,
    SAY_SIGNAL,
    SKIP_TIME_SIGNAL,
    START_SIGNAL,
    STATUS_QUERY,
    UNPAUSE_SIGNAL,
    UPDATES_QUERY,
    WRITE_ENDED_SIGNAL,
    Answer,
    ChildDecisions,
    ChildPending,
    MayStart,
    Recheck,
    SkipTime,
    WriteEnded,
)
from surecall.workflows import budget, loop, ui_details
from surecall.workflows.approvals import Approvals
from surecall.workflows.batches import undo_batch
from surecall.workflows.call_execution import CallExecution
from surecall.workflows.conversation import Conversation
from surecall.workflows.customer_view import view_of
from surecall.workflows.decisions import Decisions
from surecall.workflows.first_result import AlreadyRun
from surecall.workflows.parsing import NOTHING, Malformed, checkpoint_in, parse, parse_request, refuse_unencrypted
from surecall.workflows.result import conclude, for_hooks, not_reached, record_of
from surecall.workflows.scheduler import Scheduler, cause_of
from surecall.workflows.state import Checkpoint, Ending, OpenCall, RunState
from surecall.workflows.status import status_of

Request = TypeVar("Request", bound=Incoming)

_END_HOOK_RETRIES = RetryPolicy(maximum_attempts=3)
_ABANDON = workflow.HandlerUnfinishedPolicy.ABANDON  # a handler is left unfinished only if the run never opened


class BaseRun(Generic[Request]):
    kind: RunKind
    request_type: type[Request]

    def __init__(self, request: RawValue) -> None:
        info = workflow.info()
        run_id = info.run_id if info.cron_schedule else info.first_execution_run_id  # the same after a reset
        may_continue = info.continued_run_id or info.parent
        self.state = (checkpoint_in(request) if may_continue else None) or RunState(run=RunRef(id=run_id))
        if self.state.parent and not self.state.opened:
            parent = self.state.parent
            self.state.run = RunRef(
                id=run_id,
                root=parent.run.root_id,
                turn=parent.run.turn,
                lineage=parent.call.write_id,
                step=parent.call.step,
                is_conversation=parent.run.is_conversation,
                via=[*parent.run.via, parent.call.id],
                agents=[*parent.run.agents, parent.agent] if parent.agent else [],
                policies=parent.call.policies,
                trial=parent.run.trial,
            )
        self.scheduler = Scheduler(self.state)
        self.approvals = Approvals(self.scheduler)
        self.decisions = Decisions(self.scheduler, self.approvals)
        self.conversation = Conversation(self.scheduler)
        self._executions: dict[str, asyncio.Task[None]] = {}  # by call id
        self._decide_signals = itertools.count(1)
        self._refused_ids: set[str] = set()
        self._first: RunState | None = None  # of the earlier run whose result this one gives
        self.phase: State = "thinking"

    async def begin(self, request: Request) -> None:
        raise NotImplementedError

    async def work(self) -> Ending:
        raise NotImplementedError

    async def on_signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        await self.approvals.audit(records.Signal(name=clip(name, 200), accepted=False, refusal="no such signal"))

    async def take_message(self, say: SaySignal) -> str | None:
        """Takes a message that names no question. Returns the reason if it is refused."""
        question = self.approvals.open_question()
        return await self.answer(question, say) if question else "no question is waiting"

    async def answer(self, question: Pending, say: SaySignal) -> str | None:
        message_id, is_certain = await self.store_message(say, question.call_id), bool(say.call_id)
        is_certain |= not self.state.settings.hears_user
        await self.approvals.deliver(Answer(call_id=question.call_id, message_id=message_id, is_certain=is_certain))
        return None

    async def store_message(self, say: SaySignal, answers: str = "") -> str:
        note = Note(run=self.state.run, answers=answers, message=say.message, attachments=say.attachments)
        return (await self.scheduler.local(note, Noted)).message_id

    async def execute(self, request: RawValue) -> RawValue:
        """Cancelling asks the run to stop. It still settles its calls, and returns what it did."""
        running = asyncio.create_task(self._run_to_end(request))
        while not running.done():
            try:
                await workflow.wait_condition(running.done)
            except asyncio.CancelledError:
                why = "运行已取消。" if self.state.chinese else "The run was cancelled."
                self.scheduler.stop(Ending(status="cancelled", reason=why))
        return running.result()

    async def _run_to_end(self, request: RawValue) -> RawValue:
        state = self.state
        if not state.opened:
            try:
                await self._open(request)
            except AlreadyRun as first:
                self._first = first.state
                return conclude(first.state, first.ending)
        workflow.set_current_details(ui_details.details(state.request, self.approvals.pending))
        if state.ending is None:
            clock = asyncio.create_task(self._keep_time())
            try:
                state.ending = await self.work()
            except ActivityError as error:
                state.ending = self.scheduler.stopping or Ending(status="failed", reason=cause_of(error))
            clock.cancel()
        if any(each.is_set_aside for each in state.open_calls):
            self.scheduler.stop(state.ending)
            self.start_calls()
            await workflow.wait_condition(lambda: all(each.settled for each in state.open_calls))
            state.results = self.conversation.take_results()
        if state.undo_on_failure and state.ending.status in ("failed", "cancelled") and not state.undoing:
            self.scheduler.stopping, state.undoing = None, True
        if state.undoing:
            try:
                await self.undo()
            except ActivityError as error:
                self.scheduler.stop(Ending(status="failed", reason=cause_of(error)))
            if stop := self.scheduler.stopping:
                state.ending.reason += (
                    f" {'撤销未能完成：' if state.chinese else 'The undo did not finish: '}{stop.reason}"
                )
        return await self._finish(state.ending)

    async def _open(self, raw: RawValue) -> None:
        parent = self.state.parent
        if not (parent or self._is_reset):
            refuse_unencrypted(raw, self.scheduler.changes)
        if parent and (tool := parent.call.item_tool):
            raw = pack(BatchRequest(tool=tool, items=[], **principal_of(parent.request)))
        elif parent:
            raw = pack(parent.request)
        request = parse_request(self.request_type, raw)
        self.state.run = self.state.run.model_copy(update=principal_of(request))
        self.state.marks = {} if parent else request_marks(request.model_dump(mode="json", exclude_defaults=True))
        try:
            await self.begin(request)
        except ActivityError as error:
            raise ApplicationError(cause_of(error), type=RUN_FAILED, non_retryable=True) from None
        self.state.opened = True

    @property
    def _is_reset(self) -> bool:
        return not (workflow.info().run_id == self.state.run.id or workflow.info().continued_run_id)

    async def open_in_store(self, message: str, **more: Any) -> Opened:
        state = self.state
        opening = OpenRun(run=state.run, message=message, kind=self.kind, parent=state.parent, **more)
        opening.is_reset, opening.marks = self.kind != "undo" and self._is_reset, state.marks
        opening.is_repeated |= bool(workflow.info().cron_schedule)
        opened = await self.scheduler.local(opening, Opened)
        if opened.first:
            raise AlreadyRun(opened.first)
        state.settings, state.request = opened.settings, clip(message, 200)
        if opened.settings.trial:
            state.run = state.run.model_copy(update={"dry_run": True, "trial": opened.settings.trial})
        if state.parent:
            state.settings.budget = budget.tighter(state.settings.budget, state.parent.budget)
        if self.kind == "agent" and (seconds := state.settings.budget.seconds):
            state.deadline = workflow.now() + timedelta(seconds=seconds)
        return opened

    async def _keep_time(self) -> None:
        if self.state.deadline is not None:
            await self.scheduler.wait(lambda: False, self.state.deadline, "time budget")
            self.scheduler.stop(budget.limit(self.state, "seconds", self.state.settings.budget.seconds))

    def start_calls(self) -> None:
        """Not inside an update's task, where each of their journal records would need a remote activity."""
        calls = {each.call.id: each for each in self.state.open_calls}
        self._executions = {
            id: self._executions.get(id) or asyncio.create_task(self.execute_call(each)) for id, each in calls.items()
        }

    async def run_calls(self, until: Callable[[], bool] = lambda: False) -> list[OpenCall]:
        """Runs a step's calls in parallel, and returns them once they have ended, or `until` holds."""
        self.phase, calls = "running_tools", self.state.step_calls
        self.start_calls()
        executions = [self._executions[each.call.id] for each in calls if not each.settled]

        def is_over() -> bool:
            return all(execution.done() for execution in executions) or until()

        while executions:  # `until` is first asked once each call has come as far as it can
            await workflow.wait_condition(lambda: is_over() or self.can_continue_as_new)
            if self.can_continue_as_new:
                self.continue_as_new()
            if is_over():
                break
        for execution in executions:
            if execution.done():
                execution.result()
        self.state.open_calls = [each for each in self.state.open_calls if each.is_set_aside or not each.settled]
        for each in calls:
            if each.settled:
                self.state.records.add(record_of(each, self.state.settings))
        return calls

    async def execute_call(self, each: OpenCall, kind: type[CallExecution] = CallExecution) -> None:
        if each.settled:
            return
        execution = kind(self.scheduler, self.approvals, self.decisions, self.conversation, each)
        try:
            await execution.run()
        except ActivityError as error:
            self.scheduler.stop(Ending(status="failed", reason=cause_of(error)))
            await execution.run()

    async def undo(self) -> None:
        """Undoes the writes one at a time, from the last to the first."""
        state = self.state
        while True:
            if state.batch:
                await undo_batch(self)
            for each in await self.run_calls():
                if (record := record_of(each, self.state.settings)).outcome not in HAPPENED:
                    state.records.add_not_undone(record)
            if self.scheduler.stopping:
                return
            await self.continue_as_new_if_due()
            step = await self.scheduler.local(self._undo_so_far, UndoStep)
            if step.position is None:
                state.is_undone = True
                return
            if step.batch:
                state.batch = BatchState(batch=step.batch)
                continue
            state.undo_position = step.position
            state.propose([step.call] if step.call else [])
            if step.impossible:
                state.records.add_not_undone(step.impossible)

    @property
    def _undo_so_far(self) -> PlanUndo:
        return PlanUndo(run=self.state.run, before=self.state.undo_position, undone_batches=self.state.undone_batches)

    @property
    def can_continue_as_new(self) -> bool:
        return self.scheduler.history_is_full and not self.scheduler.busy and workflow.all_handlers_finished()

    async def continue_as_new_if_due(self) -> None:
        while self.scheduler.history_is_full:
            await workflow.wait_condition(lambda: self.can_continue_as_new or not self.scheduler.history_is_full)
            if self.can_continue_as_new:
                self.continue_as_new()

    def continue_as_new(self) -> NoReturn:
        if len(self.state.open_calls) > 1:
            for each in self.state.open_calls:
                if each.settled:
                    each.settled.result = abridged(each.settled.result)
        workflow.continue_as_new(pack(Checkpoint(carried=self.state)))

    async def _finish(self, ending: Ending) -> RawValue:
        state = self.state
        self.phase, has_unfinished_undo = "done", (state.undoing or self.kind == "undo") and not state.is_undone
        for notice in self.approvals.last_notices:
            await notice
        await workflow.wait_condition(workflow.all_handlers_finished)
        if state.seal is None or ending.status != "completed":
            run, usage = state.run, state.usage
            with contextlib.suppress(ActivityError):  # the result matters more than its seal
                closing = CloseRun(run=run, status=ending.status, usage=usage, reason=ending.reason, kind=self.kind)
                closing.unfinished_undo = self._undo_so_far if has_unfinished_undo else None
                state.seal = await self.scheduler.local(closing, Closed)
            await workflow.wait_condition(workflow.all_handlers_finished)
        for record in not_reached(state) if has_unfinished_undo else ():
            state.records.add_not_undone(record)
        if state.settings.end_hooks and state.parent is None:
            await self._tell_end(ending)
        return conclude(state, ending)

    async def _tell_end(self, ending: Ending) -> None:
        ended = for_hooks(self.state, ending, workflow.info().workflow_id, workflow.info().task_queue)

        async def tell(request: TellEnd) -> None:
            with contextlib.suppress(ActivityError):  # the worker has logged it
                await self.scheduler.remote(request, Noted, 60, can_stop=False, retry_policy=_END_HOOK_RETRIES)

        await asyncio.gather(*(tell(TellEnd(ended=ended, hook=hook)) for hook in range(self.state.settings.end_hooks)))
        await workflow.wait_condition(workflow.all_handlers_finished)

    @workflow.query(name=STATUS_QUERY, description="The run's state, and the calls that wait for a decision")
    def status(self) -> RawValue:
        return pack(status_of(self.scheduler, self.approvals.pending, self.phase))

    @workflow.query(name=UPDATES_QUERY, description="What the run's own user may see of it")
    def updates(self) -> RawValue:
        view = view_of(self._first or self.state, self.approvals.pending)
        view.is_reading, view.listens = bool(self.conversation.arriving), view.listens and self.kind == "agent"
        if self.state.opened and self.conversation.is_at_rest and not self.approvals.lock.locked():
            view.state = "waiting" if self.state.step_calls else "idle"
        return pack(view)

    @workflow.query(name=OPEN_CALLS_QUERY, description="The ids of the calls that have yet to end")
    def open_calls(self) -> list[str]:
        return [each.call.id for each in self.state.open_calls if each.settled is None]

    @workflow.query(name=CHECKPOINT_QUERY, description="For ResumeRun")
    def checkpoint(self) -> RawValue:
        return pack(self.state)

    @workflow.query(name=DECISION_QUERY, description="The answer to the decision that was sent with this id, or null")
    def decision(self, id: str) -> dict[str, Any] | None:
        return reply.model_dump() if (reply := self.state.replies.get(id)) else None

    @workflow.update(name=DECISION_UPDATE, unfinished_policy=_ABANDON, description="As `decide`, with an answer")
    async def submit_decision(self, payload: RawValue = NOTHING) -> RawValue:
        return pack(await self._decide([payload]))

    @workflow.signal(dynamic=True, unfinished_policy=_ABANDON)
    async def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        """Takes raw payloads: the SDK would drop, unaudited, one that does not fit a typed handler."""
        with contextlib.suppress(ActivityError):  # the store is gone, and the run's next step will say so
            if name == DECIDE_SIGNAL:
                await self._decide(payloads, next(self._decide_signals))
                return
            # An answer must take its place in the queue before a timer that fired after it can end the question.
            if not self.approvals.open_question():
                await workflow.wait_condition(lambda: self.state.opened)
            with contextlib.suppress(Malformed):
                if await self._take_own_signal(name, payloads):
                    return
            await self.on_signal(name, payloads)

    async def _decide(self, payloads: Sequence[RawValue], signal_number: int = 0) -> DecisionReply:
        if not self.state.opened:
            await workflow.wait_condition(lambda: self.state.opened)
        try:
            return await self.decisions.take(parse(Decision, payloads), self.scheduler.now(), signal_number)
        except Malformed as error:
            reply = DecisionReply.refused(reason("decision_malformed", cause=error))
        await self.approvals.audit(records.Decided.of(None, reply))
        return reply

    async def _take_own_signal(self, name: str, payloads: Sequence[RawValue]) -> bool:
        """Handles the signals that every kind of run accepts."""
        if name == CLOSE_SIGNAL and self.kind in ("agent", "session"):
            async with self.approvals.lock:  # after the messages that came before it
                self.state.keep_open = False
                await self.approvals.audit(records.Signal(name=name, accepted=True, refusal=""))
        elif name == SAY_SIGNAL:
            self.conversation.arriving += (is_heard := self.kind == "agent" and self.state.keep_open)
            async with self.approvals.lock:  # in the order of their arrival
                try:
                    refusal = await self._say(payloads)
                finally:
                    self.conversation.arriving -= is_heard
                if refusal:
                    await self.approvals.audit(records.Signal(name=name, accepted=False, refusal=refusal))
        elif name == ANSWER_SIGNAL:
            async with self.approvals.lock:
                await self.approvals.deliver(parse(Answer, payloads))
        elif name == CHILD_PENDING_SIGNAL:
            news = parse(ChildPending, payloads)
            if news.workflow_id not in self.scheduler.children:
                return False
            self.scheduler.children[news.workflow_id].hear(news)
            await self.approvals.announce()
        elif name == CHILD_DECISIONS_SIGNAL:
            batch = parse(ChildDecisions, payloads).decisions
            replies = await asyncio.gather(*(self.decisions.take(each.decision, each.arrived) for each in batch))
            await self.approvals.announce({each.decision.id: reply for each, reply in zip(batch, replies, strict=True)})
        elif name == SKIP_TIME_SIGNAL and self.state.settings.skips_time:
            self.state.skipped += parse(SkipTime, payloads).duration
        elif name in (PAUSE_SIGNAL, UNPAUSE_SIGNAL) and self.state.batch:
            self.state.batch.is_paused = name == PAUSE_SIGNAL
            await self.approvals.audit(records.Signal(name=name, accepted=True, refusal=""))
        elif name == WRITE_ENDED_SIGNAL:
            await self.approvals.hear_of_end(ended := parse(WriteEnded, payloads))
            if ended.key and self.kind == "agent":
                await self.conversation.hear_of_completion(ended.key)
        elif name == RECHECK_SIGNAL:
            await self.decisions.recheck(parse(Recheck, payloads).call_id)
        elif name == MAY_START_SIGNAL:
            await self.conversation.answer_child(parse(MayStart, payloads))
        elif name == START_SIGNAL:
            self.conversation.hear_parent(parse(MayStart, payloads))
        else:
            return False
        return True

    async def _say(self, payloads: Sequence[RawValue]) -> str | None:
        try:
            say = parse(SaySignal, payloads)
        except Malformed as error:
            return f"the message is malformed: {error}"
        id = id_key(say.id)
        if say.attempt and id in self.state.thread:
            loop.answer_anew(self.state, say.id, say.attempt, int(self.scheduler.now().timestamp()))
            return None
        if id in self.state.said or (
            id in self._refused_ids and not self.scheduler.changes.apply("refusals-use-no-id")
        ):
            return "a message with this id was taken before"
        question = self.approvals.open_question(say.call_id)
        if question and (say.call_id or not self.state.settings.hears_user):
            refusal = await self.answer(question, say)
        else:
            refusal = "no question with this id is waiting" if say.call_id else await self.take_message(say)
        if id and refusal:
            self._refused_ids.add(id)
        elif id:
            loop.note_message(self.state, say.id, say.attempt)
        return refusal
