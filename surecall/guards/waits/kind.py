"""What every kind of wait must say."""

from abc import ABC, abstractmethod
from datetime import datetime

from surecall._utils.text import clip, fold
from surecall.guards.voting import carries, relevant_roles, unentitled
from surecall.protocol.calls import OpenCall
from surecall.protocol.messages import ApprovalRule, CallResult, RunSettings, Vote
from surecall.protocol.payloads import Decision, Pending, PendingKind, Verdict


class WaitKind(ABC):
    """Says who may answer a wait and what an answer means. `workflows/approvals.py` does the waiting."""

    name: PendingKind
    yes: Verdict
    no: Verdict
    vote: Verdict  # the one of those that needs the approval's quorum
    heading: str
    notice: dict[str, str]  # a notifier's first line, by language
    admins_may_answer = False  # where the call has no approvers

    def timeout(self, rule: ApprovalRule, settings: RunSettings) -> float | None:
        return rule.expires

    def objection(self, decision: Decision, pending: Pending, starter: str, now: datetime) -> str | None:
        """Why a decision changes nothing."""
        if pending.expires_at is not None and now >= pending.expires_at:
            return "the time for this decision has run out"
        if decision.verdict not in (self.yes, self.no):
            return f"this call waits for {self.yes} or {self.no}"
        if decision.digest and decision.digest != pending.digest:
            return "the call has changed since this digest was taken: look at it again"
        if pending.digest_required and not decision.digest:
            return "the call was edited or is pending again, so a decision must carry its digest"
        if decision.arguments is not None and decision.verdict != "approve":
            return "only an approval can carry arguments"
        if reason := unentitled(pending.approvers, decision.by, decision.roles, starter):
            return reason
        is_plain_vote = decision.verdict == self.vote and decision.arguments is None
        if is_plain_vote and fold(decision.by) in map(fold, pending.votes):
            return f"{decision.by} has already voted"
        return None

    @abstractmethod
    def answer(self, each: OpenCall, decision: Decision, starter: str) -> bool:
        """Applies a decision that counts. True ends the wait."""

    def expire(self, each: OpenCall) -> None:
        """For a write, what the ledger knows is reported in place of this."""
        each.ending = CallResult(outcome="expired", text="Nobody approved this call in time, so it did not run.")


def count_vote(each: OpenCall, votes: list[Vote], decision: Decision, starter: str) -> bool:
    """Whether the quorum is now met. An edit can call for other approvers than its author."""
    rule = each.call.rule or ApprovalRule()
    if not unentitled(rule.approvers, decision.by, decision.roles, starter):
        votes.append(Vote(by=decision.by, roles=relevant_roles(decision.roles, rule)))
    return carries(rule, votes, starter)


def given_reason(decision: Decision) -> str:
    return f" The reason: {clip(decision.reason, 1000)}" if decision.reason else ""
