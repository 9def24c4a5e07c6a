"""The kinds of wait: what each shows to people, and which decisions count."""

from datetime import datetime
from typing import Any, NamedTuple

from surecall._utils.text import clip, digest, fold
from surecall.core.machine import Variant
from surecall.core.voting import carries, escalated, may_object, missing_votes, relevant_roles, unentitled_to
from surecall.protocol.calls import ApprovalRule, Call, CallResult, Vote
from surecall.protocol.payloads import Consequence, Decision, Pending, PendingKind, Requirement, Verdict
from surecall.protocol.reasons import Reason, reason
from surecall.protocol.runs import RunRef

_MOST_REMINDERS = 100
_ROUNDING = 0.001


class Poll(Variant):
    """A wait that people end with their votes."""

    votes: list[Vote] = []
    began_at: datetime | None = None
    expires_at: datetime | None = None
    waited: float = 0  # seconds since it began, as of the last event
    noticed: float = 0  # seconds into it, at the last reminder or escalation
    notices: int = 0  # how many of those have been sent
    round: int = 0  # how often a late objection has reopened it


class AwaitingApproval(Poll):
    pass


class AwaitingVerdict(Poll):
    """Its `votes` say that the write did not happen."""

    attempt: str  # the token of the attempt that is in doubt
    cause: Reason
    happened: list[Vote] = []


class AwaitingCompletion(Variant):
    deferral: str
    reference: str
    expires_at: datetime | None = None


class AwaitingAnswer(Variant):
    question: str
    expires_at: datetime | None = None


Wait = AwaitingApproval | AwaitingVerdict | AwaitingCompletion | AwaitingAnswer

_KINDS: dict[type, PendingKind] = {
    AwaitingApproval: "approval",
    AwaitingVerdict: "unknown_outcome",
    AwaitingCompletion: "external",
    AwaitingAnswer: "question",
}
HEADINGS: dict[PendingKind, str] = {
    "approval": "Waiting for approval",
    "unknown_outcome": "Waiting to be told whether this happened",
    "external": "Waiting for a result from outside",
    "question": "Waiting for the user's answer",
}


class Verdicts(NamedTuple):
    yes: Verdict
    no: Verdict
    runs: Verdict  # the one that lets the call run


DECISION_KINDS: dict[PendingKind, Verdicts] = {
    "approval": Verdicts("approve", "reject", "approve"),
    "unknown_outcome": Verdicts("happened", "not_happened", "not_happened"),
}


def kind_of(wait: Wait) -> PendingKind:
    return _KINDS[type(wait)]


def rules_of(call: Call, wait: Wait, starter: str) -> list[ApprovalRule]:
    """Whose votes are needed. A write that only its user confirmed may be settled by an admin too."""
    if not isinstance(wait, Poll):
        return [ApprovalRule()]
    rules = [rule for rule in call.rules if rule.approvers or isinstance(wait, AwaitingApproval)]
    return escalated(rules, wait.waited, starter) or [ApprovalRule()]


def unmet_rules(call: Call, wait: Wait, starter: str) -> list[ApprovalRule]:
    rules, votes = rules_of(call, wait, starter), wait.votes if isinstance(wait, Poll) else []
    return [rule for rule in rules if missing_votes(rule, votes, starter)] or rules


def pending_of(call: Call, wait: Wait, version: int | str, run: RunRef, workflow_id: str) -> Pending:
    """`version` tells this question about the call from those before it."""
    rules, unmet = rules_of(call, wait, run.user), unmet_rules(call, wait, run.user)
    poll = wait if isinstance(wait, Poll) else Poll()
    missing = [missing_votes(rule, poll.votes, run.user) for rule in rules]
    requirements = [
        Requirement(approvers=rule.approvers, quorum=rule.quorum, met=not count)
        for rule, count in zip(rules, missing, strict=True)
    ]
    return Pending(
        **_facts(call, wait),
        call_id=call.id,
        kind=kind_of(wait),
        tool=call.tool,
        arguments=call.arguments,
        runs_as=call.runs_as,
        digest=digest(call.digest, version, *filter(None, [call.preview_digest])),
        digest_required=isinstance(version, int) and version > 1,
        workflow_id=workflow_id,
        tenant=run.tenant,
        approvers=list(dict.fromkeys(role for rule in unmet for role in rule.approvers)),
        confirmer=next((rule.confirmer for rule in unmet if rule.confirmer), ""),
        quorum=rules[0].quorum if len(rules) == 1 else len(poll.votes) + sum(missing),
        requirements=requirements if len(rules) > 1 else [],
        votes=[vote.by for vote in poll.votes],
        expires_at=wait.expires_at,
        escalated=any(0 < (rule.escalate_after or 0) <= poll.waited for rule in unmet),
    )


def _facts(call: Call, wait: Wait) -> dict[str, Any]:
    match wait:
        case AwaitingApproval():
            return dict(call.details)
        case AwaitingVerdict():
            sides = {"happened": wait.happened, "not_happened": wait.votes} if wait.happened else {}
            conflict = {verdict: [vote.by for vote in votes] for verdict, votes in sides.items()}
            return {"detail": str(wait.cause), "cause": wait.cause, "conflict": conflict}
        case AwaitingCompletion():
            return {"reference": wait.reference}
        case AwaitingAnswer():
            return {"question": wait.question}


def overrules(kind: PendingKind, decision: Decision) -> bool:
    """Whether the decision stops the call from running in its current form, and so overrides earlier votes."""
    verdicts = DECISION_KINDS.get(kind, ())
    is_edit = decision.arguments is not None
    return decision.verdict in verdicts and (decision.verdict != DECISION_KINDS[kind].runs or is_edit)


def user_name(starter: str) -> str:
    return starter or "the user"


def is_withdrawal(decision: Decision, starter: str) -> bool:
    """The run's user may always reject their own call, whoever must approve it and however it has changed."""
    return decision.verdict == "reject" and decision.arguments is None and fold(decision.by) == fold(user_name(starter))


def objection(decision: Decision, pending: Pending | None, starter: str, now: datetime) -> Reason | None:
    """Returns the reason why a decision does not count, if it does not."""
    if pending is None:
        return reason("not_waiting")
    if decision.tenant not in (None, pending.tenant):
        return reason("other_tenant")
    if pending.kind in DECISION_KINDS and is_past(pending, now):
        return reason("decision_too_late")
    if decision.verdict not in DECISION_KINDS.get(pending.kind, ()):
        return reason(f"waits_for_{pending.kind}")
    if decision.digest != pending.digest and (decision.digest or pending.digest_required):
        return reason("digest_changed" if decision.digest else "digest_required")
    if decision.arguments is not None and decision.verdict != "approve":
        return reason("edit_without_approval")
    is_plain_vote = not overrules(pending.kind, decision)
    refusal = unentitled_to(pending, decision.by, decision.roles, starter)
    if refusal and (is_plain_vote or not may_object(pending, decision.by, decision.roles, starter)):
        return refusal
    if is_plain_vote and fold(decision.by) in map(fold, pending.votes):
        return reason("already_voted", name=decision.by)
    return None


def is_past(pending: Pending, moment: datetime) -> bool:
    return pending.expires_at is not None and moment >= pending.expires_at


def vote_of(decision: Decision, rules: list[ApprovalRule]) -> Vote:
    return Vote(by=decision.by, roles=relevant_roles(decision.roles, rules))


def without(votes: list[Vote], person: str) -> list[Vote]:
    return [vote for vote in votes if fold(vote.by) != fold(person)]


def with_given_reason(why: Reason, decision: Decision) -> Reason:
    return why.and_also(reason("given_reason", reason=clip(decision.reason, 1000)) if decision.reason else None)


def tally(call: Call, wait: AwaitingVerdict, decision: Decision, starter: str) -> tuple[AwaitingVerdict, Consequence]:
    """Counts a verdict on a write in doubt. Either verdict needs the quorum of the write's approval."""
    rules = rules_of(call, wait, starter)
    sides = {"happened": without(wait.happened, decision.by), "votes": without(wait.votes, decision.by)}
    side = sides["happened" if decision.verdict == "happened" else "votes"]
    side.append(vote_of(decision, rules))
    wait = wait.model_copy(update=sides)
    if carries(rules, side, starter):
        return wait, "happened" if decision.verdict == "happened" else "not_happened"
    return wait, "conflict" if wait.votes and wait.happened else "more_votes"


def confirmation(wait: AwaitingVerdict, decision: Decision) -> CallResult:
    """Stands in for the result of a write that people found to have happened."""
    dissent = reason("dissent", names=", ".join(vote.by for vote in wait.votes)) if wait.votes else ""
    confirmed = reason("confirmed_by", name=" and ".join(vote.by for vote in wait.happened), dissent=dissent)
    return CallResult.because("ok", with_given_reason(confirmed, decision), lost=True)


def next_notice(call: Call, wait: AwaitingApproval | AwaitingVerdict, starter: str) -> float | None:
    """Returns when the next reminder or escalation is due, in seconds from the start of the wait."""
    rules = unmet_rules(call, wait, starter)
    times = [rule.escalate_after for rule in rules if rule.escalate_after and rule.escalate_after > wait.noticed]
    if wait.notices < _MOST_REMINDERS:
        times += [((wait.noticed + _ROUNDING) // rule.remind + 1) * rule.remind for rule in rules if rule.remind]
    return min(times, default=None)
