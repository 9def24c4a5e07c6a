"""A write waits for people to release it."""

from typing import Any

from surecall.guards.voting import carries
from surecall.guards.waits.decision import DecisionKind, given_reason
from surecall.protocol.calls import Call, CallResult, Grant, OpenCall, OpenWait
from surecall.protocol.payloads import Consequence, Decision


class ApprovalWait(DecisionKind):
    name, yes, no, vote = "approval", "approve", "reject", "approve"
    heading = "Waiting for approval"
    notice = {"en": "Surecall: {} needs approval", "zh": "Surecall：{} 等待审批"}
    ended_by = "approve or reject"

    def facts(self, call: Call, wait: OpenWait) -> dict[str, Any]:
        return dict(call.briefing)

    def answer(self, each: OpenCall, decision: Decision, starter: str) -> Consequence:
        wait = each.question
        assert wait is not None
        if decision.verdict == "reject":
            text = f"{decision.by} rejected this call, so it did not run.{given_reason(decision)}"
            each.question, each.ending = None, CallResult(outcome="rejected", text=text)
            return "rejected"
        if not self.add_vote(each, wait.votes, decision, starter):
            return "other_approvers"
        if not carries(self.rules(each.call, wait, starter), wait.votes, starter):
            return "more_votes"
        each.question, each.released = None, wait
        each.grant = Grant(digest=each.call.digest, votes=wait.votes, waited=wait.waited)
        return "repeat" if each.call.repeats else "approved"
