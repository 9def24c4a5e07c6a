"""A write waits for people to release it."""

from surecall.guards.voting import carries
from surecall.guards.waits.kind import WaitKind, given_reason
from surecall.protocol.calls import OpenCall
from surecall.protocol.messages import CallResult, Grant
from surecall.protocol.payloads import Consequence, Decision


class ApprovalWait(WaitKind):
    name, yes, no, vote = "approval", "approve", "reject", "approve"
    heading = "Waiting for approval"
    notice = {"en": "Surecall: {} needs approval", "zh": "Surecall：{} 等待审批"}

    def answer(self, each: OpenCall, decision: Decision, starter: str) -> Consequence:
        wait = each.question
        assert wait is not None
        if decision.verdict == "reject":
            text = f"{decision.by} rejected this call, so it did not run.{given_reason(decision)}"
            each.question, each.ending = None, CallResult(outcome="rejected", text=text)
            return "rejected"
        if not self.add_vote(each, wait.votes, decision, starter):
            return "other_approvers"
        if not carries(self.rules(each.call), wait.votes, starter):
            return "more_votes"
        each.question, each.released, each.grant = None, wait, Grant(digest=each.call.digest, votes=wait.votes)
        return "repeat" if each.call.repeats else "approved"
