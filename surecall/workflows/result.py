"""A run's result, or its failure."""

from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from surecall._utils.text import clip
from surecall.protocol.calls import OpenCall
from surecall.protocol.messages import RUN_FAILED
from surecall.protocol.packing import pack
from surecall.protocol.payloads import CallRecord, RunReport, RunResult
from surecall.workflows import ui_details
from surecall.workflows.state import Ending, RunState

_PAYLOAD_BYTES = 500_000


def conclude(state: RunState, ending: Ending) -> RawValue:
    """Raises for a run that failed."""
    records = state.records
    report = RunReport(
        calls=records.calls,
        usage=state.usage,
        failed_writes=records.failed_writes,
        calls_omitted=records.omitted,
        not_undone=records.not_undone,
        run_id=state.run.id,
        seal=state.seal,
    )
    if ending.status == "failed":
        raise ApplicationError(ending.reason, _within_limit(report), type=RUN_FAILED, non_retryable=True)
    if ending.status == "completed":
        return _within_limit(RunResult(**dict(report), status="completed", answer=state.answer, output=state.output))
    answer = f"{ending.reason} {ui_details.what_was_done(state)}"
    return _within_limit(RunResult(**dict(report), status=ending.status, answer=answer))


def record_of(each: OpenCall) -> CallRecord:
    call, settled = each.call, each.settled
    assert settled is not None
    error = "" if settled.outcome == "ok" else clip(str(settled.result), 500)
    return CallRecord(
        call_id=call.id,
        tool=call.tool,
        arguments=call.arguments,
        outcome=settled.outcome,
        effect=call.effect,
        error=error,
    )


def _within_limit(report: RunReport) -> RawValue:
    """Every list is bounded, but all at their bounds together would not fit."""
    while len((packed := pack(report)).payload.data) > _PAYLOAD_BYTES and report.calls:
        kept = len(report.calls) // 2
        report.calls, report.calls_omitted = report.calls[:kept], report.calls_omitted + len(report.calls) - kept
    return packed
