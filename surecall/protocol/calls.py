"""The state of a call that has not ended. It is carried through continue-as-new, so its fields are never renamed."""

from datetime import datetime

from surecall.protocol.messages import Call, CallResult, Grant, Settled, Unrecorded, Vote
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import PendingKind


class OpenWait(HistoryModel):
    kind: PendingKind
    votes: list[Vote] = []
    expires_at: datetime | None = None
    claim: str = ""  # the attempt whose outcome is unknown, or the deferral
    detail: str = ""  # why it is unknown, or the reference, or the question
    happened: list[Vote] = []  # votes against those in `votes`
    began_at: datetime | None = None
    waited: float = 0  # seconds, when it was last looked at
    noticed: float = 0  # seconds into the wait, at the last reminder or escalation
    notices: int = 0  # reminders and escalations


class OpenCall(HistoryModel):
    call: Call
    question: OpenWait | None = None
    versions: int = 0  # how often it has been put to people, edits included
    grant: Grant | None = None
    released: OpenWait | None = None  # the wait that let it run, for as long as that can be taken back
    is_scheduled: bool = False  # an attempt was, since then
    has_turn: bool = False  # among the run's serial writes of its tool
    asked_again: int = 0
    yields: int = 0
    not_happened: str = ""
    ending: CallResult | None = None  # decided, and still to be recorded
    happened: bool = False
    resume_at: datetime | None = None
    waits_for: str = ""  # until then, in words
    is_asleep: bool = False  # the call ends then
    is_deferred: bool = False
    timed_out: str = ""
    unrecorded: Unrecorded | None = None
    doubt: str = ""
    answer: str = ""  # the id of the user's message
    was_detached: bool = False  # a session's caller was told that it waits
    is_delivered: bool = False
    spent: int = 0
    waits: int = 0
    throttled: float = 0
    crashes: int = 0
    settled: Settled | None = None
