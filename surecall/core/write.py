"""Every rule about a write, as a pure function: `write_step(write, usage, event, now)`.

A write is a record of its own, which outlives its run. Attempts, webhooks, people, operators and pruning change it only
through the events below, which `store.ledger.apply` brings here. What it has reserved follows from its state, so the
two cannot disagree. An event that is not listed for a state changes nothing, since it is late or repeated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from surecall._utils.mentions import Mention
from surecall._utils.text import digest, dumps, structured
from surecall.core import waits
from surecall.core.amounts import only_amounts
from surecall.core.machine import Transitions, Variant, by_type
from surecall.core.reservations import REPEAT_SECONDS, Conflict, Reservation, Usage, conflicts
from surecall.core.waits import AwaitingCompletion, AwaitingVerdict
from surecall.protocol import records
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.ledger import ERASED
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import Decision, DecisionReply, Pending
from surecall.protocol.reasons import Reason, reason
from surecall.protocol.records import Record
from surecall.protocol.runs import RunRef

LEASE_SECONDS = 5  # shorter than it takes Temporal to notice a dead worker
EVERY_REVISION = 10**9
_MOST_BARRED = 16
_WORKER_LOST, _CONTRADICTED = reason("worker_lost"), reason("completions_disagree")

# States


class Prepared(Variant):
    """Nothing has happened. During an attempt's last checks, it has its locks."""

    lock_token: str = ""
    locked_until: float = 0
    is_rejected: bool = False


class Running(Variant):
    lease_until: float  # its worker renews this while it is inside the tool


class Deferred(Variant):
    until: float
    accepted: CallResult | None = None  # what the call is told meanwhile, if it does not wait


class InDoubt(Variant):
    cause: Reason
    then: Literal["resend", "ask", "end"] = "ask"  # what its call may do, if the tool's `check` cannot tell
    was_answered: bool = False  # so the request is no longer under way
    poll: AwaitingVerdict | None = None  # the votes so far, once its call has ended


class Happened(Variant):
    result: CallResult
    at: float


class Failed(Variant):
    result: CallResult
    at: float


class Undone(Variant):
    result: CallResult
    at: float  # when it happened


Unsettled = Running | Deferred | InDoubt
State = Prepared | Running | Deferred | InDoubt | Happened | Failed | Undone


class Caller(HistoryModel, frozen=True):
    """A call, in one execution of its workflow."""

    call_id: str
    workflow_id: str
    execution: str
    revision: int = 0
    is_waiting: bool = False  # for people or a completion, so it must be woken when the write is settled
    supersedes: list[str] = []  # the same call in executions that a reset has replaced

    @property
    def name(self) -> str:
        return f"{self.call_id}:{self.execution}"

    def is_same_call(self, name: str) -> bool:
        return name.startswith(f"{self.call_id}:")


class Attempt(HistoryModel, frozen=True):
    token: str = ""  # never used twice: that one attempt had no effect says nothing of the next
    started_at: float = 0
    first_sent_at: float = 0  # under the current idempotency key
    sends: int = 0  # the attempts that may have reached the service, this one included
    earlier_may_land: bool = False
    reference: str = ""


class Write(HistoryModel, frozen=True):
    call: Call  # the one that started it last
    run: RunRef
    agent: str
    workflow_id: str = ""
    state: Annotated[State, by_type(State)] = Prepared()
    attempt: Attempt = Attempt()  # the latest
    reservations: list[Reservation] = []  # what it needs. `held` says what it has
    fingerprint: str = ""  # a hash of its tenant, tool and arguments
    approved_by: list[str] = []
    release: str = ""  # the fingerprint of the rules under which it started
    key_number: int = 0
    caller: Caller | None = None  # the call that waits for its end
    barred: dict[str, int] = {}  # by a caller's name: up to which revision its attempts may not start
    is_pruned: bool = False  # its words are gone, by pruning or by an erasure

    @property
    def id(self) -> str:
        return self.call.write_id

    @property
    def idempotency_key(self) -> str:
        return digest(self.id, self.key_number) if self.key_number else self.id

    @property
    def at(self) -> float:
        """When it was last sent, or failing that when it was settled."""
        return self.attempt.started_at or getattr(self.state, "at", 0)

    @property
    def done_at(self) -> float:
        """When it happened, or for one that is on its way, when it was sent."""
        return getattr(self.state, "at", 0) or self.at

    @property
    def held(self) -> list[Reservation]:
        match self.state:
            case Running() | Deferred() | InDoubt():
                return self.reservations
            case Happened():
                return [each for each in self.reservations if each.kind != "lock"]
        kinds = ("reference", "lock") if getattr(self.state, "lock_token", "") else ("reference",)
        return [each for each in self.reservations if each.kind in kinds]

    @property
    def known(self) -> CallResult | None:
        """What its call must be told, however else that ends. It is None if nothing has happened."""
        match self.state:
            case Prepared():
                return None
            case Happened(result=result) | Failed(result=result) | Deferred(accepted=CallResult() as result):
                return result
            case Undone():
                return CallResult.because("failed", reason("undone"))
            case InDoubt(then="end", cause=cause):
                return CallResult.because("outcome_unknown", cause.and_also(reason("outcome_unknown")))
        return CallResult.because("outcome_unknown", reason("outcome_unknown"))

    @property
    def pending(self) -> Pending | None:
        """What it waits for, once no call waits for it. This is how it stays in somebody's inbox."""
        if self.caller or not isinstance(state := self.state, Deferred | InDoubt):
            return None
        wait: waits.Wait
        if isinstance(state, InDoubt):
            wait = _poll(self, state)
        else:
            until = datetime.fromtimestamp(state.until, UTC)
            wait = AwaitingCompletion(deferral="", reference=self.attempt.reference, expires_at=until)
        return waits.pending_of(self.call, wait, self.attempt.token, self.run, self.workflow_id)

    @property
    def expires_at(self) -> float:
        """When time alone changes its state, or 0."""
        match self.state:
            case Prepared(locked_until=until) | Running(lease_until=until) | Deferred(until=until):
                return until
        return 0

    def bar_of(self, caller: Caller) -> int:
        bars = ((name, bar) for name, bar in self.barred.items() if name not in caller.supersedes)
        return max((bar for name, bar in bars if caller.is_same_call(name)), default=-1)

    def is_other_version_of(self, call: Call) -> bool:
        """Whether it is, or may be, the one write of this call, with other arguments.

        A reset can take a call back to before an edit, or to before the approval that an edit then replaces.
        """
        is_edit = (call.edited or self.call.edited) and call.received != self.call.received
        is_made = isinstance(self.state, Unsettled | Happened | Undone) and self.call.id == call.id
        return is_made and (is_edit or self.id != call.write_id)

    def with_(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


# Events of an attempt


class Lock(Variant):
    token: str
    seconds: float
    reservations: list[Reservation]


class Unlock(Variant):
    token: str


class Start(Variant):
    token: str
    caller: Caller
    call: Call
    run: RunRef
    reservations: list[Reservation] = []
    fingerprint: str = ""
    approved_by: list[str] = []
    lock_token: str = ""
    replaces: str = ""  # the attempt in doubt that this one sends again, or its own earlier start
    is_renewal: bool = False  # that earlier start never entered the tool
    key_life: float = 0  # how long its service remembers an idempotency key
    tool_names: list[str] = []  # all that its tool has had, since a pause of any of them holds
    release: str = ""
    release_number: int = 0  # of the current release, as its worker last read it


class Alive(Variant):
    token: str


class Succeeded(Variant):
    result: CallResult


class Refused(Variant):
    token: str
    result: CallResult


class NotSent(Variant):
    token: str
    cause: Reason = _WORKER_LOST


class Lost(Variant):
    token: str
    cause: Reason
    then: Literal["resend", "ask", "end"] = "resend"
    was_answered: bool = False


class Defer(Variant):
    token: str
    seconds: float
    reference: str  # as it may be shown
    reservations: list[Reservation] = []
    accepted: CallResult | None = None


class LookedUp(Variant):
    token: str
    happened: bool | None
    at: float  # before the tool's `check` was called
    settles_after: float | None = None  # None if finding nothing never proves anything


Outcome = Succeeded | Refused | NotSent | Lost | Defer

# Events of its call, of people, of the other service and of operators


class Asked(Variant):
    caller: Caller


class Woken(Variant):
    pass


class Withdraw(Variant):
    caller: Caller


class CallEnded(Variant):
    caller: Caller
    is_rejected: bool = False


class Confirmed(Variant):
    result: CallResult


class RuledOut(Variant):
    token: str


class Vote(Variant):
    decision: Decision


class Completed(Variant):
    token: str
    result: CallResult


class Overdue(Variant):
    token: str


class Contradicted(Variant):
    pass


class Reversed(Variant):
    pass


class FreeKey(Variant):
    by: str
    reason: str
    happened: bool


class Cover(Variant):
    reservations: list[Reservation]


class Prune(Variant):
    arguments: dict[str, Any] | None = None  # whole, where its call has them cut
    mentions: list[str] = []  # these go too, even from a reference


class Recover(Variant):
    write: Write  # as Temporal's history has it


class TimePassed(Variant):
    pass


@dataclass(frozen=True)
class Step:
    write: Write
    is_accepted: bool = True
    records: list[Record] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)  # why it was not accepted
    is_paused: bool = False
    is_superseded: bool = False  # another release has become the current one
    reply: DecisionReply | None = None

    @property
    def reservations(self) -> list[Reservation]:
        return self.write.held


TRANSITIONS = Transitions[Callable[[Write, Any, Usage, float], Step | Write | None]]()
on = TRANSITIONS.on


def write_step(write: Write, usage: Usage, event: Variant, now: float) -> Step:
    """`usage` is what other writes have of the reservations that the event asks for."""
    was_accepted, write = getattr(write.state, "accepted", None), as_of(write, now)
    handler = TRANSITIONS.handlers.get((type(write.state), type(event)))
    result = handler and handler(write, event, usage, now)
    if was_accepted and isinstance(write.state, InDoubt) and isinstance(event, TimePassed):
        return Step(write, records=[records.Overdue()])  # its call has ended, so nothing else would say so
    if result is None:
        return Step(write, is_accepted=False)
    step = result if isinstance(result, Step) else Step(result)
    TRANSITIONS.require_listed(write.state, event, step.write.state)
    return step


@on(TimePassed, Running | Deferred, to=InDoubt)
@on(TimePassed, Prepared)
def _time_passed(write: Write, *_: object) -> Write:
    """`write_step` has applied `as_of`, and this event has the result stored."""
    return write


def as_of(write: Write, now: float) -> Write:
    if not 0 < write.expires_at <= now:
        return write
    match write.state:
        case Running():
            return write.with_(state=InDoubt(cause=_WORKER_LOST, then="resend"))
        case Deferred():
            return write.with_(state=InDoubt(cause=reason("completion_overdue")))
    return write.with_(state=Prepared())


@on(Lock, Prepared)
def _lock(write: Write, event: Lock, usage: Usage, now: float) -> Step | Write:
    """Takes all the locks or none, so that nobody waits while holding one."""
    if busy := [each for each in conflicts(event.reservations, usage, "", now) if each.kind == "busy"]:
        return Step(write, is_accepted=False, conflicts=busy)
    others = [each for each in write.reservations if each.kind != "lock"]
    locked = Prepared(lock_token=event.token, locked_until=now + event.seconds)
    return write.with_(state=locked, reservations=[*others, *event.reservations])


@on(Unlock, Prepared)
def _unlock(write: Write, event: Unlock, *_: object) -> Write | None:
    return write.with_(state=Prepared()) if getattr(write.state, "lock_token", "") == event.token else None


@on(Start, Prepared, to=Running)
def _start(write: Write, event: Start, usage: Usage, now: float) -> Step | Write | None:
    has_locks = getattr(write.state, "lock_token", "") == event.lock_token  # so its checks are still true
    if event.replaces or not has_locks or event.token == write.attempt.token or usage.is_call_made:
        return None
    standing = [
        each
        for each in conflicts(event.reservations, usage, event.run.root_id, now)
        if not (each.can_be_approved and each.reason in event.call.reasons)
    ]
    if standing:
        return Step(write, is_accepted=False, conflicts=standing)
    references = [each for each in write.reservations if each.kind == "reference"]
    attempt = Attempt(first_sent_at=write.attempt.first_sent_at or now, sends=write.attempt.sends + 1)
    return _run(
        write,
        event,
        usage,
        now,
        attempt,
        reservations=[*event.reservations, *references],
        fingerprint=event.fingerprint,
    )


@on(Start, Running | InDoubt, to=Running)
def _start_again(write: Write, event: Start, usage: Usage, now: float) -> Step | Write | None:
    """It keeps what it has reserved, since the earlier attempt may have taken effect."""
    attempt = write.attempt
    if attempt.token == event.token:  # this very transaction has committed before
        return write if isinstance(write.state, Running) else None
    if attempt.token != event.replaces or getattr(write.state, "then", "resend") != "resend":
        return None
    if not event.is_renewal:
        attempt = attempt.model_copy(update={"sends": attempt.sends + 1, "earlier_may_land": True})
    if attempt.earlier_may_land and not _is_key_remembered(write, event.call, event.key_life, now):
        return None  # its worker has stalled since it chose to send again
    return _run(write, event, usage, now, attempt)


def _run(write: Write, event: Start, usage: Usage, now: float, attempt: Attempt, **more: Any) -> Step | Write | None:
    if write.bar_of(event.caller) >= event.caller.revision:
        return None
    if usage.release_number not in (0, event.release_number):
        return Step(write, is_accepted=False, is_superseded=True)
    if usage.is_paused:
        return Step(write, is_accepted=False, is_paused=True)
    return write.with_(
        state=Running(lease_until=now + LEASE_SECONDS),
        attempt=attempt.model_copy(update={"token": event.token, "started_at": now}),
        **{name: getattr(event, name) for name in ("caller", "call", "run", "approved_by", "release")},
        workflow_id=event.caller.workflow_id,
        **more,
    )


def _of_latest_attempt(handler: Callable[[Write, Any, Usage, float], Any]) -> Callable[..., Any]:
    return lambda write, event, *more: handler(write, event, *more) if event.token == write.attempt.token else None


@on(Alive, Running | InDoubt, to=Running)
@_of_latest_attempt
def _alive(write: Write, _: Alive, __: Usage, now: float) -> Write | None:
    is_thought_lost = getattr(write.state, "cause", _WORKER_LOST) == _WORKER_LOST
    return write.with_(state=Running(lease_until=now + LEASE_SECONDS)) if is_thought_lost else None


@on(Succeeded, Prepared | Unsettled | Failed, to=Happened)
def _succeeded(write: Write, event: Succeeded | Confirmed | Completed, _: Usage, now: float) -> Write:
    """Any attempt may say this, however late. If the write had given back its reservations, it has them again."""
    return write.with_(state=Happened(result=event.result, at=now))


@on(Refused, Running | InDoubt, to=Failed | InDoubt)
@_of_latest_attempt
def _refused(write: Write, event: Refused, _: Usage, now: float) -> Write:
    if write.attempt.earlier_may_land:
        return write.with_(state=InDoubt(cause=event.result.reason))
    return write.with_(state=Failed(result=event.result, at=now))


@on(NotSent, Running | InDoubt, to=Prepared | InDoubt)
@_of_latest_attempt
def _not_sent(write: Write, event: NotSent, *_: object) -> Write:
    if write.attempt.earlier_may_land:
        return write.with_(state=InDoubt(cause=event.cause, then="resend"))
    return write.with_(state=Prepared(), attempt=write.attempt.model_copy(update={"sends": write.attempt.sends - 1}))


@on(Lost, Running | InDoubt, to=InDoubt)
@_of_latest_attempt
def _lost(write: Write, event: Lost, *_: object) -> Write:
    return write.with_(state=InDoubt(cause=event.cause, then=event.then, was_answered=event.was_answered))


@on(Defer, Running | InDoubt, to=Deferred | InDoubt)
@_of_latest_attempt
def _defer(write: Write, event: Defer, usage: Usage, now: float) -> Step | Write:
    if shared := list(conflicts(event.reservations, usage, "", now)):
        return Step(write.with_(state=InDoubt(cause=reason("shared_reference"))), is_accepted=False, conflicts=shared)
    kept = [each for each in write.reservations if not (event.accepted and each.kind == "lock")]
    return write.with_(
        state=Deferred(until=now + event.seconds, accepted=event.accepted),
        attempt=write.attempt.model_copy(update={"reference": event.reference}),
        reservations=[*kept, *(each for each in event.reservations if each not in kept)],
    )


@on(LookedUp, Running | InDoubt, to=Happened | Prepared)
@_of_latest_attempt
def _looked_up(write: Write, event: LookedUp, _: Usage, now: float) -> Step:
    """Finding nothing counts only after the deadline, since until then the request may still arrive."""
    if event.happened:
        result = CallResult.because("ok", reason("confirmed_by_check"), lost=True)
        write = write.with_(state=Happened(result=result, at=now))
    elif event.happened is False and event.settles_after and event.at >= write.attempt.started_at + event.settles_after:
        write = write.with_(state=Prepared())
    return Step(write, records=[records.Checked(happened=event.happened)])


@on(Asked, Deferred | InDoubt)
def _asked(write: Write, event: Asked, *_: object) -> Write:
    return write.with_(caller=event.caller.model_copy(update={"is_waiting": True}))


@on(Woken, Prepared | Happened | Failed | Undone)
def _woken(write: Write, *_: object) -> Write:
    return write.with_(caller=None)


@on(Withdraw, State)
def _withdraw(write: Write, event: Withdraw, *_: object) -> Write | None:
    """Keeps every attempt at this revision of the call from starting, unless one has."""
    has_started = not isinstance(write.state, Prepared) and write.call.id == event.caller.call_id
    if has_started or write.barred.get(event.caller.name) == EVERY_REVISION:
        return None
    return _barring(write, event.caller, event.caller.revision)


@on(CallEnded, State)
def _call_ended(write: Write, event: CallEnded, *_: object) -> Write | None:
    """No attempt of the call may start from now on, not even one whose worker was presumed dead."""
    if event.caller.revision <= write.bar_of(event.caller) < EVERY_REVISION:
        return None  # it comes from an attempt that was withdrawn, and the call goes on
    if write.caller and write.caller.call_id == event.caller.call_id:
        write = write.with_(caller=None)
    if event.is_rejected and isinstance(write.state, Prepared):
        write = write.with_(state=Prepared(is_rejected=True))
    return _barring(write, event.caller, EVERY_REVISION)


def _barring(write: Write, caller: Caller, revision: int) -> Write:
    return write.with_(barred=dict([*{**write.barred, caller.name: revision}.items()][-_MOST_BARRED:]))


on(Confirmed, Prepared | Unsettled, to=Happened)(_succeeded)


@on(RuledOut, InDoubt, to=Prepared)
@_of_latest_attempt
def _ruled_out(write: Write, *_: object) -> Write:
    """A service may replay its error for the same idempotency key. But a request that got no answer may still land."""
    if getattr(write.state, "was_answered", False):
        write = write.with_(key_number=write.key_number + 1)
    return write.with_(state=Prepared(), attempt=Attempt(token=write.attempt.token))


@on(Vote, InDoubt, to=Happened | Failed)
def _vote(write: Write, event: Vote, _: Usage, now: float) -> Step:
    """While a call waits for the write, its run takes the votes."""
    decision, state, user = event.decision, write.state, write.run.user
    assert isinstance(state, InDoubt)
    if refusal := waits.objection(decision, write.pending, user, datetime.fromtimestamp(now, UTC)):
        reply = DecisionReply.refused(refusal)
    else:
        poll, follows = waits.tally(write.call, _poll(write, state), decision, user)
        ruled_out = waits.with_given_reason(reason("ruled_out_by", name=decision.by), decision)
        states: dict[str, State] = {
            "happened": Happened(result=waits.confirmation(poll, decision), at=now),
            "not_happened": Failed(result=CallResult.because("failed", ruled_out), at=now),
        }
        write = write.with_(state=states.get(follows, state.model_copy(update={"poll": poll})))
        reply = DecisionReply.counted(follows)
    return Step(write, reply.accepted, [records.Decided.of(decision, reply)], reply=reply)


def _poll(write: Write, state: InDoubt) -> AwaitingVerdict:
    """No timer escalates it, so those to whom it would be escalated may vote from the start."""
    waited = max((rule.escalate_after or 0 for rule in write.call.rules), default=0)
    return state.poll or AwaitingVerdict(attempt=write.attempt.token, cause=state.cause, waited=waited)


@on(Completed, State, to=Happened | Failed | InDoubt)
def _completed(write: Write, event: Completed, usage: Usage, now: float) -> Step | Write | None:
    if event.result.outcome != "failed":
        return None if isinstance(write.state, Happened | Undone) else _succeeded(write, event, usage, now)
    if event.token != write.attempt.token or isinstance(write.state, Prepared | Failed | Undone):
        return None
    if isinstance(write.state, Happened):  # as a person or a look-up had said
        return _contradicted(write, event, usage, now)
    return write.with_(state=Failed(result=event.result, at=now))


@on(Overdue, Deferred, to=InDoubt)
@_of_latest_attempt
def _overdue(write: Write, *_: object) -> Write:
    return as_of(write, write.expires_at)


@on(Contradicted, Happened | Failed, to=InDoubt)
def _contradicted(write: Write, *_: object) -> Step:
    return Step(write.with_(state=InDoubt(cause=_CONTRADICTED), caller=None), records=[records.Contradicted()])


@on(Reversed, Happened, to=Undone)
def _reversed(write: Write, *_: object) -> Write:
    return write.with_(state=Undone(**dict(write.state)))


@on(FreeKey, InDoubt | Happened, to=Happened | Failed)
def _free_key(write: Write, event: FreeKey, _: Usage, now: float) -> Step:
    """The operator also says whether it happened, and so settles it. If it did, it goes on counting towards limits."""
    state = write.state
    if not event.happened:
        state = Failed(result=CallResult.because("failed", reason("ruled_out_by", name=event.by)), at=now)
    elif isinstance(state, InDoubt):
        state = Happened(result=CallResult.because("ok", reason("confirmed_by", name=event.by), lost=True), at=now)
    write = write.with_(state=state, reservations=[each for each in write.reservations if each.kind != "key"])
    return Step(write, records=[records.KeyFreed(**dict(event))])


@on(Cover, Unsettled | Happened | Failed)
def _cover(write: Write, event: Cover, *_: object) -> Write:
    """It gets reservations that it did not ask for at its start, such as a key that was declared later."""
    had = {each.resource for each in write.reservations}
    return write.with_(reservations=[*write.reservations, *(it for it in event.reservations if it.resource not in had)])


@on(Prune, Prepared | Happened | Failed | Undone)
def _prune(write: Write, event: Prune, _: Usage, now: float) -> Write:
    """The words go. What the accounts need stays, and what guards against a second write. It must be settled."""
    call, run, state, mentions = write.call, write.run, write.state, list(map(Mention, event.mentions))

    def is_erased(text: str) -> bool:
        return any(each.is_in(text) for each in mentions)

    if isinstance(state, Happened | Failed | Undone):
        value = only_amounts(structured(state.result.text), is_erased)
        text, is_json = (ERASED, False) if value == ERASED else (dumps(value), True)
        result = CallResult(outcome=state.result.outcome, text=text, is_json=is_json, lost=state.result.lost)
        state = state.model_copy(update={"result": result})
    held = [] if run.dry_run else write.held  # a write that was only tried goes with its run
    is_recent = getattr(state, "at", 0) > now - REPEAT_SECONDS
    kept = (each for each in held if each.kind != "lock" and (each.kind != "repeat" or is_recent))
    arguments = only_amounts(event.arguments or call.received, is_erased)
    reference = write.attempt.reference
    return Write(
        call=Call(
            id=call.id, tool=call.tool, effect=call.effect, write_id=write.id, arguments=arguments, undoes=call.undoes
        ),
        run=RunRef(id=run.id, root=run.root, tenant=run.tenant),
        state=Prepared() if isinstance(state, Prepared) else state,
        attempt=Attempt(started_at=write.attempt.started_at, reference=ERASED if is_erased(reference) else reference),
        reservations=[each.model_copy(update={"per": {}}) for each in kept],
        **{name: getattr(write, name) for name in ("agent", "approved_by", "release", "key_number")},
        is_pruned=True,
    )


@on(Recover, Prepared | Unsettled, to=Deferred | InDoubt | Happened | Failed)
@on(Recover, Happened | Failed | Undone)
def _recover(write: Write, event: Recover, *_: object) -> Write | None:
    """The history wins only where it knows more. The ledger may have moved on since, by a verdict or a completion."""
    told, state = event.write, write.state
    is_settled = isinstance(state, Happened | Failed | Undone)
    if write.is_pruned or getattr(state, "cause", None) == _CONTRADICTED:
        return None
    if not write.attempt.token:  # its start is lost, and with that its reservations
        return told.with_(state=state if is_settled else told.state, barred=write.barred)
    match told.state:
        case Deferred():
            is_news = write.attempt.reference != told.attempt.reference
        case InDoubt():
            is_news = isinstance(state, Prepared) and write.attempt.token != told.attempt.token
        case _:
            is_news = True
    if is_settled or not is_news:
        return None
    reservations = {each.resource: each for each in (*told.reservations, *write.reservations)}
    return write.with_(
        state=told.state,
        attempt=told.attempt,
        key_number=max(write.key_number, told.key_number),
        reservations=list(reservations.values()),
    )


# What an attempt does about the state that it finds


@dataclass(frozen=True)
class Recovery:
    """What a tool declares about a lost reply."""

    key_life: float = 0  # how long its service remembers an idempotency key
    can_look_up: bool = False
    settles_after: float | None = None
    found: bool | None = None  # what this attempt's look-up said

    def after_look_up(self, found: bool | None) -> Self:
        return replace(self, can_look_up=False, found=found)


Action = Literal["start", "resend", "look_up", "wait", "await_deadline", "await_completion", "ask", "end", "withdrawn"]


def write_of(call: Call, writes: Sequence[Write]) -> Write | None:
    """A call makes one write at most, so one that another version of it has made comes before its own."""
    versions = (each for each in writes if each.is_other_version_of(call))
    return next(versions, None) or next((each for each in writes if each.id == call.write_id), None)


def other_executions(caller: Caller, writes: Sequence[Write]) -> list[str]:
    """The names under which other executions have barred this call, on the write of any of its versions."""
    names = {name for each in writes for name in each.barred if caller.is_same_call(name)}
    return sorted(names - {caller.name})


def next_action(write: Write, call: Call, caller: Caller, recovery: Recovery, now: float) -> Action:
    state, attempt, bar = write.state, write.attempt, write.bar_of(caller)
    if caller.revision <= bar < EVERY_REVISION:
        return "withdrawn"
    if bar == EVERY_REVISION or isinstance(state, Happened | Failed | Undone) or write.is_other_version_of(call):
        return "end"
    if isinstance(state, Prepared):
        return "start"
    if isinstance(state, Deferred):
        return "end" if state.accepted else "await_completion"
    if isinstance(state, Running) and now < attempt.started_at + call.timeout:
        return "wait"
    then = state.then if isinstance(state, InDoubt) else "resend"  # a thread can outlive its timeout
    if then == "resend" and _is_key_remembered(write, call, recovery.key_life, now) and may_send_again(write, call):
        return "resend"
    if recovery.can_look_up:
        return "look_up"
    if recovery.found is False and recovery.settles_after and may_send_again(write, call):
        return "await_deadline"
    return "wait" if isinstance(state, Running) else "end" if then == "end" else "ask"


def _is_key_remembered(write: Write, call: Call, key_life: float, now: float) -> bool:
    margin = min(call.timeout, key_life / 2)  # for the request to arrive. A long timeout must not use it all
    return now + margin < write.attempt.first_sent_at + key_life


def may_send_again(write: Write, call: Call) -> bool:
    return write.attempt.sends <= max(call.retries, 1)
