"""The kinds of wait, by the name that `status.pending[].kind` gives."""

from datetime import datetime

from surecall._utils.text import digest
from surecall.guards.voting import missing_votes
from surecall.guards.waits.approval import ApprovalWait
from surecall.guards.waits.unknown_outcome import UnknownOutcomeWait
from surecall.protocol.calls import OpenCall, OpenWait
from surecall.protocol.messages import RunRef
from surecall.protocol.payloads import Briefing, Decision, Pending, Requirement

WAIT_KINDS = {kind.name: kind for kind in (ApprovalWait(), UnknownOutcomeWait())}


def objection(decision: Decision, pending: Pending | None, starter: str, now: datetime) -> str | None:
    if pending is None:
        return "no call with this id is waiting for a decision"
    return WAIT_KINDS[pending.kind].objection(decision, pending, starter, now)


def pending_of(each: OpenCall, wait: OpenWait, workflow_id: str, run: RunRef) -> Pending:
    call, rules = each.call, WAIT_KINDS[wait.kind].rules(each.call)
    missing = [missing_votes(rule, wait.votes, run.user) for rule in rules]
    unmet = [rule for rule, count in zip(rules, missing, strict=True) if count] or rules
    briefing = call.briefing if wait.kind == "approval" else Briefing(detail=wait.detail)
    pending = Pending(
        **dict(briefing),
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
    )
    if len(rules) > 1:
        pending.requirements = [
            Requirement(approvers=rule.approvers, quorum=rule.quorum, met=not count)
            for rule, count in zip(rules, missing, strict=True)
        ]
    if wait.happened:
        pending.conflict = {"happened": [vote.by for vote in wait.happened], "not_happened": pending.votes}
    return pending
