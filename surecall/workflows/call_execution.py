"""Taking one call through approval, execution and waits to its end. All its state is in its `OpenCall`."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from surecall.protocol.calls import ANSWER_NOTE, CallResult, OpenCall, Settled, Unrecorded
from surecall.protocol.errors import MISCONFIGURED
from surecall.protocol.messages import (
    CALL_SLACK_SECONDS,
    AskAgain,
    InDoubt,
    Noted,
    RecordLate,
    RetryLater,
    RunCall,
    Settle,
    Waits,
)
from surecall.workflows import ui_details
from surecall.workflows.approvals import Approvals
from surecall.workflows.decisions import Decisions
from surecall.workflows.delegate import delegate
from surecall.workflows.scheduler import Scheduler, cause_of
from surecall.workflows.state import Ending

_LONGEST_THROTTLE = 3600
_MOST_WAITS = 2000
_MOST_CRASHES = 5
_MOST_YIELDS = 3
_MOST_ASKED_AGAIN = 3
_CAUSES = {
    "": "a slot of its rate limit",
    "running": "its own write, which is still running",
    "busy": "another write on the same thing",
}
_Outcome = Settled | RetryLater | InDoubt | AskAgain | Waits | Unrecorded
_STOPPED = CallResult(outcome="failed", text="The run was stopped before this call had a result.")
_THROTTLED = CallResult(
    outcome="rate_limited", text="The service's rate limit leaves no slot within an hour, so the call did not run."
)
_BLOCKED = CallResult(
    outcome="unavailable", text="Another write on the same thing did not end within an hour, so the call did not run."
)
_KEPT_CHANGING = CallResult(
    outcome="failed", text="The facts changed again after each approval, so the call did not run. Look at them anew."
)


class CallExecution:
    def __init__(self, scheduler: Scheduler, approvals: Approvals, decisions: Decisions, each: OpenCall) -> None:
        self._scheduler, self._approvals, self._decisions, self._each = scheduler, approvals, decisions, each

    async def run(self) -> None:
        scheduler, each = self._scheduler, self._each
        while each.settled is None:
            call = each.call
            if call.twin_of:
                await self._follow_twin()
            elif each.question:
                await self._approvals.wait_for_answer(each)
            elif each.unrecorded:
                await self._record_late(each.unrecorded)
            elif each.answer:
                await self._settle(CallResult(note=ANSWER_NOTE), same_as=each.answer)
            elif each.ending or scheduler.stopping:
                await self._settle(each.ending or _STOPPED)
            elif call.rule and each.grant is None:
                await self._approvals.ask(each, "approval")
            elif each.resume_at:
                await self._wait_for_timer()
            elif scheduler.history_is_full:
                await scheduler.wait(lambda: not scheduler.history_is_full, None, "")  # continue-as-new comes first
            elif self._is_held():
                await scheduler.wait(lambda: not self._is_held() or each.question or each.ending, None, "")
            elif call.delegate:
                each.is_scheduled = True
                each.ending = await delegate(scheduler, self._approvals, call)
            else:
                await self._attempt()

    async def _wait_for_timer(self) -> None:
        scheduler, each = self._scheduler, self._each
        await scheduler.wait(lambda: each.question or each.ending, each.resume_at, f"{each.call.tool} waits")
        each.resume_at = None
        if each.is_asleep and not scheduler.stopping:
            each.ending = CallResult(text=f"The wait is over. It is now {scheduler.now():%Y-%m-%d %H:%M:%S} UTC.")

    async def _record_late(self, outcome: Unrecorded) -> None:
        """Records an outcome that an outage kept from the store. The next attempt then goes by the ledger."""
        scheduler, each = self._scheduler, self._each
        each.unrecorded, each.spent = None, outcome.spent
        each.doubt = outcome.result.text if outcome.fate == "in_doubt" else ""
        await scheduler.local(RecordLate(run=scheduler.state.run, call=each.call, outcome=outcome), Noted)

    def _is_held(self) -> bool:
        """Whether the call must wait for a decision to be judged, or for an earlier write of a serial tool."""
        each = self._each
        others = (other for other in self._scheduler.state.open_calls if other is not each and other.settled is None)
        is_behind = each.call.serial and any(other.has_turn and other.call.tool == each.call.tool for other in others)
        return is_behind or self._decisions.objections[each.call.id] > 0

    async def _attempt(self) -> None:
        scheduler, each, call = self._scheduler, self._each, self._each.call
        request = RunCall(
            call=call, run=scheduler.state.run, grant=each.grant, spent=each.spent, not_happened=each.not_happened
        )
        request.may_yield = bool(each.released) and each.yields < _MOST_YIELDS
        request.is_deferred, request.timed_out, request.doubt = each.is_deferred, each.timed_out, each.doubt
        each.is_scheduled, each.has_turn = True, call.serial
        cancellation = workflow.ActivityCancellationType
        try:
            outcome: _Outcome = await scheduler.remote(
                request,
                _Outcome,
                call.timeout + call.hook_seconds + CALL_SLACK_SECONDS,
                name=call.tool,
                summary=ui_details.call_summary(call.arguments),
                task_queue=call.agent or None,
                retry_policy=RetryPolicy(
                    initial_interval=timedelta(seconds=0.5),
                    maximum_interval=timedelta(seconds=30),
                    maximum_attempts=max(1, call.retries + 1 - each.spent),
                ),
                # Cancelling waits for a write that has begun, so that the result can say whether it happened.
                cancellation_type=cancellation.WAIT_CANCELLATION_COMPLETED if call.writes else cancellation.TRY_CANCEL,
            )
        except ActivityError as error:
            return self._crashed(error) if each.call is call else None
        if self._decisions.objections[call.id]:
            await workflow.wait_condition(lambda: not self._decisions.objections[call.id])
        if each.call is not call:  # withdrawn, so this attempt did nothing
            return None
        each.waits_for = ""
        match outcome:
            case AskAgain():
                each.call, each.spent, each.asked_again = outcome.call, outcome.spent, each.asked_again + 1
                each.grant, each.released, each.is_scheduled, each.has_turn = None, None, False, False
                each.ending = _KEPT_CHANGING if each.asked_again > _MOST_ASKED_AGAIN else None
            case Settled():
                each.settled = outcome
            case RetryLater():
                self._wait(outcome)
            case Unrecorded():
                each.unrecorded = outcome
            case Waits(waits_for="sleep"):
                each.resume_at, each.is_asleep = scheduler.now() + timedelta(seconds=outcome.timeout), True
                each.waits_for = f"its timer, until {each.resume_at:%Y-%m-%d %H:%M:%S} UTC"
                await self._approvals.announce()
            case Waits(waits_for="external" | "question" as kind):
                each.spent, each.is_deferred = outcome.spent, kind == "external"
                if not scheduler.stopping:
                    await self._approvals.ask(each, kind, outcome.deferral, outcome.text, outcome.timeout)
            case InDoubt():
                each.spent, each.is_deferred, each.doubt = outcome.spent, False, ""
                if not scheduler.stopping:
                    await self._approvals.ask(each, "unknown_outcome", outcome.token, outcome.detail)
        return None

    def _wait(self, wait: RetryLater) -> None:
        each = self._each
        each.spent, each.waits, each.yields = wait.spent, each.waits + 1, each.yields + (wait.cause == "yielded")
        each.waits_for = _CAUSES.get(wait.cause, "") if wait.throttled else ""
        each.has_turn &= wait.cause != "busy"  # let the blocking write go first
        # The longer a call has been throttled, the less often it asks again.
        seconds = max(wait.seconds, min(each.throttled / 20, 30)) if wait.throttled else wait.seconds
        each.throttled += seconds if wait.throttled else 0
        if each.throttled > _LONGEST_THROTTLE or each.waits > _MOST_WAITS:
            each.ending = _BLOCKED if wait.cause else _THROTTLED
        else:
            each.resume_at = self._scheduler.now() + timedelta(seconds=seconds)

    def _crashed(self, error: ActivityError) -> None:
        """Handles an attempt that gave no answer.

        A write gets one more, which is safe because it starts from the ledger.
        """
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
        is_json = self._each.call.ticket is not None and not isinstance(first.settled.result, str)
        await self._settle(
            CallResult(is_json=is_json),
            same_as=first.settled.message_id,
            repeat_of=first.settled.repeat_of or first.call.id,
        )

    async def _settle(self, told: CallResult, same_as: str = "", repeat_of: str = "") -> None:
        scheduler, each = self._scheduler, self._each
        request = Settle(
            run=scheduler.state.run,
            call=each.call,
            told=told,
            once=scheduler.once(),
            happened=each.happened,
            same_as=same_as,
            repeat_of=repeat_of,
        )
        try:
            each.settled = await scheduler.local(request, Settled)
        except ActivityError as error:  # without the store, a write's outcome cannot be known
            scheduler.stop(Ending(status="failed", reason=cause_of(error)))
            outcome = "outcome_unknown" if each.call.writes and (each.spent or each.is_scheduled) else "failed"
            each.settled = Settled(message_id="", outcome=outcome, result=cause_of(error))
