"""The built-in tool `withdraw_call`. It is the user's own rejection, so it races with an approval as any does."""

from temporalio import workflow

from surecall.core import call as machine
from surecall.core.waits import user_name
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.payloads import Decision
from surecall.protocol.reasons import Reason, reason
from surecall.workflows.approvals import Approvals
from surecall.workflows.decisions import Decisions
from surecall.workflows.scheduler import Scheduler


async def withdraw(scheduler: Scheduler, approvals: Approvals, decisions: Decisions, call: Call) -> CallResult:
    state, wanted = scheduler.state, str(call.arguments["call_id"]).strip()
    each = next((each for each in state.open_calls if each.call.id == wanted and each.is_set_aside), None)
    child = scheduler.child_of(wanted)
    if not (each or any(wanted in other.calls for other in scheduler.children.values())):
        return _refusal(reason("not_waiting"))
    if each and (child or _only_needs_stopping(each.progress)):
        approvals.stop_calls([each])
    else:
        decision = Decision(call_id=wanted, verdict="reject", by=user_name(state.run.user))
        if not (reply := await decisions.take(decision, scheduler.now())).accepted:
            return _refusal(reason("already_started") if each else reply.cause or reason("not_waiting"))
    if each is None:
        return CallResult.because("ok", reason("withdrawn"))
    await workflow.wait_condition(lambda: each.settled is not None)
    if child:  # the model is still told what it had done
        return CallResult.because("ok", reason("agent_stopped"))
    each.is_withdrawn = each.settled is not None and each.settled.outcome in ("rejected", "failed")
    return CallResult.because("ok", reason("withdrawn")) if each.is_withdrawn else _refusal(reason("already_started"))


def _refusal(why: Reason) -> CallResult:
    return CallResult.because("failed", reason("not_withdrawn", why=why))


def _only_needs_stopping(progress: machine.Progress) -> bool:
    """A call that needs no approval may still wait, as for a lock or a timer."""
    is_untried = not progress.call.writes or (
        isinstance(progress.state, machine.BackingOff | machine.Ready) and not progress.tries.attempts_used
    )
    return is_untried and not progress.call.rule and not isinstance(progress.state, machine.Ended)
