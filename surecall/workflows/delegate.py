"""Handing a request to another agent, or a model's batch to its own, as a child workflow."""

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, FailureError

from surecall._utils.markup import summary
from surecall._utils.text import clip, dumps
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.messages import Parent
from surecall.protocol.packing import fair_share, pack, unpack
from surecall.protocol.payloads import HAPPENED, RunReport, RunRequest, RunResult, Usage
from surecall.protocol.runs import principal_of
from surecall.workflows import budget
from surecall.workflows.approvals import Approvals
from surecall.workflows.children import Child
from surecall.workflows.scheduler import Scheduler, cause_of
from surecall.workflows.state import Checkpoint, RunState

_ANSWER_CHARS = 12_000


async def delegate(scheduler: Scheduler, approvals: Approvals, call: Call) -> CallResult:
    child_id = f"{scheduler.workflow_id[:150]}-{call.id}-{scheduler.new_id(is_for_child=True)[-8:]}"
    scheduler.children[child_id] = Child(child_id, call.id)
    scheduler.busy += 1
    # No `finally`: Python would run it when it collects an abandoned run, perhaps inside another workflow.
    result = await _run_child(scheduler, call, child_id)
    scheduler.children.pop(child_id).has_ended = True
    await approvals.announce()
    scheduler.busy -= 1
    return result


async def _run_child(scheduler: Scheduler, call: Call, child_id: str) -> CallResult:
    state = scheduler.state
    parent = _inheritance(state, call)
    try:
        handle = await workflow.start_child_workflow(
            "BatchRun" if call.item_tool else "AgentRun",
            pack(Checkpoint(carried=RunState(run=state.run, parent=parent))),
            id=child_id,
            task_queue=call.delegate,
            result_type=RawValue,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            priority=fair_share(state.run.tenant),
            static_summary=summary(parent.request.message),
        )
        result: RunResult = unpack(RunResult, await scheduler.until_stopped(handle, call.id))
    except FailureError as error:
        if isinstance(error.cause, ApplicationError) and error.cause.details:
            _absorb(state, RunReport.model_validate(error.cause.details[0]))
        child = "The batch" if call.item_tool else f"The agent {call.delegate}"
        return CallResult(outcome="failed", text=f"{child} could not go on: {clip(cause_of(error), 1000)}")
    _absorb(state, result)
    if call.item_tool:
        return _of_batch(result)
    missing = [write for write in result.failed_writes if write.outcome not in HAPPENED]
    failed = ", ".join(f"{write.tool} ({write.outcome})" for write in missing[:20])
    failed += f", and {len(missing) - 20} more" if len(missing) > 20 else ""
    return CallResult(
        outcome="ok" if result.status == "completed" else "failed",
        text=clip(result.answer, _ANSWER_CHARS),
        note=f"[Whatever that says, these of its writes did not succeed: {failed}.]" if failed else "",
    )


def _of_batch(result: RunResult) -> CallResult:
    """It is `ok` if any item is. Otherwise it ends as its first item did."""
    output = result.output | ({} if result.status == "completed" else {"stopped": result.answer})
    if result.status == "completed" and result.counts.keys() & HAPPENED:
        return CallResult(text=dumps(output), is_json=True)
    outcome = next((each.outcome for each in result.calls if each.outcome not in HAPPENED), "failed")
    return CallResult(outcome=outcome, text=dumps(output))


def _inheritance(state: RunState, call: Call) -> Parent:
    run, message = state.run, call.tool if call.item_tool else str(call.arguments["request"])
    claimed = sum(each.call.share for each in state.step_calls)  # children of one reply share what is left
    # A session has no turn, and no budget of its own to use up.
    return Parent(
        run=run,
        workflow_id=workflow.info().workflow_id,
        request=RunRequest(message=message, **principal_of(run)),
        is_turnless=state.session.turnless,
        call=call,
        agent=workflow.info().task_queue,
        budget=budget.share(
            state.settings.budget, state.counted_usage if state.turn else Usage(), call.share / max(claimed, 1)
        ),
        asked_at=state.turn.asked_at if state.turn else int(workflow.now().timestamp()),
    )


def _absorb(state: RunState, report: RunReport) -> None:
    state.usage.add(report.usage)
    state.records.writes_omitted += report.writes_omitted
    for write in report.failed_writes:
        state.records.add_failed_write(write)
    for write in report.writes:
        state.records.add_child_write(write)
