"""The names of signals, queries and updates, and what workflows send to each other."""

from datetime import datetime, timedelta

from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import Decision, DecisionReply, Pending

STATUS_QUERY = "status"
DECISION_UPDATE = "submit_decision"
DECIDE_SIGNAL = "decide"
SAY_SIGNAL = "say"
CLOSE_SIGNAL = "close"
ITEMS_SIGNAL = "items"
PAUSE_SIGNAL = "pause"
UNPAUSE_SIGNAL = "unpause"
STOP_SIGNAL = "stop"
RECHECK_SIGNAL = "surecall.recheck"
UPDATES_QUERY = "updates"
MAY_START_SIGNAL = "surecall.may_start"
START_SIGNAL = "surecall.start"
CHILD_PENDING_SIGNAL = "surecall.child_pending"
CHILD_DECISIONS_SIGNAL = "surecall.child_decisions"
WRITE_ENDED_SIGNAL = "surecall.write_ended"
SKIP_TIME_SIGNAL = "surecall.skip_time"
ANSWER_SIGNAL = "surecall.answer"
CALL_UPDATE = "call"
TOOLS_UPDATE = "tools"
DELIVERED_SIGNAL = "delivered"
OPEN_CALLS_QUERY = "open_calls"
DECISION_QUERY = "decision"
CHECKPOINT_QUERY = "surecall.checkpoint"


class ChildPending(HistoryModel):
    workflow_id: str
    pending: list[Pending] = []
    waiting_for: list[str] = []
    number: int = 0  # orders these signals, which can arrive out of order
    replies: dict[str, DecisionReply] = {}  # by the decision's id


class Forwarded(HistoryModel):
    decision: Decision
    arrived: datetime


class ChildDecisions(HistoryModel):
    """In the order of their arrival at the parent."""

    decisions: list[Forwarded]


class MayStart(HistoryModel):
    """A child agent asks whether an approved write may start. Its parent sends the same back once it may."""

    workflow_id: str
    number: int


class Recheck(HistoryModel):
    """The store shows something about a waiting call that its approvers were not told."""

    call_id: str


class SkipTime(HistoryModel):
    duration: timedelta


class WriteEnded(HistoryModel):
    """Tells a run that the store has recorded the end of a call that it may be waiting for."""

    call_id: str = ""
    key: str = ""


class Answer(HistoryModel):
    """The user's answer, on its way to the child agent that asked."""

    call_id: str
    message_id: str  # empty if the message follows as one of its own
    is_certain: bool = True  # the message named the question
