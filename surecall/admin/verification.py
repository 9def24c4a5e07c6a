"""Checking a run's audit, messages and stored results, and its child agents', against the seals that Temporal holds."""

from dataclasses import dataclass, field

from temporalio.client import Client

from surecall.admin.requests import first_request
from surecall.protocol import records
from surecall.protocol.payloads import Seal
from surecall.protocol.reasons import Reason, reason, several
from surecall.store import audit, behind, executions, runs, sealed_rows
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore


@dataclass
class Finding:
    run_id: str
    workflow_id: str
    records: int = 0
    sealed: int = 0  # how many of the records a seal vouches for
    problem: Reason | None = None
    no_seal: Reason | None = None  # why none could be had
    changed: int = 0  # the first record that is not as it was written
    all_changed: list[int] = field(default_factory=list)
    not_covered: list[int] = field(default_factory=list)  # records whose message or stored result no seal covers
    is_erased: bool = False  # so its seal is the one that the erasure left


def erasure_id(run_id: str) -> str:
    return f"erased-{run_id}"


async def verify(temporal: Client | None, store: TenantStore, run: StoredRun) -> list[Finding]:
    """Of the run's whole family. Children are looked for in Temporal too, so one that was deleted shows."""
    stored = {member.id: member for member in [run, *await store.read(runs.family, run.root_id)]}
    findings = [Finding(member.id, member.workflow_id) for member in stored.values()]
    if run.root_id not in stored:
        findings[0].problem = reason("parent_removed")
    for finding in findings:
        finding.is_erased = await store.read(audit.has, finding.run_id, records.Erased.kind)
        seals, children = await _seals_and_children(temporal, finding, stored.get(finding.run_id))
        known = {each.run_id for each in findings}
        findings += [Finding(*ids) for ids in children.items() if ids[0] not in known]
        if finding.run_id not in stored:  # with no seal, it may never have reached the store
            finding.problem = reason("records_removed") if seals else None
            continue
        # Each seal counts: an undo that follows a rewrite would seal the rewritten records.
        for seal in list[Seal | None](seals) or [None]:
            checked = await store.read(audit.verify, finding.run_id, seal)
            finding.records, finding.sealed = checked.records, max(finding.sealed, checked.sealed)
            finding.problem = finding.problem or checked.problem
        is_short = finding.problem and finding.problem.code in ("records_cut", "records_rewritten")
        if is_short and await store.read(behind.was_recovered, finding.run_id):
            finding.problem, finding.sealed, finding.no_seal = None, 0, reason("records_lost")
        beside = await store.read(sealed_rows.check, finding.run_id)
        # What a changed record says of the run's own row is no longer evidence.
        problems = {str(why): why for number, why in beside.problems if number or not finding.problem}
        if reasons := [*filter(None, [finding.problem]), *problems.values()]:
            finding.problem = several(reasons)
        finding.all_changed = sorted({*checked.changed, *(number for number, _ in beside.problems)} - {0})
        finding.changed, finding.not_covered = min(finding.all_changed, default=0), beside.not_covered
    return findings


async def _seals_and_children(
    temporal: Client | None, finding: Finding, run: StoredRun | None
) -> tuple[list[Seal], dict[str, str]]:
    """The seals and children of the run, and of its undos and resumes. Notes in `finding` why its last has none."""
    first = (finding.workflow_id, finding.run_id)
    last = run.execution if run else first
    execution = temporal and await executions.last_execution(temporal, *last)
    if temporal and finding.is_erased and await executions.describe(temporal, erasure_id(finding.run_id)):
        return [Seal(**(await first_request(temporal, erasure_id(finding.run_id)))[1])], {}
    if finding.is_erased and execution:  # `forget` would have deleted it, and left a seal in its place
        finding.problem = reason("erasure_unknown")
    if not temporal or not execution:
        unknown = "history_expired" if run and run.status != "open" else "run_unknown_to_temporal"
        finding.no_seal = reason(unknown if temporal else "temporal_unreachable")
        return [], {}
    others = [await executions.describe(temporal, f"{verb}-{name}") for verb in ("undo", "resume") for name in first]
    others += [await executions.last_execution(temporal, *first)] if last != first else []
    seals, children = [], await executions.children(temporal, execution, last[1])
    for each in {each.run_id: each for each in (execution, *others) if each}.values():
        report = await executions.report(temporal, each)
        if report and report.seal and report.run_id == finding.run_id:
            seals.append(report.seal)
            if each.run_id != execution.run_id:
                children |= await executions.children(temporal, each, each.raw_info.first_run_id)
        elif each.run_id == execution.run_id:
            finding.no_seal = reason("seal_not_yet") if executions.is_running(each) else reason("seal_missing")
    return seals, children
