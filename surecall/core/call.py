"""Every rule about an open call, as a pure function: `call_step(progress, event, context)`.

The workflow carries out the commands that it returns, and reports what came of each as the next event. An event that is
not listed for a state changes nothing: it comes from an attempt or a timer that a decision has overtaken.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, Self

from surecall.core import waits, write
from surecall.core.machine import Transitions, Variant, by_type
from surecall.core.voting import carries, unentitled
from surecall.core.waits import AwaitingAnswer, AwaitingApproval, AwaitingCompletion, AwaitingVerdict, Wait
from surecall.protocol import messages, records
from surecall.protocol.calls import ANSWER_NOTE, MAYBE_ANSWER_NOTE, Call, CallResult, Grant, Settled
from surecall.protocol.messages import Finding
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import Consequence, Decision, DecisionReply, Notice, Pending
from surecall.protocol.reasons import Reason, reason, verbatim
from surecall.protocol.runs import RunRef, RunSettings

_LONGEST_THROTTLE = 3600
_LONGEST_PAUSE = 90 * 86400
_MOST_WAITS = 2000
_MOST_CRASHES = 5
_MOST_YIELDS = 3
_MOST_ASKED_AGAIN = 3
_TIMER_ROUNDING = 0.001
_STOPPED = CallResult.because("failed", reason("run_stopped"))
_NEVER_SERVED = reason("never_served")
_WAITING_FOR = {
    "": "a slot of its rate limit",
    "running": "its own write, which is still running",
    "busy": "another write on the same thing",
    "paused": "the end of a pause",
    "release": "a worker of the current release",
    "source": "its MCP server, which is down",
    "unfit": "a release that can run it, which the current one cannot",
}
_OUTLASTED = ("paused", "release", "source", "unfit")

Poll = AwaitingApproval | AwaitingVerdict

# States. Those in which a call waits for someone are in `waits.py`.


class Ready(Variant):
    finding: Finding | None = None  # what the next attempt must be told
    waiting_for: str = ""  # what held up the last one, in words


class Running(Variant):
    then: Ready = Ready()  # if the attempt gives no answer


class BackingOff(Variant):
    until: datetime
    then: Ready = Ready()


class Asking(Variant):
    """The wait is about to be recorded and shown."""

    wait: Annotated[Wait, by_type(Wait)]


class Sleeping(Variant):
    until: datetime


class Unrecorded(Variant):
    """The store went down between a write's start and its record, so the history keeps what is known."""

    unrecorded: Annotated[write.Outcome, by_type(write.Outcome)]
    message_id: str = ""
    trusted: bool = False
    reference: str = ""
    attempts_used: int = 0


class Following(Variant):
    """An equal write of the same reply runs in its place."""


class Ending(Variant):
    result: CallResult
    happened: bool = False  # people found that its write did
    same_as: str = ""  # the stored message whose text is its result
    repeat_of: str = ""


class Ended(Variant):
    settled: Settled


Active = Ready | Running | BackingOff
Waiting = Wait | Sleeping | Following | Ready  # a call that stays `Ready` is held
State = Active | Asking | Wait | Sleeping | Unrecorded | Following | Ending | Ended
AttemptOutcome = Settled | messages.RetryLater | messages.InDoubt | messages.AskAgain | messages.Waits | Unrecorded


class Release(HistoryModel, frozen=True):
    """The poll that let the call run. An objection reopens it, until the write starts."""

    poll: Annotated[Poll, by_type(Poll)]
    is_scheduled: bool = False


class Tries(HistoryModel, frozen=True):
    attempts_used: int = 0
    waits: int = 0
    throttled: float = 0
    paused: float = 0
    yields: int = 0
    crashes: int = 0
    asked_again: int = 0
    was_scheduled: bool = False


class Progress(HistoryModel, frozen=True):
    call: Call
    state: Annotated[State, by_type(State)] = Ready()
    version: int = 0  # how often it has been put to people, edits included
    grant: Grant | None = None
    release: Release | None = None
    has_turn: bool = False  # whether it is the one write of its serial tool that may run now
    tries: Tries = Tries()

    @classmethod
    def of(cls, call: Call) -> Self:
        state = Ended(settled=call.settled) if call.settled else Following() if call.equal_to else Ready()
        return cls(call=call, state=state)

    @property
    def wait(self) -> Wait | None:
        return self.state if isinstance(self.state, Wait) else None

    @property
    def wait_id(self) -> object:
        """Stays the same while votes come in. It changes when the wait ends, or begins anew."""
        return self.wait and (self.state.type, self.version, getattr(self.state, "round", 0))

    @property
    def waiting_for(self) -> str:
        """What holds it up, in words, where that is nobody's answer."""
        if isinstance(state := self.state, Sleeping):
            return f"its timer, until {state.until:%Y-%m-%d %H:%M:%S} UTC"
        return getattr(state.then if isinstance(state, Running | BackingOff) else state, "waiting_for", "")

    def to(self, state: State, **changes: Any) -> Self:
        return self.model_copy(update={"state": state, **changes})

    def counting(self, **counts: Any) -> Self:
        return self.model_copy(update={"tries": self.tries.model_copy(update=counts)})


@dataclass(frozen=True)
class Context:
    """The run that the call belongs to, at the moment of an event."""

    run: RunRef
    settings: RunSettings
    workflow_id: str
    now: datetime
    is_stopping: bool = False

    def shown(self, progress: Progress, wait: Wait) -> Pending:
        return waits.pending_of(progress.call, wait, progress.version, self.run, self.workflow_id)


# Events


class Proceed(Variant):
    is_held: bool = False  # by a decision that is not judged yet, an earlier write of its tool, or continue-as-new


class Shown(Variant):
    pass


class Outdated(Variant):
    """The write ended while its wait was being recorded."""


class AskedBefore(Variant):
    """People had been asked for this approval before a reset, and were given this deadline."""

    expires_at: datetime


class RejectedBefore(Variant):
    """People had rejected the call before a reset."""


class TimeIsUp(Variant):
    notice_due: datetime | None = None


class AttemptEnded(Variant):
    outcome: AttemptOutcome


class AttemptCrashed(Variant):
    cause: str


class ChildEnded(Variant):
    result: CallResult


class LeaderEnded(Variant):
    call_id: str
    settled: Settled


class WriteSettled(Variant):
    pass


class Answered(Variant):
    message_id: str  # empty if the message follows as one of its own
    is_certain: bool = True


class Recorded(Variant):
    settled: Settled


class Decided(Variant):
    decision: Decision
    arrived_at: datetime
    seen: Pending  # the call as it stood when the decision arrived
    may_reopen: bool = False  # it is an objection, and the call has been held back since its arrival


class Withdrawal(Variant):
    decision: Decision
    in_time: bool


class EditChecked(Variant):
    decision: Decision
    checked: Call | messages.Refused
    is_reopened: bool


class Rechecked(Variant):
    call: Call  # with a reason to ask that has come up while it waited


# Commands


@dataclass(frozen=True)
class Show:
    pass


@dataclass(frozen=True)
class Await:
    until: datetime | None = None
    is_notice: bool = False


@dataclass(frozen=True)
class RunAttempt:
    request: messages.RunCall


@dataclass(frozen=True)
class RunInWorkflow:
    pass


@dataclass(frozen=True)
class Audit:
    record: records.Record | None


@dataclass(frozen=True)
class Notify:
    notice: Notice = "new"


@dataclass(frozen=True)
class Announce:
    pass


@dataclass(frozen=True)
class Withdraw:
    decision: Decision


@dataclass(frozen=True)
class CheckEdit:
    decision: Decision
    is_reopened: bool


# The states `Unrecorded` and `Ending` are also the commands to record them.
Command = Show | Await | RunAttempt | RunInWorkflow | Unrecorded | Ending | Audit | Notify | Announce
DecisionCommand = Withdraw | CheckEdit | DecisionReply
Step = tuple[Progress, list[Any]]

TRANSITIONS = Transitions[Callable[[Progress, Any, Context], Step]]()
on = TRANSITIONS.on


def call_step(progress: Progress, event: Variant, context: Context) -> tuple[Progress, list[Command | DecisionCommand]]:
    if (handler := TRANSITIONS.handlers.get((type(progress.state), type(event)))) is None:
        is_decision = isinstance(event, Decided | Withdrawal | EditChecked)
        return _refusing(progress, reason("not_waiting")) if is_decision else (progress, [])
    after, commands = handler(progress, event, context)
    TRANSITIONS.require_listed(progress.state, event, after.state)
    return after, commands


# Going on


@on(Proceed, Ready, to=Running | Asking | Ending)
def _proceed_when_ready(progress: Progress, event: Proceed, context: Context) -> Step:
    call, tries, release = progress.call, progress.tries, progress.release
    state = progress.state
    assert isinstance(state, Ready)
    if context.is_stopping:
        return _end(progress, _STOPPED)
    if call.rule and progress.grant is None:
        return progress.to(Asking(wait=_new_approval(call, context))), []
    if event.is_held:
        return progress, [Await()]
    scheduled = release and release.model_copy(update={"is_scheduled": True})
    progress = progress.to(Running(then=state), release=scheduled, has_turn=call.serial).counting(was_scheduled=True)
    request = messages.RunCall(
        call=call,
        run=context.run,
        grant=progress.grant,
        attempts_used=tries.attempts_used,
        finding=state.finding,
        may_yield=bool(release) and tries.yields < _MOST_YIELDS,
    )
    return progress, [RunInWorkflow() if call.delegate or call.withdraws else RunAttempt(request)]


@on(Proceed, Asking | BackingOff | Sleeping, to=Ending)
def _proceed_unless_stopping(progress: Progress, _: Proceed, context: Context) -> Step:
    if context.is_stopping:
        return _end(progress, _STOPPED)
    return progress, [Await(state.until) if isinstance(state := progress.state, BackingOff | Sleeping) else Show()]


@on(Proceed, Wait | Following)
def _proceed_to_wait(progress: Progress, _: Proceed, context: Context) -> Step:
    state, until = progress.state, progress.wait.expires_at if progress.wait else None
    if (
        isinstance(state, Poll)
        and state.began_at
        and (seconds := waits.next_notice(progress.call, state, context.run.user))
    ):
        due = state.began_at + timedelta(seconds=seconds)
        if until is None or due < until:
            return progress, [Await(due, is_notice=True)]
    return progress, [Await(until)]


@on(Proceed, Unrecorded, to=Ready)
def _proceed_to_record(progress: Progress, *_: object) -> Step:
    """The next attempt then goes by the ledger."""
    return progress.to(Ready()), [progress.state]


@on(Proceed, Ending)
def _proceed_to_end(progress: Progress, *_: object) -> Step:
    return progress, [progress.state]


def _end(progress: Progress, result: CallResult, **more: Any) -> Step:
    return progress.to(Ending(result=result, **more)), []


@on(Recorded, Ending, to=Ended)
def _recorded(progress: Progress, event: Recorded, _: Context) -> Step:
    return progress.to(Ended(settled=event.settled)), []


# Attempts


@on(AttemptEnded, Running, to=Ready | BackingOff | Asking | Sleeping | Unrecorded | Ending | Ended)
def _attempt_ended(progress: Progress, event: AttemptEnded, context: Context) -> Step:
    outcome, call, settings = event.outcome, progress.call, context.settings
    if isinstance(outcome, Settled):
        return progress.to(Ended(settled=outcome)), []
    wait: Wait
    progress = progress.counting(attempts_used=outcome.attempts_used)
    match outcome:
        case messages.RetryLater():
            return _back_off(progress, outcome, context.now)
        case Unrecorded():
            return progress.to(outcome), []
        case messages.AskAgain():
            progress = progress.to(Ready(), call=outcome.call, grant=None, release=None, has_turn=False)
            if progress.tries.asked_again == _MOST_ASKED_AGAIN:
                return _end(progress, CallResult.because("failed", reason("kept_changing")))
            if outcome.votes:
                poll = _new_approval(outcome.call, context).model_copy(update={"votes": outcome.votes})
                progress = progress.to(Asking(wait=poll))
            return progress.counting(asked_again=progress.tries.asked_again + 1), []
        case messages.Waits(waits_for="sleep"):
            return progress.to(Sleeping(until=context.now + timedelta(seconds=outcome.timeout))), [Announce()]
        case messages.Waits(waits_for="question"):
            wait = AwaitingAnswer(question=outcome.text, expires_at=_after(context, settings.question_timeout))
        case messages.Waits():
            expires_at = _after(context, outcome.timeout)
            wait = AwaitingCompletion(deferral=outcome.deferral, reference=outcome.text, expires_at=expires_at)
        case messages.InDoubt():
            expires_at = _after(context, _expiry(call) or settings.unknown_outcome_timeout)
            wait = AwaitingVerdict(
                attempt=outcome.token, cause=outcome.cause, began_at=context.now, expires_at=expires_at
            )
    return progress.to(Asking(wait=wait)), []


def _back_off(progress: Progress, later: messages.RetryLater, now: datetime) -> Step:
    """The longer a call has been held up, the less often it asks again. An approved call outlasts a pause."""
    tries, seconds = progress.tries, later.seconds
    if later.cause in _OUTLASTED:
        seconds = max(seconds, min(tries.paused / 20, 60))
        progress = progress.counting(paused=tries.paused + seconds)
    else:
        seconds = max(seconds, min(tries.throttled / 20, 30)) if later.throttled else seconds
        throttled, yields = tries.throttled + seconds * later.throttled, tries.yields + (later.cause == "yielded")
        progress = progress.counting(throttled=throttled, yields=yields, waits=tries.waits + 1)
    tries = progress.tries
    if tries.paused > _LONGEST_PAUSE:
        paused = CallResult.because("paused", reason("paused", tool=progress.call.tool))
        return _end(progress, paused if later.cause == "paused" else CallResult.because("unavailable", _NEVER_SERVED))
    longest = _LONGEST_PAUSE if progress.call.item and not later.cause else _LONGEST_THROTTLE  # a batch may take days
    if tries.throttled > longest or tries.waits > _MOST_WAITS:
        blocked = CallResult.because("unavailable", reason("blocked_too_long"))
        return _end(progress, blocked if later.cause else CallResult.because("rate_limited", reason("no_slot")))
    running = progress.state
    assert isinstance(running, Running)
    waiting_for = _WAITING_FOR.get(later.cause, "") if later.throttled else ""
    then = Ready(finding=running.then.finding, waiting_for=waiting_for)
    state = BackingOff(until=now + timedelta(seconds=seconds), then=then)
    return progress.to(
        state, has_turn=progress.has_turn and later.cause not in ("busy", "unfit")
    ), []  # let the blocking write go first


@on(AttemptCrashed, Running, to=Ready | Ending)
def _attempt_crashed(progress: Progress, event: AttemptCrashed, context: Context) -> Step:
    """A write gets another attempt, which is safe because it starts from the ledger."""
    call, tries = progress.call, progress.tries
    progress = progress.counting(crashes=tries.crashes + 1, attempts_used=max(tries.attempts_used, call.retries) + 1)
    if not context.is_stopping and (not call.writes or tries.crashes == _MOST_CRASHES):
        return _end(progress, CallResult.because("unavailable", reason("no_worker", cause=event.cause)))
    return _back_to_ready(progress, event, context)


@on(ChildEnded, Running, to=Ending)
def _child_ended(progress: Progress, event: ChildEnded, _: Context) -> Step:
    return _end(progress, event.result)


@on(LeaderEnded, Following, to=Ending)
def _leader_ended(progress: Progress, event: LeaderEnded, _: Context) -> Step:
    result = CallResult(is_json=progress.call.request_id is not None and not isinstance(event.settled.result, str))
    return _end(progress, result, same_as=event.settled.message_id, repeat_of=event.settled.repeat_of or event.call_id)


# Waits


def _after(context: Context, seconds: float | None) -> datetime | None:
    return context.now + timedelta(seconds=seconds) if seconds else None


def _expiry(call: Call) -> float | None:
    return min((rule.expires for rule in call.rules if rule.expires), default=None)


def _new_approval(call: Call, context: Context) -> AwaitingApproval:
    usual = context.settings.approval_timeout  # those to whom it is escalated get the whole of that too
    usual = usual and usual + max((rule.escalate_after or 0 for rule in call.rules), default=0)
    expires_at = _after(context, _expiry(call) or usual)
    return AwaitingApproval(began_at=context.now, expires_at=expires_at)


@on(Shown, Asking, to=Wait)
def _shown(progress: Progress, _: Shown, context: Context) -> Step:
    state = progress.state
    assert isinstance(state, Asking)
    progress = progress.to(state.wait, release=None, version=progress.version + 1)
    return progress, [Audit(records.Asked.of(context.shown(progress, state.wait)))]


@on(Outdated, Wait, to=Ready)
def _outdated(progress: Progress, *_: object) -> Step:
    return _look_again(progress.to(progress.state, version=progress.version - 1)), []


@on(AskedBefore, AwaitingApproval)
def _asked_before(progress: Progress, event: AskedBefore, _: Context) -> Step:
    """Its clock goes on from then, for escalations too."""
    poll = progress.state
    assert isinstance(poll, AwaitingApproval)
    began_at = poll.began_at and poll.began_at - ((poll.expires_at or event.expires_at) - event.expires_at)
    return progress.to(poll.model_copy(update={"began_at": began_at, "expires_at": event.expires_at})), []


@on(RejectedBefore, AwaitingApproval, to=Ending)
def _rejected_before(progress: Progress, *_: object) -> Step:
    return _end(progress, CallResult.because("rejected", reason("rejected_before")))


@on(WriteSettled, AwaitingVerdict | AwaitingCompletion, to=Ready)
def _write_settled(progress: Progress, *_: object) -> Step:
    is_poll = isinstance(progress.state, AwaitingVerdict)
    return _look_again(progress), [Audit(records.Withdrawn(question="unknown_outcome") if is_poll else None)]


def _look_again(progress: Progress) -> Progress:
    if isinstance(state := progress.state, AwaitingCompletion):
        return progress.to(Ready(finding=Finding(kind="completed", about=state.deferral)))
    return progress.to(Ready())


@on(Answered, AwaitingAnswer, to=Ending)
def _answered(progress: Progress, event: Answered, _: Context) -> Step:
    if not event.message_id:
        return _end(progress, CallResult.because("ok", reason("message_follows")))
    return _end(
        progress, CallResult(note=ANSWER_NOTE if event.is_certain else MAYBE_ANSWER_NOTE), same_as=event.message_id
    )


@on(TimeIsUp, BackingOff, to=Ready)
@on(Proceed, Running, to=Ready)  # what it waited for is gone, as after continue-as-new
def _back_to_ready(progress: Progress, *_: object) -> Step:
    state = progress.state
    assert isinstance(state, Running | BackingOff)
    return progress.to(state.then), []


@on(TimeIsUp, Sleeping, to=Ending)
def _slept(progress: Progress, _: TimeIsUp, context: Context) -> Step:
    woken = CallResult(text=f"The wait is over. It is now {context.now:%Y-%m-%d %H:%M:%S} UTC.")
    return _end(progress, _STOPPED if context.is_stopping else woken)


@on(TimeIsUp, Wait, to=Ready | Ending)
def _wait_is_over(progress: Progress, event: TimeIsUp, context: Context) -> Step:
    """For a write, the ledger's record takes precedence over the result that is given here."""
    wait = progress.state
    if context.is_stopping:
        return _end(progress, _STOPPED)
    if isinstance(wait, AwaitingCompletion):  # one more attempt looks in the store, where it may have just arrived
        return progress.to(Ready(finding=Finding(kind="overdue", about=wait.deferral))), []
    if isinstance(wait, Poll) and event.notice_due and (wait.expires_at is None or context.now < wait.expires_at):
        return _remind(progress, wait, event.notice_due, context)
    expired = reason("question_expired" if isinstance(wait, AwaitingAnswer) else "approval_expired")
    return _end(progress, CallResult.because("expired", expired))


def _remind(progress: Progress, poll: Poll, due: datetime, context: Context) -> Step:
    """Several notices that fell due while no worker was running become one."""
    rules = waits.unmet_rules(progress.call, poll, context.run.user)
    waited = _as_of(poll, max(context.now, due + timedelta(seconds=_TIMER_ROUNDING))).waited
    escalates = any(poll.noticed < (rule.escalate_after or 0) <= waited for rule in rules)
    poll = poll.model_copy(update={"waited": waited, "noticed": waited, "notices": poll.notices + 1})
    record = (records.Escalated if escalates else records.Reminded)(approvers=context.shown(progress, poll).approvers)
    return progress.to(poll), [Audit(record), Notify("escalation" if escalates else "reminder")]


def _as_of(poll: Poll, now: datetime) -> Poll:
    return poll.model_copy(update={"waited": max(poll.waited, (now - (poll.began_at or now)).total_seconds())})


# Decisions


def _refusing(progress: Progress, why: Reason, *before: Command) -> Step:
    return progress, [*before, DecisionReply.refused(why)]


def _objection(progress: Progress, wait: Wait, event: Decided, context: Context) -> Reason | None:
    decision, pending, user = event.decision, context.shown(progress, wait), context.run.user
    if progress.wait is None:  # it was released in time, and whoever rejects it needs no digest
        pending.expires_at, pending.digest_required = None, pending.digest_required and decision.verdict != "reject"
    if context.settings.hears_user and waits.is_withdrawal(decision, user):
        pending.digest, pending.digest_required, pending.confirmer = decision.digest, False, decision.by
    refusal = waits.objection(decision, pending, user, event.arrived_at)
    if refusal and event.may_reopen and pending.digest != event.seen.digest and pending.kind == event.seen.kind:
        refusal = waits.objection(decision, event.seen, user, event.arrived_at)  # an edit came first, unknown to them
    return refusal or (reason("run_stopping") if context.is_stopping else None)


@on(Decided, Wait, to=Ready | Ending)
def _decided(progress: Progress, event: Decided, context: Context) -> Step:
    wait = progress.wait
    assert wait is not None
    progress = progress.to(wait := _as_of(wait, context.now) if isinstance(wait, Poll) else wait)
    if refusal := _objection(progress, wait, event, context):
        return _refusing(progress, refusal)
    return _take(progress, event.decision, context, is_reopened=False)


@on(Decided, Active | Asking | Sleeping | Unrecorded, to=Poll | Ending)
def _objected(progress: Progress, event: Decided, context: Context) -> Step:
    """If an attempt has been scheduled, the ledger decides whether it or the objection came first."""
    if (release := progress.release) is None or not event.may_reopen:
        return _refusing(progress, reason("not_waiting"))
    if refusal := _objection(progress, _as_of(release.poll, context.now), event, context):
        return _refusing(progress, refusal)
    if not release.is_scheduled:
        return _reopen(progress, event.decision, context)
    if isinstance(release.poll, AwaitingApproval) and progress.call.writes:
        return progress, [Withdraw(event.decision)]
    return _refusing(progress, reason("already_started"))


@on(Withdrawal, Active | Asking | Unrecorded, to=AwaitingApproval | Ending)
def _withdrawal(progress: Progress, event: Withdrawal, context: Context) -> Step:
    if not event.in_time:
        return _refusing(progress, reason("already_started"))
    call = progress.call.model_copy(update={"revision": progress.call.revision + 1})
    return _reopen(progress.to(progress.state, call=call), event.decision, context)


def _reopen(progress: Progress, decision: Decision, context: Context) -> Step:
    assert progress.release is not None
    poll = _as_of(progress.release.poll, context.now).model_copy(update={"round": progress.release.poll.round + 1})
    grant = None if isinstance(poll, AwaitingApproval) else progress.grant
    return _take(progress.to(poll, release=None, has_turn=False, grant=grant), decision, context, is_reopened=True)


def _take(progress: Progress, decision: Decision, context: Context, *, is_reopened: bool) -> Step:
    if decision.arguments is not None:
        return progress, [CheckEdit(decision, is_reopened)]
    progress, follows = _count(progress, decision, context)
    return progress, [DecisionReply.counted(follows)]


def _count(progress: Progress, decision: Decision, context: Context) -> tuple[Progress, Consequence]:
    call, user = progress.call, context.run.user
    poll = progress.state
    assert isinstance(poll, Poll)
    if isinstance(poll, AwaitingVerdict):
        poll, follows = waits.tally(call, poll, decision, user)
        if follows == "happened":
            return _end(progress, waits.confirmation(poll, decision), happened=True)[0], follows
        if follows == "not_happened":
            finding = Finding(kind="not_happened", about=poll.attempt)
            return progress.to(Ready(finding=finding), release=Release(poll=poll)), "retry"
        return progress.to(poll), follows
    if decision.verdict == "reject":
        is_own = waits.is_withdrawal(decision, user) and any(rule.approvers for rule in call.rules)
        why = waits.with_given_reason(
            reason("withdrawn_by_user") if is_own else reason("rejected_by", name=decision.by), decision
        )
        return _end(progress, CallResult.because("rejected", why))[0], "rejected"
    rules = waits.rules_of(call, poll, user)
    if all(unentitled(rule, decision.by, decision.roles, user) for rule in rules):
        return progress, "other_approvers"  # an edit has moved the call to them
    poll = poll.model_copy(update={"votes": [*poll.votes, waits.vote_of(decision, rules)]})
    if not carries(rules, poll.votes, user):
        return progress.to(poll), "more_votes"
    grant = Grant(digest=call.digest, votes=poll.votes, waited=poll.waited)
    return progress.to(Ready(), grant=grant, release=Release(poll=poll)), "repeat" if call.repeats else "approved"


@on(EditChecked, AwaitingApproval, to=Ready)
def _edit_checked(progress: Progress, event: EditChecked, context: Context) -> Step:
    poll = progress.state
    assert isinstance(poll, AwaitingApproval)
    decision, checked = event.decision, event.checked
    if isinstance(checked, messages.Refused):
        why = checked.cause or verbatim(checked.reason)
        if event.is_reopened:  # the call that the edit was to replace must not just run
            progress = progress.to(poll.model_copy(update={"votes": waits.without(poll.votes[:-1], decision.by)}))
            why = reason("approval_withdrawn", why=why)
        if checked.call:
            return _refusing(_new_version(progress, checked.call, context), why, Notify(), Announce())
        return _refusing(progress, why, *[Announce()] * event.is_reopened)
    is_changed, others = checked.digest != progress.call.digest, waits.without(poll.votes, decision.by)
    if not (is_changed or event.is_reopened) and others != poll.votes:
        return _refusing(progress, reason("already_voted", name=decision.by))
    if is_changed and checked.has_new_reason:
        return _new_version(progress, checked, context), [Notify(), DecisionReply.counted("other_approvers")]
    unchanged = progress.to(poll.model_copy(update={"votes": others}))
    progress, follows = _count(_new_version(progress, checked, context) if is_changed else unchanged, decision, context)
    return progress, [*[Notify()] * is_changed, DecisionReply.counted(follows)]


@on(Rechecked, AwaitingApproval)
def _rechecked(progress: Progress, event: Rechecked, context: Context) -> Step:
    progress = _new_version(progress, event.call, context)
    assert progress.wait is not None
    return progress, [Audit(records.Asked.of(context.shown(progress, progress.wait))), Notify(), Announce()]


def _new_version(progress: Progress, call: Call, context: Context) -> Progress:
    """It starts with no votes. Its clock goes on, so that edits cannot keep a call waiting for ever."""
    poll = progress.state
    assert isinstance(poll, AwaitingApproval)
    expires_at = min(filter(None, (poll.expires_at, _new_approval(call, context).expires_at)), default=None)
    poll = poll.model_copy(update={"votes": [], "expires_at": expires_at})
    return progress.to(poll, call=call, version=progress.version + 1)
