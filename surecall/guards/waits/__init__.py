"""The kinds of wait, by the name that `status.pending[].kind` gives."""

from datetime import datetime

from surecall.guards.waits.approval import ApprovalWait
from surecall.guards.waits.unknown_outcome import UnknownOutcomeWait
from surecall.protocol.payloads import Decision, Pending

WAIT_KINDS = {kind.name: kind for kind in (ApprovalWait(), UnknownOutcomeWait())}


def objection(decision: Decision, pending: Pending | None, starter: str, now: datetime) -> str | None:
    if pending is None:
        return "no call with this id is waiting for a decision"
    return WAIT_KINDS[pending.kind].objection(decision, pending, starter, now)
