"""Taking up a run that failed or reached a limit. It stays the same run in the store."""

from datetime import timedelta

from sqlalchemy import Connection
from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from surecall.activities.calls.finding import find_top_run
from surecall.activities.calls.results import record_result
from surecall.activities.runtime import Runtime
from surecall.protocol import records
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.errors import SurecallError
from surecall.protocol.messages import Opened, Reopen, Resumable
from surecall.protocol.payloads import ResumeRequest
from surecall.protocol.signals import CHECKPOINT_QUERY
from surecall.store import batches, runs
from surecall.store.executions import is_open, is_running, last_execution
from surecall.store.runs import StoredRun
from surecall.store.unit_of_work import UnitOfWork

_LOST = CallResult(outcome="outcome_unknown", text="The run failed before this call's end was stored. It may have run.")


async def find_resumable(runtime: Runtime, request: ResumeRequest) -> Resumable:
    """Gets an ended run's state from Temporal, which replays its history. So the store needs no copy of the state."""
    name, temporal = request.run, activity.client()
    run = await find_top_run(runtime, name, request.tenant, "resume")
    if run.agent != runtime.agent.name:
        raise SurecallError(f"run {name} belongs to the agent {run.agent}: resume it on that task queue")
    if await runtime.store.read(batches.get, run.id):
        return await _find_batch(runtime, run)
    if (execution := await last_execution(temporal, *run.execution)) is None:
        raise SurecallError(f"Temporal no longer has the history of run {name}, so it cannot be resumed")
    if is_running(execution):
        raise SurecallError(f"run {name} is still open" + (f", resumed as {run.resumed_as}" if run.resumed_as else ""))
    if execution.workflow_type == "ToolRun":
        raise SurecallError(f"run {name} is one direct call, with no loop to carry on: make the call again")
    if execution.workflow_type == "BatchRun":
        raise SurecallError(f"the store no longer has the items of the batch {name}")
    if execution.workflow_type == "ToolSession":
        raise SurecallError(f"run {name} is a session, whose loop is its caller's: open it again")
    if run.is_undone:
        raise SurecallError(f"run {name} was undone, so its transcript is no longer true: start a new run")
    handle = temporal.get_workflow_handle(execution.id, run_id=execution.run_id)
    try:
        state = await handle.query(CHECKPOINT_QUERY, rpc_timeout=timedelta(seconds=60))
    except (WorkflowQueryFailedError, RPCError) as error:
        if isinstance(error, RPCError) and error.status != RPCStatusCode.FAILED_PRECONDITION:  # it never began
            raise
        raise SurecallError(f"run {name} cannot be read back from its history: {error}") from None
    status = state.get("ending", {}).get("status", "terminated")
    if status not in ("failed", "limit_reached"):
        raise SurecallError(f"run {name} is {status}, and only a run that failed or reached a limit can be resumed")
    if state.get("undo_position"):
        raise SurecallError(f"run {name} undid its writes when it failed: start a new run")
    return Resumable(state=state, is_current=True, execution=run.resumed_run)


async def _find_batch(runtime: Runtime, run: StoredRun) -> Resumable:
    """The store has all that a batch needs, so it can go on however it ended."""
    if await is_open(activity.client(), run):
        raise SurecallError(f"the batch {run.workflow_id} is still open")
    stored, context = await runtime.store.read(batches.get, run.id), await runtime.store.read(runs.context, run.id)
    assert stored is not None
    if await runtime.store.read(batches.count, run.id) < stored.total:
        raise SurecallError(f"not all items of the batch {run.workflow_id} arrived: start it again, with another id")
    state = {"run": stored.run.model_copy(update={"context": context}).plain()}
    was_cancelled = run.status in ("cancelled", "open")  # the latter if it was terminated
    return Resumable(
        state=state, is_current=True, execution=run.resumed_run, batch=stored.batch, was_cancelled=was_cancelled
    )


async def reopen(runtime: Runtime, request: Reopen) -> Opened:
    """Reopens the run in the store. If two resumes race, only one succeeds."""
    info, run = activity.info(), request.run
    workflow_id, execution = info.workflow_id or "", request.execution

    def save(connection: Connection) -> list[str]:
        if not runs.begin_resume(connection, run.id, request.after, workflow_id, execution):
            stored = runs.get(connection, run.id)
            raise SurecallError(
                "the run is being undone" if stored.is_undone else f"the run is already resumed as {stored.resumed_as}"
            )
        work = UnitOfWork(run, runtime.agent.name, once=f"resumed:{execution}")
        work.record(records.Resumed(workflow_id=workflow_id, by=request.by))
        stand_ins = [
            record_result(work, Call(id="", tool=""), _LOST, ends_call=False) for _ in range(request.unanswered)
        ]
        work.save(connection)
        return [each.message_id for each in stand_ins]

    return Opened(settings=runtime.settings, history=await runtime.store.write(save))
