"""Telling the ledger what became of a write's attempt, and of its call."""

from sqlalchemy import Connection

from surecall._utils.text import clip, dumps
from surecall.activities.calls import deferring
from surecall.activities.calls.results import failure_of, new_write, record_result
from surecall.activities.calls.returned import Returned, trust_of
from surecall.activities.runtime import Runtime
from surecall.core import write as events
from surecall.core.call import Unrecorded
from surecall.core.reservations import reference_reservation
from surecall.core.write import Caller, Write
from surecall.protocol import records
from surecall.protocol.calls import Call, CallResult, Receipt, Settled
from surecall.protocol.deferred import Deferred
from surecall.protocol.messages import Finding, Noted, RecordLate
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunRef
from surecall.store import deferrals, ledger, pending
from surecall.store.arguments import load_arguments
from surecall.store.unit_of_work import UnitOfWork


def apply_outcome(connection: Connection, write: Write, event: events.Outcome, reference: str = "") -> None:
    """`reference` is the real one, where the event has it with a secret masked."""
    if not isinstance(event, events.Defer):
        ledger.apply(connection, write, event)
        return
    reference = reference or event.reference
    reserving = event.model_copy(update={"reservations": [reference_reservation(write.run.tenant, reference)]})
    sent_at = (ledger.get(connection, write.id) or write).attempt.first_sent_at
    if deferrals.is_of_another_call(connection, write.run.tenant, reference, sent_at):
        ledger.apply(connection, write, events.Lost(token=event.token, cause=reason("shared_reference"), then="ask"))
    elif not ledger.apply(connection, write, reserving).conflicts:
        waiter = deferring.waiter(write.id, write.agent, event.token, reference)
        deferrals.add(connection, write.run, waiter, event.token, reference, event.seconds)


def apply_finding(connection: Connection, write: Write, finding: Finding) -> None:
    if finding.kind == "not_happened":
        ledger.apply(connection, write, events.RuledOut(token=finding.about))
    elif finding.kind == "overdue" and (deferral := deferrals.get(connection, finding.about)):
        ledger.apply(connection, write, events.Overdue(token=deferral.attempt))
        pending.remove(connection, [write.call.id])  # the wait has ended on a timer, which leaves no note


def end_call(
    connection: Connection, work: UnitOfWork, new: Write, caller: Caller, result: CallResult, duration: float = 0
) -> Settled | None:
    """What the ledger knows of the write takes precedence over `result`. Returns None for a withdrawn attempt."""
    call, is_rejected = new.call, result.outcome == "rejected"
    pending.remove(connection, [call.id])
    step = ledger.apply(connection, new, events.CallEnded(caller=caller, is_rejected=is_rejected))
    if not step.is_accepted:
        return None
    write, repeat_of = step.write, ""
    if (made := ledger.made_by(connection, call)) and made.is_other_version_of(call):
        ledger.apply(connection, made.id, events.CallEnded(caller=caller))
        why = reason("made_before_reset", arguments=clip(dumps(made.call.received), 300))
        write, result = made, CallResult.because("outcome_unknown", why)
        if isinstance(made.state, events.Happened):
            result = CallResult.because("duplicate", why)
        elif isinstance(made.state, events.Undone):
            result = CallResult.because("failed", reason("undone"))
    elif (known := write.known) and not (is_rejected and write.call.id != call.id):
        result, repeat_of = known, "" if known.outcome == "outcome_unknown" else write.call.id
    settled = record_result(work, call, result, duration=duration, repeat_of=repeat_of)
    settled.is_listed = getattr(write.state, "then", "") == "end" and write.call.id == call.id
    settled.receipt = receipt_of(write, ledger.state_of(write))
    return settled


def receipt_of(write: Write, state: str) -> Receipt:
    attempt = write.attempt.model_dump(include={"token", "reference"})
    return Receipt(write_id=write.id, state=state, key_number=write.key_number, until=write.expires_at, **attempt)


async def record_late(
    runtime: Runtime, run: RunRef, call: Call, unrecorded: Unrecorded, whole: Returned | Deferred | None = None
) -> None:
    """Records a write after an outage. Its worker and its workflow both try, but only the worker has the `whole`."""
    event, write = unrecorded.unrecorded, new_write(runtime, run, call)

    def save(connection: Connection) -> None:
        before = ledger.get(connection, write.id)
        work = UnitOfWork(run, write.agent, once=f"late:{unrecorded.message_id or getattr(event, 'token', '')}")
        if isinstance(event, events.Succeeded) and not (before and before.known == event.result):
            returned = whole
            if not isinstance(returned, Returned):
                tool = runtime.find(call.tool) if unrecorded.trusted else None
                trust = tool and trust_of(tool, event.result, load_arguments(connection, run.id, call))
                returned = Returned(event.result, unrecorded.message_id, trust=trust)
            returned.audit(work, call, late=True)
            returned.record(work, call, ends_call=False)
        elif isinstance(event, events.Refused | events.Lost):
            result = (
                event.result if isinstance(event, events.Refused) else CallResult.because("unavailable", event.cause)
            )
            work.record(records.Returned(outcome=result.outcome, **failure_of(result), late=True), call)
        work.save(connection)
        apply_outcome(connection, write, event, whole.reference if isinstance(whole, Deferred) else "")

    await runtime.store.write(save)
    if isinstance(event, events.Defer):
        await deferring.apply_latest(runtime, write.id)


async def record_from_history(runtime: Runtime, request: RecordLate) -> Noted:
    await record_late(runtime, request.run, request.call, Unrecorded(**request.outcome))
    return Noted()
