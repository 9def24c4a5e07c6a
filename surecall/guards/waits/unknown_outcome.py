"""A write in doubt waits for people to say whether it happened."""

from typing import Any

from surecall.guards.voting import carries, escalated
from surecall.guards.waits.decision import DecisionKind, given_reason, without
from surecall.protocol.calls import ApprovalRule, Call, CallResult, OpenCall, OpenWait
from surecall.protocol.payloads import Consequence, Decision
from surecall.protocol.runs import RunSettings


class UnknownOutcomeWait(DecisionKind):
    name, yes, no, vote = "unknown_outcome", "happened", "not_happened", "not_happened"
    heading = "Waiting to be told whether this happened"
    notice = {"en": "Surecall: did {} happen?", "zh": "Surecall：请核实 {} 是否生效"}
    ended_by = "happened or not_happened"
    admins_may_answer = True

    def rules(self, call: Call, wait: OpenWait, starter: str) -> list[ApprovalRule]:
        return escalated([rule for rule in call.rules if rule.approvers], wait.waited, starter) or [ApprovalRule()]

    def facts(self, call: Call, wait: OpenWait) -> dict[str, Any]:
        return {"detail": wait.detail}

    def timeout(self, call: Call, settings: RunSettings) -> float:
        return super().timeout(call, settings) or settings.unknown_outcome_timeout

    def answer(self, each: OpenCall, decision: Decision, starter: str) -> Consequence:
        """One person's `happened` is enough, unless another disagrees. Then each side needs the quorum."""
        wait = each.question
        assert wait is not None
        rules = self.rules(each.call, wait, starter)
        wait.votes, wait.happened = without(wait.votes, decision.by), without(wait.happened, decision.by)
        side = wait.happened if decision.verdict == "happened" else wait.votes
        self.add_vote(each, side, decision, starter)
        is_disputed = bool(wait.votes and wait.happened)
        if not carries(rules, side, starter) and (is_disputed or side is wait.votes):
            return "conflict" if is_disputed else "more_votes"
        each.question = None
        if side is wait.votes:
            each.released, each.is_scheduled, each.not_happened = wait, False, wait.claim
            return "retry"
        doubters = f" {', '.join(vote.by for vote in wait.votes)} disagreed." if is_disputed else ""
        text = (
            f"{decision.by} confirmed that this call happened.{doubters} Its result was lost.{given_reason(decision)}"
        )
        each.ending, each.happened = CallResult(text=text, lost=True), True
        return "happened"
