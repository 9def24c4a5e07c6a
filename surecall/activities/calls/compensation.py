"""Finding the next write to take back."""

import json
from typing import Any

from sqlalchemy import Connection
from temporalio import activity

from surecall._utils.text import digest
from surecall.activities.calls.checks.candidate import Checking
from surecall.activities.calls.finding import find_top_run
from surecall.activities.calls.planning import local_call_id, plan_compensation
from surecall.activities.runtime import Runtime
from surecall.core.write import Failed, Happened, Write
from surecall.protocol.batches import Batch
from surecall.protocol.calls import Call
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_FAILED_WRITES
from surecall.protocol.messages import PlanUndo, UndoStep
from surecall.protocol.payloads import CallRecord
from surecall.protocol.reasons import Reason, reason
from surecall.store import batches, ledger, result_parts
from surecall.store.arguments import fetch_arguments
from surecall.store.executions import is_open
from surecall.store.runs import StoredRun
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.shaping import preview


async def find_ended_run(runtime: Runtime, name: str, tenant: str) -> StoredRun:
    run = await find_top_run(runtime, name, tenant, "undo")
    if await is_open(activity.client(), run):
        raise SurecallError(f"run {name} is still open: cancel it or let it end, then undo it")
    return run


async def plan_undo(runtime: Runtime, request: PlanUndo) -> UndoStep:
    run = request.run
    found = await runtime.store.read(ledger.to_undo, run.root_id, request.before, 1, request.undone_batches)
    if (write := next(iter(found), None)) is None:
        return UndoStep()
    step, made = UndoStep(position=(write.at, write.id)), write.call
    if made.item and (stored := await runtime.store.read(batches.get, write.run.id)):
        id = f"u_{digest(activity.info().workflow_run_id, write.run.id)[:16]}"
        step.batch = Batch(id=id, tool=f"{stored.batch.tool}.undo", undoes=write.run.id)
    elif not made.undoes:
        work = UnitOfWork(run.model_copy(update={"agents": write.run.agents}), runtime.agent.name, request.once)
        planned = await undo_of(Checking(runtime, work), write)
        step.call, step.impossible = (planned, None) if isinstance(planned, Call) else (None, planned)
        await runtime.store.write(work.save)
    return step


async def undo_of(checking: Checking, write: Write) -> Call | CallRecord:
    """Returns the call that takes a write back, or else the record of why there is none."""
    store, made, owner = checking.runtime.store, write.call, checking.runtime.family.get(write.agent)
    if owner:
        await owner.require_current(write.run, made.tool)
    tool = owner.find(f"{made.tool}.undo", undo=True) if owner else None
    if write.is_pruned:
        return _left(write, reason("words_erased"))
    if not isinstance(write.state, Happened) or owner is None or tool is None:
        return _left(write, reason("no_undo", tool=made.tool))
    call = Call(id="", tool=tool.name, effect=tool.policy.effect, intent=digest("undo", write.id), undoes=write.id)
    call.agent, call.agents, call.arguments = write.agent, write.run.agents, made.arguments
    # An undo that failed may be asked for again. One that is in doubt stays the same write.
    related = await store.read(ledger.related, write.run.root_id, call.model_copy(update={"batch": made.batch}))
    call.write_id = digest(call.intent, sum(isinstance(each.state, Failed) for each in related))
    call.id, checking.runtime = local_call_id(call.write_id), owner
    await plan_compensation(checking, call, tool, await fetch_arguments(store, write.run.id, made))
    return call


def not_reached(connection: Connection, undo: PlanUndo) -> list[CallRecord]:
    writes = ledger.to_undo(connection, undo.run.root_id, undo.before, MAX_FAILED_WRITES, undo.undone_batches)
    return [_left(each, reason("undo_stopped")) for each in writes if not each.call.undoes]


def _left(write: Write, why: Reason) -> CallRecord:
    is_known = isinstance(write.state, Happened)
    record = write.call.record(
        "ok" if is_known else "outcome_unknown", str(why if is_known else reason("outcome_unknown"))
    )
    record.arguments = preview(record.arguments, 400)
    return record


def result_to_undo(connection: Connection, write_id: str) -> Any:
    write = ledger.get(connection, write_id)
    if write is None or (result := write.known) is None or result.outcome != "ok" or result.lost:
        return None
    whole = result_parts.whole(connection, write.run.id, result.handle) if result.handle else None
    try:
        return json.loads(whole or result.text) if result.is_json or whole else result.text
    except ValueError:  # a long text, stored as it was
        return (whole or b"").decode()
