"""A call whose result comes later, from outside."""

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection
from temporalio import activity

from surecall._utils.text import digest
from surecall.activities.calls.arguments import load_arguments
from surecall.activities.calls.results import ledger_entry
from surecall.activities.calls.returned import Returned, shape_result
from surecall.activities.runtime import Runtime
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.deferred import Deferred
from surecall.protocol.errors import DeclarationError
from surecall.protocol.messages import CompletionStored, Deferral, Noted, RunCall
from surecall.protocol.option_checks import seconds
from surecall.protocol.payloads import Completion, Name
from surecall.protocol.runs import RunRef
from surecall.store import deferrals
from surecall.store.database import clock, new_id
from surecall.store.deferrals import StoredDeferral
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.faults import Fault

TIMED_OUT = "Its result was to come later, and did not come in time."

_REFERENCE: TypeAdapter[str] = TypeAdapter(Name)


def usable(deferred: Deferred, call: Call) -> Deferred | Fault:
    """Validates a `Deferred`. The write has already been sent, so an invalid one leaves it in doubt."""
    try:
        return Deferred(_REFERENCE.validate_python(deferred.reference), seconds("timeout", deferred.timeout))
    except (ValidationError, DeclarationError):
        message = f"{call.tool} must give Deferred a text of 1 to 256 characters, and a timeout above zero."
        return Fault("in_doubt" if call.writes else "permanent", "failed", message)


def begin(connection: Connection, runtime: Runtime, run: RunRef, call: Call, deferred: Deferred, claim: str) -> bool:
    """Stores a deferral. Returns False if another write has the same reference."""
    key, until = call.key or call.id, clock(connection) + seconds("timeout", deferred.timeout)
    id, workflow_id = digest(key, claim, deferred.reference), activity.info().workflow_id or ""
    waiter = Deferral(id=id, key=key, agent=call.agent or runtime.agent.name, workflow_id=workflow_id)
    if not deferrals.add(connection, RunCall(run=run, call=call), waiter, claim, deferred.reference, until):
        return False
    if claim:
        ledger_entry(runtime, run, call).end_lease(connection, claim, until)
    return True


async def look(runtime: Runtime, request: RunCall) -> StoredDeferral | None:
    """The call's latest deferral, with its completion applied if that has come, or else with its timeout."""
    run, call = request.run, request.call
    found = await runtime.store.read(deferrals.latest, call.key or call.id)
    if found is None or found.result is not None:
        return found

    def bring_up_to_date(connection: Connection) -> None:
        deferrals.hand_over(connection, found.id, RunCall(run=run, call=call), activity.info().workflow_id or "")
        if request.timed_out == found.id and found.completion is None:
            deferrals.expire(connection, found.id)
            if call.writes:
                ledger_entry(runtime, run, call).end_lease(connection, found.claim)
            else:
                deferrals.set_result(connection, found.id, CallResult(outcome="timeout", text=TIMED_OUT))

    if request.timed_out == found.id or found.request.call.id != call.id:
        await runtime.store.write(bring_up_to_date)
    elif found.completion is None:
        return found
    await _apply(runtime, found.id)
    return await runtime.store.read(deferrals.get, found.id)


def shown_reference(connection: Connection, deferral: StoredDeferral) -> str:
    request = deferral.request
    return str(scrub(deferral.reference, load_arguments(connection, request.run.id, request.call).secrets))


async def store_completion(runtime: Runtime, completion: Completion) -> CompletionStored:
    is_new, waiters = await runtime.store.write(deferrals.complete, completion)
    return CompletionStored(is_new=is_new, deferrals=waiters)


async def apply_completion(runtime: Runtime, waiter: Deferral) -> Noted:
    await _apply(runtime, waiter.id)
    return Noted()


async def _apply(runtime: Runtime, id: str) -> None:
    """Settles the ledger, whether or not the call's run still waits."""
    deferral = await runtime.store.read(deferrals.get, id)
    if deferral is None or deferral.completion is None or deferral.result is not None:
        return
    run, call, completion = deferral.request.run, deferral.request.call, deferral.completion
    arguments = await runtime.store.read(load_arguments, run.id, call)
    work, tool = UnitOfWork(run, runtime.agent.name), runtime.find(call.tool, undo=bool(call.undoes))
    if completion.error:
        result = CallResult(
            outcome="failed", text=Refusal("failed", scrub(completion.error, arguments.secrets)).message
        )
        work.event("returned", call, outcome=result.outcome, message=result.text, deferred=True)
    else:
        gone = CallResult(outcome="invalid_result", text=f"It happened, but the tool {call.tool} no longer exists.")
        echoes = [arguments.input, arguments.runs_as]
        returned = (
            await shape_result(tool, call, completion.result, echoes, arguments.secrets)
            if tool
            else Returned(gone, new_id("r"))
        )
        returned.audit(work, call, deferred=True)
        returned.record(work, call, ends_call=False)
        result = returned.result

    def save(connection: Connection) -> None:
        if deferrals.set_result(connection, id, result):
            if call.writes and completion.error:
                ledger_entry(runtime, run, call).record_failed(connection, deferral.claim, result)
            elif call.writes:
                ledger_entry(runtime, run, call).record_done(connection, result)
            work.save(connection)

    await runtime.store.write(save)
