"""Carrying out the commands of `call_step`, until a call has ended."""

from collections.abc import Callable
from datetime import datetime, timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from surecall.core import call as machine
from surecall.protocol.calls import Settled
from surecall.protocol.errors import MISCONFIGURED
from surecall.protocol.messages import CALL_SLACK_SECONDS, Noted, RecordLate, RunCall, Settle
from surecall.workflows import ui_details
from surecall.workflows.approvals import Approvals
from surecall.workflows.conversation import Conversation
from surecall.workflows.decisions import Decisions
from surecall.workflows.delegate import delegate
from surecall.workflows.scheduler import Scheduler, cause_of
from surecall.workflows.state import Ending, OpenCall
from surecall.workflows.withdrawing import withdraw

_FORWARDING_TIME = timedelta(seconds=5)


class CallExecution:
    def __init__(
        self,
        scheduler: Scheduler,
        approvals: Approvals,
        decisions: Decisions,
        conversation: Conversation,
        each: OpenCall,
    ) -> None:
        self._conversation, self._may_start = conversation, False
        self._scheduler, self._approvals, self._decisions, self._each = scheduler, approvals, decisions, each

    async def run(self) -> None:
        scheduler, approvals, each = self._scheduler, self._approvals, self._each
        while each.settled is None:
            for command in approvals.step(each, machine.Proceed(is_held=self._is_held() or self._must_ask_parent)):
                match command:
                    case machine.Show():
                        await self._show()
                    case machine.Await():
                        await self._wait(command)
                    case machine.RunAttempt(request=request):
                        await self._attempt(request)
                    case machine.RunInWorkflow():
                        if each.call.withdraws:
                            with scheduler.in_this_execution():
                                result = await withdraw(scheduler, approvals, self._decisions, each.call)
                        else:
                            result = await delegate(scheduler, approvals, each.call)
                        approvals.step(each, machine.ChildEnded(result=result))
                    case machine.Unrecorded():
                        late = RecordLate(run=scheduler.state.run, call=each.call, outcome=command.plain())
                        await scheduler.local(late, Noted)
                    case machine.Ending():
                        approvals.step(each, machine.Recorded(settled=await self._settle(command)))
        if self._is_left_in_doubt(each.settled):
            approvals.notify(each)

    def _is_left_in_doubt(self, settled: Settled) -> bool:
        """Whether people have yet to be told so."""
        return settled.is_listed

    def _is_held(self) -> bool:
        each, calls = self._each, self._scheduler.state.open_calls
        is_behind = each.call.serial and any(
            other.progress.has_turn and other.call.tool == each.call.tool and other is not each and not other.settled
            for other in calls
        )
        is_unread = self._is_approved_write and self._conversation.holds(each)
        return is_behind or is_unread or self._decisions.objections[each.call.id] > 0 or self._scheduler.history_is_full

    @property
    def _is_approved_write(self) -> bool:
        return self._each.progress.grant is not None and self._each.call.writes

    @property
    def _must_ask_parent(self) -> bool:
        return self._is_approved_write and self._conversation.must_ask_parent and not self._may_start

    async def _until(self, condition: Callable[[], object], until: datetime | None, why: str) -> None:
        await self._scheduler.wait(lambda: condition() or self._each.is_stopped, until, why)

    async def _show(self) -> None:
        approvals, each = self._approvals, self._each
        async with approvals.lock:
            for command in approvals.step(each, machine.Shown()):
                assert isinstance(command, machine.Audit)
                if (await approvals.audit(command.record, each)).outdated:
                    approvals.step(each, machine.Outdated())
        if each.progress.wait:
            approvals.notify(each)
            await approvals.announce()

    async def _wait(self, command: machine.Await) -> None:
        scheduler, each = self._scheduler, self._each
        state = each.progress.state
        if each.progress.wait:
            await self._wait_for_someone(command)
        elif isinstance(state, machine.Following):
            leader = next(other for other in scheduler.state.open_calls if other.call.id == each.call.equal_to)
            await workflow.wait_condition(lambda: leader.settled is not None)
            self._approvals.step(each, machine.LeaderEnded(call_id=leader.call.id, settled=leader.settled))
        elif isinstance(state, machine.Ready):
            await self._until(lambda: each.progress.state is not state or not self._is_held(), None, "")
            if self._must_ask_parent:
                await self._conversation.ask_parent(lambda: each.progress.state is not state)
                self._may_start = each.progress.state is state
        else:
            await self._until(lambda: each.progress.state is not state, command.until, f"{each.call.tool} waits")
            if each.progress.state is state:
                self._approvals.step(each, machine.TimeIsUp())

    async def _wait_for_someone(self, command: machine.Await) -> None:
        scheduler, each, wait_id = self._scheduler, self._each, self._each.progress.wait_id

        def has_changed() -> bool:
            return each.progress.wait_id != wait_id

        why = f"{each.call.tool} {'reminds' if command.is_notice else 'expires'}"
        await self._until(has_changed, command.until, why)
        expires = isinstance(each.progress.state, machine.Poll) and not (
            has_changed() or command.is_notice or scheduler.stopping
        )
        if expires and scheduler.state.parent and workflow.patched("child-waits-for-parent"):
            # A decision that arrived in time, while no worker ran, may still be on its way from the parent.
            await scheduler.wait(has_changed, scheduler.now() + _FORWARDING_TIME, why)
        async with self._approvals.lock:
            if not has_changed():
                await self._approvals.handle(
                    each, machine.TimeIsUp(notice_due=command.until if command.is_notice else None)
                )
        await self._approvals.announce()

    async def _attempt(self, request: RunCall) -> None:
        scheduler, call, objections = self._scheduler, request.call, self._decisions.objections
        cancellation, self._may_start = workflow.ActivityCancellationType, False
        try:
            outcome: machine.AttemptOutcome = await scheduler.remote(
                request,
                machine.AttemptOutcome,
                call.timeout + call.hook_seconds + CALL_SLACK_SECONDS,
                name=call.tool,
                owner=call.id,
                summary=ui_details.call_summary(call.arguments),
                task_queue=call.agent or None,
                retry_policy=RetryPolicy(
                    initial_interval=timedelta(seconds=0.5),
                    maximum_interval=timedelta(seconds=30),
                    maximum_attempts=max(1, call.retries + 1 - request.attempts_used),
                ),
                # Cancelling waits for a write that has begun, so that the result can say whether it happened.
                cancellation_type=cancellation.WAIT_CANCELLATION_COMPLETED if call.writes else cancellation.TRY_CANCEL,
            )
        except ActivityError as error:
            is_current = isinstance(self._each.progress.state, machine.Running)
            if is_current and isinstance(error.cause, ApplicationError) and error.cause.type == MISCONFIGURED:
                scheduler.stop(Ending(status="failed", reason=error.cause.message))
            self._approvals.step(self._each, machine.AttemptCrashed(cause=cause_of(error)))
            return
        if objections[call.id]:
            await workflow.wait_condition(lambda: not objections[call.id])
        await self._approvals.handle(self._each, machine.AttemptEnded(outcome=outcome))

    async def _settle(self, ending: machine.Ending) -> Settled:
        scheduler, each = self._scheduler, self._each
        more = ending.model_dump(include={"happened", "same_as", "repeat_of"})
        try:
            return await scheduler.local(
                Settle(run=scheduler.state.run, call=each.call, told=ending.result, **more), Settled
            )
        except ActivityError as error:  # without the store, a write's outcome cannot be known
            scheduler.stop(Ending(status="failed", reason=cause_of(error)))
            may_be_reset = workflow.info().run_id != scheduler.state.run.id  # and so have made the write before
            is_unknown = each.call.writes and (each.progress.tries.was_scheduled or may_be_reset)
            return Settled(message_id="", outcome="outcome_unknown" if is_unknown else "failed", result=cause_of(error))
