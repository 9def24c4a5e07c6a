"""The kinds of wait, by the name that `status.pending[].kind` gives."""

from datetime import datetime

from surecall._utils.text import digest
from surecall.guards.voting import missing_votes
from surecall.guards.waits.approval import ApprovalWait
from surecall.guards.waits.decision import DecisionKind
from surecall.guards.waits.external import ExternalWait
from surecall.guards.waits.question import QuestionWait
from surecall.guards.waits.unknown_outcome import UnknownOutcomeWait
from surecall.protocol.calls import ApprovalRule, Call, OpenCall, OpenWait
from surecall.protocol.payloads import Decision, Pending, Requirement
from surecall.protocol.runs import RunRef

WAIT_KINDS = {kind.name: kind for kind in (ApprovalWait(), UnknownOutcomeWait(), ExternalWait(), QuestionWait())}
DECISION_KINDS = {name: kind for name, kind in WAIT_KINDS.items() if isinstance(kind, DecisionKind)}


def objection(decision: Decision, pending: Pending | None, starter: str, now: datetime) -> str | None:
    if pending is None:
        return "no call with this id is waiting for a decision"
    return WAIT_KINDS[pending.kind].objection(decision, pending, starter, now)


def unmet_rules(call: Call, wait: OpenWait, starter: str) -> list[ApprovalRule]:
    rules = WAIT_KINDS[wait.kind].rules(call, wait, starter)
    return [rule for rule in rules if missing_votes(rule, wait.votes, starter)] or rules


def pending_of(each: OpenCall, wait: OpenWait, workflow_id: str, run: RunRef) -> Pending:
    call, kind = each.call, WAIT_KINDS[wait.kind]
    rules, unmet = kind.rules(call, wait, run.user), unmet_rules(call, wait, run.user)
    missing = [missing_votes(rule, wait.votes, run.user) for rule in rules]
    pending = Pending(
        **kind.facts(call, wait),
        call_id=call.id,
        kind=wait.kind,
        tool=call.tool,
        arguments=call.arguments,
        runs_as=call.runs_as,
        digest=digest(call.digest, each.versions, *filter(None, [call.preview_digest])),
        digest_required=each.versions > 1,
        workflow_id=workflow_id,
        tenant=run.tenant,
        approvers=list(dict.fromkeys(role for rule in unmet for role in rule.approvers)),
        confirmer=next((rule.confirmer for rule in unmet if rule.confirmer), ""),
        quorum=rules[0].quorum if len(rules) == 1 else len(wait.votes) + sum(missing),
        votes=[vote.by for vote in wait.votes],
        expires_at=wait.expires_at,
        escalated=any(0 < (rule.escalate_after or 0) <= wait.waited for rule in unmet),
    )
    if len(rules) > 1:
        pending.requirements = [
            Requirement(approvers=rule.approvers, quorum=rule.quorum, met=not count)
            for rule, count in zip(rules, missing, strict=True)
        ]
    if wait.happened:
        pending.conflict = {"happened": [vote.by for vote in wait.happened], "not_happened": pending.votes}
    return pending
