"""Holding the runs' results and their audit against the books."""

from dataclasses import dataclass, field

from surecall.store import audit


@dataclass
class Findings:
    """Each list names the payments or runs that are wrong."""

    payments: int
    duplicates: list = field(default_factory=list)
    lost_runs: list = field(default_factory=list)
    unapproved_writes: list = field(default_factory=list)
    broken_audit_chains: list = field(default_factory=list)
    audit_disagrees_with_books: list = field(default_factory=list)
    result_disagrees_with_books: list = field(default_factory=list)

    @property
    def wrongs(self):
        return {name.replace("_", " "): value for name, value in vars(self).items() if isinstance(value, list)}


def examine(connection, results, books, approved):
    """`results` has None for a run that failed or never ended."""
    found, paid_by_audit, paid_by_result = Findings(len(books)), set(), set()
    for reference, times in books.items():
        if len(times) > 1:
            found.duplicates.append(reference)
        if reference.endswith("dangerous") and times[0] < approved.get(reference, float("inf")):
            found.unapproved_writes.append(reference)
    for id, result in results.items():
        if result is None or result.status != "completed":
            found.lost_runs.append(id)
            continue
        if result.seal is None or audit.verify(connection, result.run_id, result.seal).problem:
            found.broken_audit_chains.append(id)
        paid_by_result |= {call.arguments["reference"] for call in result.calls if call.outcome == "ok"}
        paid_by_audit |= _paid(audit.records(connection, result.run_id))
    found.audit_disagrees_with_books = sorted(paid_by_audit ^ books.keys())
    found.result_disagrees_with_books = sorted(paid_by_result ^ books.keys())
    return found


def _paid(records):
    references = {each.call_id: each.data["arguments"]["reference"] for each in records if each.kind == "proposed"}
    last_outcomes = {each.call_id: each.data["outcome"] for each in records if each.kind == "settled"}
    return {references[call_id] for call_id, outcome in last_outcomes.items() if outcome == "ok"}
