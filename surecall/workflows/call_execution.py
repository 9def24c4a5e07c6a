"""One call's life: approve, run, wait, and settle. Its whole state is in its `OpenCall`."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from surecall.protocol.calls import OpenCall
from surecall.protocol.messages import (
    CALL_SLACK_SECONDS,
    MISCONFIGURED,
    CallResult,
    InDoubt,
    RetryLater,
    RunCall,
    Settle,
    Settled,
)
from surecall.workflows import ui_details
from surecall.workflows.approvals import Approvals
from surecall.workflows.delegate import delegate
from surecall.workflows.scheduler import Scheduler, cause_of
from surecall.workflows.state import Ending

_LONGEST_THROTTLE = 3600
_MOST_WAITS = 2000
_MOST_CRASHES = 5
_STOPPED = CallResult(outcome="failed", text="The run was stopped before this call had a result.")
_THROTTLED = CallResult(
    outcome="rate_limited", text="The service's rate limit leaves no slot within an hour, so the call did not run."
)


class CallExecution:
    def __init__(self, scheduler: Scheduler, approvals: Approvals, each: OpenCall) -> None:
        self._scheduler, self._approvals, self._each = scheduler, approvals, each

    async def run(self) -> None:
        scheduler, each = self._scheduler, self._each
        while each.settled is None:
            call = each.call
            if call.twin_of:
                await self._follow_twin()
            elif each.question:
                await self._approvals.wait_for_answer(each)
            elif each.ending or scheduler.stopping:
                await self._settle(each.ending or _STOPPED)
            elif call.rule and each.grant is None:
                await self._approvals.ask(each, "approval")
            elif each.resume_at:
                await scheduler.wait(lambda: False, each.resume_at, f"{call.tool} waits")
                each.resume_at = None
            elif scheduler.history_is_full:
                await scheduler.wait(
                    lambda: not scheduler.history_is_full, None, ""
                )  # it goes on in the next execution
            elif call.delegate:
                each.ending = await delegate(scheduler, self._approvals, call)
            else:
                await self._attempt()

    async def _attempt(self) -> None:
        scheduler, each, call = self._scheduler, self._each, self._each.call
        request = RunCall(
            call=call, run=scheduler.state.run, grant=each.grant, spent=each.spent, not_happened=each.not_happened
        )
        cancellation = workflow.ActivityCancellationType
        try:
            outcome: Settled | RetryLater | InDoubt = await scheduler.remote(
                request,
                Settled | RetryLater | InDoubt,
                call.timeout + CALL_SLACK_SECONDS,
                name=call.tool,
                summary=ui_details.call_summary(call.arguments),
                task_queue=call.agent or None,
                retry_policy=RetryPolicy(
                    initial_interval=timedelta(seconds=0.5),
                    maximum_interval=timedelta(seconds=30),
                    maximum_attempts=max(1, call.retries + 1 - each.spent),
                ),
                # A write that has begun is waited for, so that the result tells the truth about it.
                cancellation_type=cancellation.WAIT_CANCELLATION_COMPLETED if call.writes else cancellation.TRY_CANCEL,
            )
        except ActivityError as error:
            return self._crashed(error)
        match outcome:
            case Settled():
                each.settled = outcome
            case RetryLater():
                self._wait(outcome)
            case InDoubt():
                each.spent = outcome.spent
                if not scheduler.stopping:
                    await self._approvals.ask(each, "unknown_outcome", outcome.token, outcome.detail)
        return None

    def _wait(self, wait: RetryLater) -> None:
        each = self._each
        each.spent, each.waits = wait.spent, each.waits + 1
        # The longer a call has queued, the less often it looks.
        seconds = max(wait.seconds, min(each.throttled / 20, 30)) if wait.throttled else wait.seconds
        each.throttled += seconds if wait.throttled else 0
        if each.throttled > _LONGEST_THROTTLE or each.waits > _MOST_WAITS:
            each.ending = _THROTTLED
        else:
            each.resume_at = workflow.now() + timedelta(seconds=seconds)

    def _crashed(self, error: ActivityError) -> None:
        """The last attempt gave no answer. For a write one more asks the ledger, which makes that safe."""
        each = self._each
        each.crashes, each.spent = each.crashes + 1, max(each.spent + 1, each.call.retries + 1)
        if isinstance(error.cause, ApplicationError) and error.cause.type == MISCONFIGURED:
            self._scheduler.stop(Ending(status="failed", reason=error.cause.message))
        elif not self._scheduler.stopping and (not each.call.writes or each.crashes > _MOST_CRASHES):
            each.ending = CallResult(outcome="unavailable", text=f"No worker could finish this call: {cause_of(error)}")

    async def _follow_twin(self) -> None:
        first = next(other for other in self._scheduler.state.open_calls if other.call.id == self._each.call.twin_of)
        await workflow.wait_condition(lambda: first.settled is not None)
        assert first.settled is not None
        await self._settle(CallResult(), same_as=first.settled.message_id)

    async def _settle(self, told: CallResult, same_as: str = "") -> None:
        scheduler, each = self._scheduler, self._each
        request = Settle(
            run=scheduler.state.run,
            call=each.call,
            told=told,
            once=scheduler.once(),
            happened=each.happened,
            same_as=same_as,
        )
        try:
            each.settled = await scheduler.local(request, Settled)
        except ActivityError as error:  # without the store, nothing can be said of a write
            scheduler.stop(Ending(status="failed", reason=cause_of(error)))
            outcome = "outcome_unknown" if each.call.writes and each.spent else "failed"
            each.settled = Settled(message_id="", outcome=outcome, result=cause_of(error))
