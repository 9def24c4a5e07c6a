"""A call whose result comes later, from outside."""

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection
from temporalio import activity

from surecall._utils.text import clip, digest
from surecall.activities.calls.results import failure_of
from surecall.activities.calls.returned import Returned, shape_result
from surecall.activities.calls.rows import PartWriter
from surecall.activities.runtime import Runtime
from surecall.core import write as events
from surecall.core.machine import Variant
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol import records
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.deferred import Deferred
from surecall.protocol.errors import DeclarationError
from surecall.protocol.messages import CompletionStored, Deferral, Noted, RunCall, Waits
from surecall.protocol.option_checks import seconds
from surecall.protocol.payloads import Completion, Name
from surecall.protocol.runs import RunRef
from surecall.store import deferrals, ledger, runs
from surecall.store.arguments import fetch_arguments
from surecall.store.deferrals import StoredDeferral
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.declaration import Tool

_REFERENCE: TypeAdapter[str] = TypeAdapter(Name)
# Stands for a tool that this release lacks, whose write has happened all the same.
_GONE = Tool.from_schema(
    lambda *_: None, name="gone", description="Gone.", parameters={}, effect="write", trusted=False
)


def usable(deferred: Deferred, call: Call) -> Deferred | CallResult:
    if deferred.meanwhile and not (call.writes and isinstance(deferred.meanwhile, str)):
        return CallResult(
            outcome="failed", text=f"{call.tool} must be a write to give Deferred a text for `meanwhile`."
        )
    try:
        reference = _REFERENCE.validate_python(deferred.reference)
        return Deferred(reference, seconds("timeout", deferred.timeout), clip(deferred.meanwhile or "", 2000))
    except (ValidationError, DeclarationError):
        text = f"{call.tool} must give Deferred a text of 1 to 256 characters, and a timeout above zero."
        return CallResult(outcome="failed", text=text)


def event_of(deferred: Deferred, token: str, secrets: list[str]) -> events.Defer:
    accepted = CallResult(outcome="accepted", text=scrub(deferred.meanwhile, secrets)) if deferred.meanwhile else None
    timeout = seconds("timeout", deferred.timeout)
    return events.Defer(token=token, seconds=timeout, reference=scrub(deferred.reference, secrets), accepted=accepted)


def waiter(key: str, agent: str, attempt: str, reference: str) -> Deferral:
    return Deferral(
        id=digest(key, attempt, reference), key=key, agent=agent, workflow_id=activity.info().workflow_id or ""
    )


def begin(connection: Connection, runtime: Runtime, run: RunRef, call: Call, deferred: Deferred) -> None:
    """For a read."""
    read = waiter(call.id, runtime.agent.name, "", deferred.reference)
    deferrals.add(connection, run, read, "", deferred.reference, seconds("timeout", deferred.timeout))


async def waits(runtime: Runtime, request: RunCall, deferral: StoredDeferral, attempts_used: int) -> Waits:
    secrets = (await fetch_arguments(runtime.store, request.run.id, request.call)).secrets
    shown, left = scrub(deferral.reference, secrets), max(deferral.seconds_left, 0.001)
    return Waits(waits_for="external", timeout=left, text=shown, deferral=deferral.id, attempts_used=attempts_used)


async def result_of(runtime: Runtime, work: UnitOfWork, call: Call, completion: Completion) -> Returned:
    arguments = await fetch_arguments(runtime.store, work.run.id, call)
    if completion.error:
        result = Refusal("failed", completion.error).result(arguments.secrets)
        work.record(records.Returned(outcome=result.outcome, **failure_of(result), deferred=True), call)
        return Returned(result, "")
    await runtime.deployment.look()
    tool = runtime.find(call.tool, undo=bool(call.undoes)) or _GONE
    returned = await shape_result(
        tool, call, completion.result, PartWriter(runtime.store, work.run.id, call), arguments
    )
    returned.audit(work, call, deferred=True)
    return returned


async def store_completion(runtime: Runtime, completion: Completion) -> CompletionStored:
    return await runtime.store.write(deferrals.complete, completion)


async def apply_completion(runtime: Runtime, waiter: Deferral) -> Noted:
    await _apply(runtime, await runtime.store.read(deferrals.get, waiter.id))
    return Noted(workflow_id=await runtime.store.read(_top_workflow, waiter.key))


def _top_workflow(connection: Connection, write_id: str) -> str:
    """The conversation may be that of a parent agent, or may have been resumed under another id."""
    write = ledger.get(connection, write_id)
    return (
        runs.get(connection, write.run.root_id).execution[0] if write and not (write.caller or write.is_pruned) else ""
    )


async def apply_latest(runtime: Runtime, write_id: str) -> bool:
    """Returns whether the write had a completion that it had not been given yet."""
    return await _apply(runtime, await runtime.store.read(deferrals.latest, write_id))


async def _apply(runtime: Runtime, deferral: StoredDeferral | None) -> bool:
    """Settles a write, whether or not a call still waits for it. A read takes its completion by itself."""
    if not (deferral and deferral.attempt and deferral.completion and deferral.applied < deferral.arrived):
        return False
    if (write := await runtime.store.read(ledger.get, deferral.key)) is None or write.is_pruned:
        return False
    work, steps = UnitOfWork(write.run, write.agent), list[Variant]()
    if not deferral.applied:
        returned = await result_of(runtime, work, write.call, deferral.completion)
        if not deferral.completion.error:
            returned.record(work, write.call, ends_call=False)
        steps.append(events.Completed(token=deferral.attempt, result=returned.result))
    if deferral.arrived > 1:
        steps.append(events.Contradicted())

    def save(connection: Connection) -> None:
        if deferrals.mark_applied(connection, deferral):
            work.save(connection)
            for event in steps:
                ledger.apply(connection, write.id, event)

    await runtime.store.write(save)
    return True
