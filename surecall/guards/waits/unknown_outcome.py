"""A write in doubt waits for people to say whether it happened."""

from surecall.guards.voting import carries
from surecall.guards.waits.kind import WaitKind, given_reason, without
from surecall.protocol.calls import OpenCall
from surecall.protocol.messages import ApprovalRule, Call, CallResult, RunSettings
from surecall.protocol.payloads import Consequence, Decision


class UnknownOutcomeWait(WaitKind):
    name, yes, no, vote = "unknown_outcome", "happened", "not_happened", "not_happened"
    heading = "Waiting to be told whether this happened"
    notice = {"en": "Surecall: did {} happen?", "zh": "Surecall：请核实 {} 是否生效"}
    admins_may_answer = True

    def rules(self, call: Call) -> list[ApprovalRule]:
        return [rule for rule in call.rules if rule.approvers] or [ApprovalRule()]

    def timeout(self, call: Call, settings: RunSettings) -> float:
        return super().timeout(call, settings) or settings.unknown_outcome_timeout

    def answer(self, each: OpenCall, decision: Decision, starter: str) -> Consequence:
        """One person's `happened` is believed, unless another disagrees: then each side needs the quorum."""
        wait, rules = each.question, self.rules(each.call)
        assert wait is not None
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
