"""A run's result, or its failure."""

from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from surecall._utils.text import clip
from surecall.protocol.errors import RUN_FAILED
from surecall.protocol.packing import pack
from surecall.protocol.payloads import HAPPENED, SUCCEEDED, CallRecord, RunEnded, RunReport, RunResult, Seal
from surecall.protocol.runs import RunSettings
from surecall.workflows import ui_details
from surecall.workflows.state import Ending, OpenCall, RunState

_PAYLOAD_BYTES = 500_000


def conclude(state: RunState, ending: Ending) -> RawValue:
    """Builds the workflow's result, or raises if the run failed."""
    report = _report(state)
    if ending.status == "failed":
        raise ApplicationError(ending.reason, _within_limit(report), type=RUN_FAILED, non_retryable=True)
    if ending.status == "completed":
        return _within_limit(
            RunResult(
                **dict(report),
                status="completed",
                answer=state.answer,
                output=state.output,
                output_handle=state.output_handle,
            )
        )
    answer = f"{ending.reason} {ui_details.what_was_done(state, report.writes)}"
    output = state.output if state.batch else None
    return _within_limit(RunResult(**dict(report), status=ending.status, answer=answer, output=output))


def for_hooks(state: RunState, ending: Ending, workflow_id: str, agent: str) -> RunEnded:
    run, answer = state.run, state.answer if ending.status == "completed" else ending.reason
    who = {"workflow_id": workflow_id, "agent": agent, "user": run.user, "tenant": run.tenant}
    ended = RunEnded(**dict(_report(state)), status=ending.status, answer=answer, **who)
    _within_limit(ended)
    return ended


def _report(state: RunState) -> RunReport:
    """Lists the writes from the ledger, or from the run's own state if the ledger could not be read."""
    records, closed = state.records, state.seal
    if closed and closed.writes is not None:
        writes, omitted, in_doubt = closed.writes, closed.writes_omitted, closed.in_doubt
    else:
        own = [each for each in records.calls if each.is_write and each.outcome in HAPPENED and not each.repeat_of]
        writes, omitted, in_doubt = [*own, *records.child_writes], records.writes_omitted, []
    happened, listed = {each.call_id for each in writes}, {each.call_id for each in records.failed_writes}
    failed = [each for each in records.failed_writes if each.call_id not in happened or each.outcome in HAPPENED]
    return RunReport(
        calls=records.calls,
        usage=state.usage,
        failed_writes=failed + [each for each in in_doubt if each.call_id not in listed],
        calls_omitted=records.omitted,
        writes=writes,
        writes_omitted=omitted,
        not_undone=records.not_undone,
        run_id=state.run.id,
        counts=records.counts,
        batch=records.batch,
        seal=closed and Seal(records=closed.records, hash=closed.hash),
    )


def not_reached(state: RunState) -> list[CallRecord]:
    """The writes that an undo never came to. If the ledger cannot be read, the run's own records stand in."""
    if state.seal:
        return state.seal.not_reached
    records = state.records
    tried = [(each.tool.removesuffix(".undo"), each.arguments) for each in records.calls if each.tool.endswith(".undo")]
    listed = {each.call_id for each in records.not_undone}
    made = (each for each in _report(state).writes if not each.tool.endswith(".undo") and each.call_id not in listed)
    return [each for each in made if (each.tool, each.arguments) not in tried]


def record_of(each: OpenCall, settings: RunSettings) -> CallRecord:
    call, settled = each.call, each.settled
    assert settled is not None
    record = call.record(settled.outcome, "" if settled.outcome in SUCCEEDED else clip(str(settled.result), 500))
    record.effect, record.repeat_of = settled.effect or call.effect or settings.writes.get(call.tool), settled.repeat_of
    record.would = settled.would
    return record


def _within_limit(report: RunReport) -> RawValue:
    """Shortens `calls` until the report fits in a payload.

    Each list is bounded, but their sum can still be too large.
    """
    while True:
        cuts = (("writes", report.writes_omitted, "writes --run"), ("calls", report.calls_omitted, "audit"))
        report.note = " ".join(
            f"{count} more {what} are not listed here: see `surecall {command} {report.run_id}`."
            for what, count, command in cuts
            if count
        )
        if len((packed := pack(report)).payload.data) <= _PAYLOAD_BYTES or not report.calls:
            return packed
        kept = len(report.calls) // 2
        report.calls, report.calls_omitted = report.calls[:kept], report.calls_omitted + len(report.calls) - kept
