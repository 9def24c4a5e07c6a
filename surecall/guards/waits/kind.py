"""The base class of the kinds of wait."""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import Any

from surecall.protocol.calls import ApprovalRule, Call, OpenCall, OpenWait
from surecall.protocol.payloads import Decision, Pending, PendingKind
from surecall.protocol.runs import RunSettings


class WaitKind(ABC):
    """Says who may answer a wait and what an answer means. `workflows/approvals.py` does the waiting."""

    name: PendingKind
    heading: str
    ended_by: str  # how to end it, for error messages
    is_decision = False  # people end it with `decide`, and the notifiers tell them of it
    admins_may_answer = False  # applies only if the call has no approvers
    notice: dict[str, str] = {}  # a notifier's first line, by language

    def rules(self, call: Call, wait: OpenWait, starter: str) -> list[ApprovalRule]:
        """Whose votes are needed."""
        return [ApprovalRule()]

    def timeout(self, call: Call, settings: RunSettings) -> float | None:
        return None

    @abstractmethod
    def facts(self, call: Call, wait: OpenWait) -> dict[str, Any]:
        """The fields of its `Pending` that are particular to the kind."""

    def overrules(self, decision: Decision) -> bool:
        """Whether the decision stops the call from running in its current form, and so overrides earlier votes."""
        return False

    def objection(self, decision: Decision, pending: Pending, starter: str, now: datetime) -> str | None:
        """Returns the reason why a decision is refused, if it is."""
        return f"this call waits for {self.ended_by}"

    @abstractmethod
    def expire(self, each: OpenCall, wait: OpenWait) -> None:
        """Says how the call goes on when its time has run out."""
