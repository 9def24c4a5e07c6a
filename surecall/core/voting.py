"""Deciding whose vote counts. The workflow, the tool's activity, the commands and the console all use this."""

from collections.abc import Sequence

from surecall._utils.text import fold
from surecall.guards.permissions import shares_a_role
from surecall.protocol.calls import ApprovalRule, Vote
from surecall.protocol.payloads import Pending
from surecall.protocol.reasons import Reason, reason


def unentitled(rule: ApprovalRule, by: str, roles: Sequence[str], starter: str) -> Reason | None:
    """Returns the reason why this person's vote does not count towards the rule, or None if it does."""
    if rule.confirmer and fold(by) == fold(rule.confirmer):
        return None
    if not rule.approvers:
        return reason("not_the_user", name=rule.confirmer) if rule.confirmer else None
    if not shares_a_role(rule.approvers, roles):
        return reason("lacks_role", roles=" or ".join(rule.approvers))
    if fold(by) == fold(starter):
        return reason("own_call")
    return None


def unentitled_to(pending: Pending, by: str, roles: Sequence[str], starter: str) -> Reason | None:
    """Returns the reason why this person may not decide this call, or None if they may."""
    return unentitled(ApprovalRule(approvers=pending.approvers, confirmer=pending.confirmer), by, roles, starter)


def may_object(pending: Pending, by: str, roles: Sequence[str], starter: str) -> bool:
    """Whether this person may reject or edit the call. They still may after their own approval is complete."""
    rules = (
        ApprovalRule(approvers=each.approvers, confirmer="" if each.approvers else starter)
        for each in pending.requirements
    )
    return any(not unentitled(rule, by, roles, starter) for rule in rules)


def escalated(rules: Sequence[ApprovalRule], waited: float, starter: str) -> list[ApprovalRule]:
    """Returns the rules that apply after `waited` seconds. Escalation adds approvers, and removes none."""
    return [
        rule.model_copy(
            update={"approvers": [*rule.approvers, *rule.escalate_to], "confirmer": "" if rule.approvers else starter}
        )
        if rule.escalate_after and waited >= rule.escalate_after
        else rule
        for rule in rules
    ]


def missing_votes(rule: ApprovalRule, votes: Sequence[Vote], starter: str) -> int:
    people = {fold(vote.by) for vote in votes if not unentitled(rule, vote.by, vote.roles, starter)}
    return max(0, rule.quorum - len(people))


def carries(rules: Sequence[ApprovalRule], votes: Sequence[Vote], starter: str) -> bool:
    return not any(missing_votes(rule, votes, starter) for rule in rules)


def relevant_roles(roles: list[str], rules: Sequence[ApprovalRule]) -> list[str]:
    """Keeps at most 16 roles, with the wanted ones first. The others may matter if a deployment changes the rule."""
    wanted = {fold(role) for rule in rules for role in rule.approvers}
    return sorted(roles, key=lambda role: fold(role) not in wanted)[:16]
