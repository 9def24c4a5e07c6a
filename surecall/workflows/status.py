"""What the query `status` says."""

from surecall.core.waits import DECISION_KINDS
from surecall.protocol.payloads import BatchProgress, Pending, State, Status
from surecall.workflows.scheduler import Scheduler


def status_of(scheduler: Scheduler, pending: list[Pending], phase: State) -> Status:
    state = scheduler.state
    if pending:
        phase = "awaiting_decision" if any(item.kind in DECISION_KINDS for item in pending) else "waiting"
    status = Status(state=phase, pending=pending, turns=state.turns, answer=state.answer, waiting_for=causes(scheduler))
    if batch := state.batch:
        status.batch = BatchProgress(total=batch.total, counts=batch.counts, is_paused=batch.is_paused)
    return status


def causes(scheduler: Scheduler) -> list[str]:
    state = scheduler.state
    found = [f"the store, which is unavailable: {error}" for error in scheduler.store_errors.values()]
    if state.turn and (outage := state.turn.outage) and outage.tries and not state.ending:
        found.append(
            f"the model, which has been unavailable since {outage.since:%Y-%m-%d %H:%M:%S} UTC: {outage.cause}"
        )
    found += [
        f"{each.call.tool}, which waits for {cause}"
        for each in state.open_calls
        if (cause := each.progress.waiting_for)
    ]
    found += ["the end of the batch's pause"] if state.batch and state.batch.is_paused else []
    found += [cause for child in scheduler.children.values() for cause in child.waiting_for]
    return list(dict.fromkeys(found))
