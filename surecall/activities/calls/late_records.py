"""Recording what became of a write, once the store is back."""

from sqlalchemy import Connection

from surecall.activities.calls import deferring
from surecall.activities.calls.arguments import load_arguments
from surecall.activities.calls.results import ledger_entry
from surecall.activities.calls.returned import Returned
from surecall.activities.runtime import Runtime
from surecall.guards.grounding.trust import trust_in
from surecall.guards.secrets import scrub
from surecall.protocol.deferred import Deferred
from surecall.protocol.messages import Noted, RecordLate
from surecall.store.unit_of_work import UnitOfWork


async def record_late(runtime: Runtime, request: RecordLate, whole: Returned | None = None) -> Noted:
    """Records a write after an outage.

    Its worker and its workflow both try, but only the worker has the `whole` result.
    """
    run, call, outcome, result = request.run, request.call, request.outcome, request.outcome.result
    entry = ledger_entry(runtime, run, call)

    def save(connection: Connection) -> None:
        work = UnitOfWork(run, call.agent or runtime.agent.name, once=f"late:{outcome.claim}")
        if outcome.fate == "happened":
            arguments = load_arguments(connection, run.id, call)
            tool = runtime.find(call.tool) if outcome.trusted else None
            echoes = scrub([arguments.input, arguments.runs_as], arguments.secrets)
            echoes = trust_in(None if result.handle else result.text, tool.policy.trusted, echoes) if tool else None
            returned = whole or Returned(result, outcome.message_id, echoes=echoes)
            returned.audit(work, call, late=True)
            returned.record(work, call, ends_call=False)
            entry.record_done(connection, result)
        elif outcome.fate == "deferred":
            deferring.begin(connection, runtime, run, call, Deferred(outcome.reference, outcome.timeout), outcome.claim)
        elif outcome.fate == "failed":
            entry.record_failed(connection, outcome.claim, result)
        elif outcome.fate == "released":
            entry.release(connection, outcome.claim)
        if result.outcome != "ok" and outcome.fate != "happened":
            work.event("returned", call, outcome=result.outcome, message=result.text, late=True)
        work.save(connection)

    await runtime.store.write(save)
    return Noted()
