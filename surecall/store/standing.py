"""Where a call stands for those who follow it: whether it still waits for a decision, and if not, why."""

from dataclasses import dataclass

from sqlalchemy import Connection

from surecall.core.waits import DECISION_KINDS
from surecall.protocol.payloads import HAPPENED, ApprovalDetails, Ending, Waiting
from surecall.store import inbox, pending, recipients
from surecall.store.followers import Follower
from surecall.store.timeline import CallRecords

_BY_CONSEQUENCE: dict[tuple[str, str], Ending] = {
    ("approval", "approved"): "approved",
    ("approval", "rejected"): "rejected",
    ("unknown_outcome", "happened"): "happened",
    ("unknown_outcome", "retry"): "not_happened",
    ("unknown_outcome", "not_happened"): "not_happened",
}


@dataclass(frozen=True)
class Standing:
    call: Waiting  # with an `ending` once it no longer waits
    records: CallRecords

    @property
    def outcome(self) -> str:
        return self.records.late_outcome or self.records.outcome


def standing(connection: Connection, follower: Follower) -> Standing | None:
    """Returns None if the call has been erased."""
    run_id, call_id = follower.run_id, follower.call_id
    records = inbox.records_of_call(connection, run_id, call_id) or CallRecords(call_id, "", 0)
    if (call := pending.get(connection, call_id)) and call.kind in DECISION_KINDS:
        return Standing(call, records)
    if (call := recipients.as_asked(connection, run_id, call_id, follower.digest)) is None:
        return None
    found = Standing(call, records)
    last = next((each.data for each in reversed(records.decisions)), {})
    call.notice, call.ending = "ended", _BY_CONSEQUENCE.get((call.kind, str(last.get("follows")))) or _undecided(found)
    verdict = last.get("verdict") if (call.kind, last.get("follows")) in _BY_CONSEQUENCE else None
    names = (str(each.data.get("by")) for each in records.decisions if verdict and each.data.get("verdict") == verdict)
    call.votes = list(dict.fromkeys(names))
    if edit := records.last("edited"):  # the last edit may have been approved at once, and so never have waited
        changed = {"arguments": edit.get("arguments", {}), "runs_as": edit.get("runs_as"), "digest_required": True}
        return Standing(call.model_copy(update={**dict(ApprovalDetails()), **changed, "batch": call.batch}), records)
    return found


def _undecided(found: Standing) -> Ending:
    if found.call.kind == "unknown_outcome" and found.outcome in (*HAPPENED, "failed"):
        return "happened" if found.outcome in HAPPENED else "not_happened"
    return "expired" if found.outcome in ("expired", "outcome_unknown") else "withdrawn"
