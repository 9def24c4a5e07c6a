"""Whose decision counts. Both the workflow and the tool's activity ask here."""

from collections.abc import Sequence
from datetime import datetime

from surecall._utils.text import fold
from surecall.protocol.messages import ApprovalRule, Vote
from surecall.protocol.payloads import Decision, Pending

_VERDICTS = {"approval": ("approve", "reject"), "unknown_outcome": ("happened", "not_happened")}


def unentitled(approvers: Sequence[str], by: str, roles: Sequence[str], starter: str) -> str | None:
    if not approvers:
        return None
    if not set(map(fold, approvers)) & set(map(fold, roles)):
        return f"only the role {' or '.join(approvers)} may decide this call"
    if fold(by) == fold(starter):
        return "the person who started the run may not decide this call"
    return None


def carries(rule: ApprovalRule, votes: Sequence[Vote], starter: str) -> bool:
    people = {fold(vote.by) for vote in votes if not unentitled(rule.approvers, vote.by, vote.roles, starter)}
    return len(people) >= rule.quorum


def objection(decision: Decision, pending: Pending | None, starter: str, now: datetime) -> str | None:
    """Why a decision changes nothing."""
    if pending is None:
        return "no call with this id is waiting for a decision"
    if pending.expires_at is not None and now >= pending.expires_at:
        return "the time for this decision has run out"
    if decision.verdict not in _VERDICTS[pending.kind]:
        return f"this call waits for {' or '.join(_VERDICTS[pending.kind])}"
    if decision.digest and decision.digest != pending.digest:
        return "the call has changed since this digest was taken: look at it again"
    if pending.digest_required and not decision.digest:
        return "the call was edited or is pending again, so a decision must carry its digest"
    if decision.arguments is not None and decision.verdict != "approve":
        return "only an approval can carry arguments"
    if reason := unentitled(pending.approvers, decision.by, decision.roles, starter):
        return reason
    is_plain_vote = decision.verdict in ("approve", "not_happened") and decision.arguments is None
    if is_plain_vote and fold(decision.by) in map(fold, pending.votes):
        return f"{decision.by} has already voted"
    return None
