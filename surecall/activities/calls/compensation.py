"""Finding the next write to take back."""

import json
from typing import Any

from sqlalchemy import Connection
from temporalio import activity

from surecall._utils.text import digest
from surecall.activities.calls.checks.candidate import Checking
from surecall.activities.calls.finding import find_top_run
from surecall.activities.calls.planning import local_call_id, plan_compensation
from surecall.activities.runtime import Runtime, once
from surecall.core.write import Failed, Happened, Write
from surecall.protocol.calls import Call
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_FAILED_WRITES
from surecall.protocol.messages import PlanUndo, UndoStep
from surecall.protocol.payloads import CallRecord
from surecall.protocol.reasons import Reason, reason
from surecall.store import ledger, transcript
from surecall.store.arguments import load_arguments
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
    found = await runtime.store.read(ledger.to_undo, request.run.root_id, request.before, 1)
    if (write := next(iter(found), None)) is None:
        return UndoStep()
    step, made = UndoStep(position=(write.at, write.id)), write.call
    if made.undoes:
        return step
    if write.is_pruned:
        step.impossible = _left(write, reason("words_erased"))
        return step
    owner = runtime.family.get(write.agent)
    tool = owner.find(f"{made.tool}.undo", undo=True) if owner else None
    if not isinstance(write.state, Happened) or owner is None or tool is None:
        step.impossible = _left(write, reason("no_undo", tool=made.tool))
        return step
    call = Call(id="", tool=tool.name, effect=tool.policy.effect, intent=digest("undo", write.id), undoes=write.id)
    call.agent, call.agents, call.arguments = write.agent, write.run.agents, made.arguments
    # An undo that failed may be asked for again. One that is in doubt stays the same write.
    related = await runtime.store.read(ledger.related, request.run.root_id, call)
    call.write_id = digest(call.intent, sum(isinstance(each.state, Failed) for each in related))
    call.id, step.call = local_call_id(call.write_id), call
    work = UnitOfWork(request.run.model_copy(update={"agents": call.agents}), runtime.agent.name, once())
    arguments = await runtime.store.read(load_arguments, write.run.id, made)
    await plan_compensation(Checking(owner, work), call, tool, arguments)
    await runtime.store.write(work.save)
    return step


def not_reached(connection: Connection, undo: PlanUndo) -> list[CallRecord]:
    writes = ledger.to_undo(connection, undo.run.root_id, undo.before, MAX_FAILED_WRITES)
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
    whole = transcript.load_artifact(connection, write.run.id, result.handle) if result.handle else None
    try:
        return json.loads(whole or result.text) if result.is_json or whole else result.text
    except ValueError:  # a long text, stored as it was
        return (whole or b"").decode()
