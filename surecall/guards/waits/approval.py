"""A write waits for people to release it."""

from surecall.guards.waits.kind import WaitKind, count_vote, given_reason
from surecall.protocol.calls import OpenCall
from surecall.protocol.messages import CallResult, Grant
from surecall.protocol.payloads import Decision


class ApprovalWait(WaitKind):
    name, yes, no, vote = "approval", "approve", "reject", "approve"
    heading = "Waiting for approval"
    notice = {"en": "Surecall: {} needs approval", "zh": "Surecall：{} 等待审批"}

    def answer(self, each: OpenCall, decision: Decision, starter: str) -> bool:
        assert each.question is not None
        if decision.verdict == "reject":
            text = f"{decision.by} rejected this call, so it did not run.{given_reason(decision)}"
            each.ending = CallResult(outcome="rejected", text=text)
        elif count_vote(each, each.question.votes, decision, starter):
            each.grant = Grant(digest=each.call.digest, votes=each.question.votes)
        else:
            return False
        return True
