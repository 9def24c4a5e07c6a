"""Checking a run's audit, messages and stored results, and its child agents', against the seals that Temporal holds."""

from dataclasses import dataclass, field

from temporalio.client import Client

from surecall.protocol.payloads import Seal
from surecall.store import audit, executions, runs, sealed_rows
from surecall.store.runs import StoredRun
from surecall.store.tenants import TenantStore


@dataclass
class Finding:
    run_id: str
    workflow_id: str
    records: int = 0
    sealed: int = 0  # how many of the records a seal vouches for
    problem: str | None = None
    no_seal: str | None = None  # why none could be had
    changed: int = 0  # the first record that is not as it was written
    not_covered: list[int] = field(default_factory=list)  # records whose message or stored result no seal covers


async def verify(temporal: Client | None, store: TenantStore, run: StoredRun) -> list[Finding]:
    """Of the run's whole family. Children are looked for in Temporal too, so one that was deleted shows."""
    stored = {member.id: member.workflow_id for member in [run, *await store.read(runs.family, run.root_id)]}
    findings = [Finding(*ids) for ids in stored.items()]
    if run.root_id not in stored:
        findings[0].problem = "the run that it worked for was removed"
    for finding in findings:
        seals, children = await _seals_and_children(temporal, finding)
        known = {each.run_id for each in findings}
        findings += [Finding(*ids) for ids in children.items() if ids[0] not in known]
        if finding.run_id not in stored:  # with no seal, it may never have reached the store
            finding.problem = "its records were removed" if seals else None
            continue
        # Each seal counts: an undo that follows a rewrite would seal the rewritten records.
        for seal in list[Seal | None](seals) or [None]:
            checked = await store.read(audit.verify, finding.run_id, seal)
            finding.records, finding.sealed = checked.records, max(finding.sealed, checked.sealed)
            finding.problem, finding.changed = finding.problem or checked.problem, checked.changed
        problem, finding.not_covered = await store.read(sealed_rows.check, finding.run_id)
        finding.problem = finding.problem or problem
    return findings


async def _seals_and_children(temporal: Client | None, finding: Finding) -> tuple[list[Seal], dict[str, str]]:
    """The run's seals and children. Notes in `finding` why its own seal is missing."""
    execution = temporal and await executions.last_execution(temporal, finding.workflow_id, finding.run_id)
    if not temporal or not execution:
        finding.no_seal = "this Temporal namespace does not know the run" if temporal else "Temporal is out of reach"
        return [], {}
    undos = [await executions.describe(temporal, f"undo-{name}") for name in (finding.workflow_id, finding.run_id)]
    reports = [await executions.report(temporal, each) for each in (execution, *undos) if each]
    if not (reports[0] and reports[0].seal and reports[0].run_id == finding.run_id):
        finding.no_seal = "the run is still open" if executions.is_running(execution) else "the run ended without one"
    seals = [each.seal for each in reports if each and each.seal and each.run_id == finding.run_id]
    return seals, await executions.children(temporal, execution, finding.run_id)
