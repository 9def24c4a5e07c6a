"""The state of a call that has not ended. It is carried through continue-as-new, so its fields are never renamed."""

from datetime import datetime

from surecall.protocol.messages import Call, CallResult, Grant, Settled, Unrecorded, Vote
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import PendingKind


class OpenWait(HistoryModel):
    kind: PendingKind
    votes: list[Vote] = []
    expires_at: datetime | None = None
    claim: str = ""  # the id of the claim that is in doubt, or of the deferral
    detail: str = ""  # why the write is in doubt, or the reference, or the question
    happened: list[Vote] = []  # votes that the write happened; `votes` has those that it did not
    began_at: datetime | None = None
    waited: float = 0  # seconds since the wait began, as of the last update
    noticed: float = 0  # seconds into the wait, at the last reminder or escalation
    notices: int = 0  # how many reminders and escalations have been sent


class OpenCall(HistoryModel):
    call: Call
    question: OpenWait | None = None
    versions: int = 0  # how often it has been put to people, edits included
    grant: Grant | None = None
    released: OpenWait | None = None  # the wait that approved it, kept while the approval can be withdrawn
    is_scheduled: bool = False  # whether an attempt has been scheduled since that approval
    has_turn: bool = False  # whether it is the one write of its tool that may run now
    asked_again: int = 0
    yields: int = 0
    not_happened: str = ""
    ending: CallResult | None = None  # the result, once it is decided but not yet recorded
    happened: bool = False
    resume_at: datetime | None = None
    waits_for: str = ""  # what it waits for until `resume_at`, in words
    is_asleep: bool = False  # whether the call ends at `resume_at`
    is_deferred: bool = False
    timed_out: str = ""
    unrecorded: Unrecorded | None = None
    doubt: str = ""
    answer: str = ""  # the id of the user's message that answers its question
    was_detached: bool = False  # a session's caller was told that it waits
    is_delivered: bool = False
    spent: int = 0
    waits: int = 0
    throttled: float = 0
    crashes: int = 0
    settled: Settled | None = None
