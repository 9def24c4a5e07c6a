"""Finding the next write to take back."""

from temporalio import activity

from surecall._utils.text import digest
from surecall.activities.calls.arguments import load_arguments
from surecall.activities.calls.checks.candidate import Batch
from surecall.activities.calls.finding import find_top_run
from surecall.activities.calls.planning import local_call_id, plan_compensation
from surecall.activities.runtime import Runtime
from surecall.protocol.calls import Call
from surecall.protocol.errors import SurecallError
from surecall.protocol.messages import PlanUndo, UndoStep
from surecall.protocol.payloads import CallRecord, Outcome
from surecall.store import ledger
from surecall.store.executions import is_open
from surecall.store.ledger import Effect
from surecall.store.runs import StoredRun
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.shaping import preview


async def find_ended_run(runtime: Runtime, name: str, tenant: str | None) -> StoredRun:
    run = await find_top_run(runtime, name, tenant, "undo")
    if await is_open(activity.client(), run):
        raise SurecallError(f"run {name} is still open: cancel it or let it end, then undo it")
    return run


async def plan_undo(runtime: Runtime, request: PlanUndo) -> UndoStep:
    effect = await runtime.store.read(ledger.latest, request.run.root_id, request.before)
    if effect is None:
        return UndoStep()
    step = UndoStep(position=(effect.recorded_at, effect.key))
    intent = digest("undo", effect.key)
    earlier = await runtime.store.read(ledger.of_intent, intent)
    if effect.call.undoes or any(each.state == "done" for each in earlier):
        return step
    owner = runtime.family.get(effect.agent)
    tool = owner.find(f"{effect.call.tool}.undo", undo=True) if owner else None
    if effect.in_doubt:
        step.impossible = _listed(effect, "outcome_unknown", "It is not known whether this write happened.")
    elif owner is None or tool is None:
        step.impossible = _listed(effect, "ok", f"{effect.call.tool} declares no undo.")
    else:
        # An undo that failed may be asked for again. One that is in doubt keeps its key, and so its claim.
        key = digest(intent, sum(each.state == "failed" for each in earlier))
        step.call = Call(
            id=local_call_id(key), tool=tool.name, effect=tool.policy.effect, intent=intent, key=key, shows_input=True
        )
        step.call.undoes, step.call.agent, step.call.arguments = effect.key, effect.agent, effect.call.arguments
        work = UnitOfWork(request.run, runtime.agent.name)
        arguments = await runtime.store.read(load_arguments, effect.run_id, effect.call)
        await plan_compensation(Batch(owner, work), step.call, tool, arguments)
        await runtime.store.write(work.save)
    return step


def _listed(effect: Effect, outcome: Outcome, why: str) -> CallRecord:
    call = effect.call
    arguments = preview(call.received, 400)
    return CallRecord(
        call_id=call.id, tool=call.tool, arguments=arguments, outcome=outcome, effect=call.effect, error=why
    )
