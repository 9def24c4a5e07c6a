"""Loading a call for those who follow it: as it waits, or as it was when its wait ended."""

from dataclasses import dataclass

from sqlalchemy import Connection

from surecall.core.waits import DECISION_KINDS
from surecall.protocol.payloads import ApprovalDetails, Waiting
from surecall.store import inbox, pending, recipients
from surecall.store.call_records import CallRecords
from surecall.store.followers import Follower


@dataclass(frozen=True)
class Standing:
    call: Waiting  # with an `ending` once it no longer waits
    records: CallRecords

    @property
    def outcome(self) -> str:
        return self.records.known


def standing(connection: Connection, follower: Follower) -> Standing | None:
    """Returns None if the call has been erased."""
    run_id, call_id = follower.run_id, follower.call_id
    records = inbox.records_of_call(connection, run_id, call_id) or CallRecords(call_id, "", 0)
    if (call := pending.get(connection, call_id)) and call.kind in DECISION_KINDS:
        return Standing(call, records)
    if (call := recipients.as_asked(connection, run_id, call_id, follower.digest)) is None:
        return None
    call.notice, (call.ending, call.votes) = "ended", records.ending(call.kind)
    if edit := records.last("edited"):  # the last edit may have been approved at once, and so never have waited
        changed = {"arguments": edit.get("arguments", {}), "runs_as": edit.get("runs_as"), "digest_required": True}
        return Standing(call.model_copy(update={**dict(ApprovalDetails()), **changed, "batch": call.batch}), records)
    return Standing(call, records)
