"""A write in doubt waits for people to say whether it happened."""

from surecall.guards.waits.kind import WaitKind, count_vote, given_reason
from surecall.protocol.calls import OpenCall
from surecall.protocol.messages import ApprovalRule, CallResult, RunSettings
from surecall.protocol.payloads import Decision


class UnknownOutcomeWait(WaitKind):
    name, yes, no, vote = "unknown_outcome", "happened", "not_happened", "not_happened"
    heading = "Waiting to be told whether this happened"
    notice = {"en": "Surecall: did {} happen?", "zh": "Surecall：请核实 {} 是否生效"}
    admins_may_answer = True

    def timeout(self, rule: ApprovalRule, settings: RunSettings) -> float:
        return rule.expires or settings.unknown_outcome_timeout

    def answer(self, each: OpenCall, decision: Decision, starter: str) -> bool:
        assert each.question is not None
        if decision.verdict == "happened":
            text = f"{decision.by} confirmed that this call happened. Its result was lost.{given_reason(decision)}"
            each.ending, each.happened = CallResult(text=text, lost=True), True
        elif count_vote(each, each.question.votes, decision, starter):
            each.not_happened = each.question.claim
        else:
            return False
        return True
