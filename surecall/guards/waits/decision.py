"""The waits that people end with a decision."""

from abc import abstractmethod
from datetime import datetime

from surecall._utils.text import clip, fold
from surecall.guards.voting import escalated, may_object, relevant_roles, unentitled, unentitled_to
from surecall.guards.waits.kind import WaitKind
from surecall.protocol.calls import ApprovalRule, Call, CallResult, OpenCall, OpenWait, Vote
from surecall.protocol.payloads import Consequence, Decision, Pending, Verdict
from surecall.protocol.runs import RunSettings


class DecisionKind(WaitKind):
    is_decision = True
    yes: Verdict
    no: Verdict
    vote: Verdict  # the verdict that needs the approval's quorum

    def rules(self, call: Call, wait: OpenWait, starter: str) -> list[ApprovalRule]:
        return escalated(call.rules, wait.waited, starter) or [ApprovalRule()]

    def timeout(self, call: Call, settings: RunSettings) -> float | None:
        return min((rule.expires for rule in call.rules if rule.expires), default=None)

    def overrules(self, decision: Decision) -> bool:
        return decision.verdict in (self.yes, self.no) and (
            decision.verdict != self.vote or decision.arguments is not None
        )

    def objection(self, decision: Decision, pending: Pending, starter: str, now: datetime) -> str | None:
        if pending.expires_at is not None and now >= pending.expires_at:
            return "the time for this decision has run out"
        if decision.verdict not in (self.yes, self.no):
            return super().objection(decision, pending, starter, now)
        if decision.digest and decision.digest != pending.digest:
            return "the call has changed since this digest was taken: look at it again"
        if pending.digest_required and not decision.digest:
            return "the call was edited or is pending again, so a decision must carry its digest"
        if decision.arguments is not None and decision.verdict != "approve":
            return "only an approval can carry arguments"
        reason = unentitled_to(pending, decision.by, decision.roles, starter)
        if reason and not (self.overrules(decision) and may_object(pending, decision.by, decision.roles, starter)):
            return reason
        is_plain_vote = decision.verdict == self.vote and decision.arguments is None
        if is_plain_vote and fold(decision.by) in map(fold, pending.votes):
            return f"{decision.by} has already voted"
        return None

    @abstractmethod
    def answer(self, each: OpenCall, decision: Decision, starter: str) -> Consequence:
        """Applies a decision that counts. To end the wait, it sets `each.question` to None."""

    def expire(self, each: OpenCall, wait: OpenWait) -> None:
        """Ends the call. For a write, the ledger's record takes precedence over this result."""
        each.ending = CallResult(outcome="expired", text="Nobody approved this call in time, so it did not run.")

    def add_vote(self, each: OpenCall, votes: list[Vote], decision: Decision, starter: str) -> bool:
        """Adds a vote, and returns whether it counts. It does not if an edit has moved the call to other approvers."""
        assert each.question is not None
        rules = self.rules(each.call, each.question, starter)
        if all(unentitled(rule, decision.by, decision.roles, starter) for rule in rules):
            return False
        votes.append(Vote(by=decision.by, roles=relevant_roles(decision.roles, rules)))
        return True


def without(votes: list[Vote], person: str) -> list[Vote]:
    return [vote for vote in votes if fold(vote.by) != fold(person)]


def given_reason(decision: Decision) -> str:
    return f" The reason: {clip(decision.reason, 1000)}" if decision.reason else ""
