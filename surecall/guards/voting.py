"""Whose decision counts. Both the workflow and the tool's activity ask here."""

from collections.abc import Sequence

from surecall._utils.text import fold
from surecall.guards.permissions import shares_a_role
from surecall.protocol.messages import ApprovalRule, Vote
from surecall.protocol.payloads import Pending


def unentitled(approvers: Sequence[str], by: str, roles: Sequence[str], starter: str) -> str | None:
    if not approvers:
        return None
    if not shares_a_role(approvers, roles):
        return f"only the role {' or '.join(approvers)} may decide this call"
    if fold(by) == fold(starter):
        return "the person who started the run may not decide this call"
    return None


def unentitled_to(pending: Pending, by: str, roles: Sequence[str], starter: str) -> str | None:
    """Why this person may not answer this call."""
    if pending.confirmer and fold(by) == fold(pending.confirmer):
        return None
    if pending.confirmer and not pending.approvers:
        return f"only {pending.confirmer} may confirm this call"
    return unentitled(pending.approvers, by, roles, starter)


def carries(rule: ApprovalRule, votes: Sequence[Vote], starter: str) -> bool:
    people = {fold(vote.by) for vote in votes if not unentitled(rule.approvers, vote.by, vote.roles, starter)}
    return len(people) >= rule.quorum


def relevant_roles(roles: list[str], rule: ApprovalRule) -> list[str]:
    """Keeps a vote small, yet able to meet a rule that a deployment has changed."""
    wanted = set(map(fold, rule.approvers))
    return sorted(roles, key=lambda role: fold(role) not in wanted)[:16]
