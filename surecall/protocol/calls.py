"""A checked call, the state that it is in while it is open, and how it ended."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import Briefing, CallRecord, Effect, Outcome, PendingKind
from surecall.protocol.sessions import CallReply

ANSWER_NOTE = "[These are the user's own words.]"
ATTACHED_NOTE = "[The result has attachments.]"


class ApprovalRule(HistoryModel):
    approvers: list[str] = []
    quorum: int = 1
    expires: float | None = None
    confirmer: str = ""  # a person whose vote counts; with no approvers, the only such person
    remind: float | None = None
    escalate_after: float | None = None
    escalate_to: list[str] = []


class Vote(HistoryModel):
    by: str
    roles: list[str] = []


class Grant(HistoryModel):
    digest: str
    votes: list[Vote]
    waited: float = 0  # seconds until the votes were in, which determines the rules that had been escalated


class CallResult(HistoryModel):
    """How a call ended, worded for the model. For a failure, `text` is the error message."""

    outcome: Outcome = "ok"
    text: str = ""
    is_json: bool = False
    note: str = ""
    handle: str = ""  # names the whole result, if `text` is cut
    lost: bool = False  # the write happened but its result was lost, and `text` says so


class Settled(HistoryModel):
    message_id: str
    outcome: Outcome = "ok"
    result: Any = None  # as cut for the model; for a failure, the error message
    loaded: list[str] = []  # the tools that search_tools found
    repeat_of: str = ""
    effect: Effect | None = None  # set if this worker declares another effect than the call has
    note: str = ""  # for a session's caller
    whole: str = ""  # for a direct call: the handle of a result that was cut


class Ticket(HistoryModel):
    """What a session recognises a call by when it is sent again."""

    request: str  # a digest of the tool and the arguments
    key: str = ""  # where its reply is stored, if the caller gave an id

    def reply_key(self, call_id: str) -> str:
        return self.key or f"s_{call_id}"


class Call(HistoryModel):
    """A proposed call that has been checked, with its tool's settings."""

    id: str
    tool: str
    arguments: dict[str, Any] = {}  # the input as it is shown: masked, and cut if large
    runs_as: dict[str, Any] | None = None  # what the tool gets, masked and cut likewise, if validation changed it
    # False if release 0.1 planned the call: a write's `arguments` are then its canonical values.
    shows_input: bool = False
    given: dict[str, Any] | None = None  # the input of such a call, if it differs from `arguments`
    stored: str = ""  # the artifact with the real arguments, if the fields above are masked or cut
    effect: Effect | None = "read"
    timeout: float = 30
    retries: int = 2
    digest: str = ""
    intent: str = ""
    key: str = ""
    rule: ApprovalRule | None = None
    more_rules: list[ApprovalRule] = []  # each must be met
    reasons: list[str] = []  # further reasons for asking people. A new reason cancels their votes
    briefing: Briefing = Field(default_factory=Briefing)
    preview_digest: str = ""
    revision: int = 0  # how often its approval was withdrawn after an attempt had been scheduled
    hook_seconds: float = 0  # the longest that its checks may take
    serial: bool = False  # a run makes the writes of this tool one at a time
    direct: bool = False  # a direct call, whose caller gets the whole result
    owner: str = ""  # distinguishes tools of the same name in different child agents
    via: list[str] = []  # a copy of its run's `via`
    origins: dict[str, str] = {}
    edited: bool = False
    repeats: str = ""  # the earlier write that an edit has made it equal to
    twin_of: str = ""  # the id of an equal write earlier in the same reply
    delegate: str = ""  # the agent that this call hands a request to
    share: float = 0
    policies: list[str] = []  # the agents whose policies that agent's calls must pass
    undoes: str = ""  # the key of the write that this call takes back
    agent: str = ""  # whose tool it is, where that is not the run's own agent
    ticket: Ticket | None = None
    settled: Settled | None = None  # set if the checks have already ended the call

    def reply(self, settled: Settled) -> CallReply:
        """Builds the reply for a session's caller."""
        reply = CallReply(call_id=self.id, outcome=settled.outcome, note=settled.note, repeat_of=settled.repeat_of)
        if settled.outcome == "ok":
            reply.result, reply.attached = settled.result, settled.message_id if ATTACHED_NOTE in settled.note else ""
        else:
            reply.error = str(settled.result)
        return reply

    @property
    def writes(self) -> bool:
        return self.effect in ("write", "dangerous")

    @property
    def rules(self) -> list[ApprovalRule]:
        return [self.rule, *self.more_rules] if self.rule else []

    @property
    def received(self) -> dict[str, Any]:
        """The arguments that the tool gets, masked and cut for display."""
        return self.arguments if self.runs_as is None else self.runs_as

    def record(self, outcome: Outcome, error: str = "") -> CallRecord:
        return CallRecord(
            call_id=self.id, tool=self.tool, arguments=self.received, outcome=outcome, effect=self.effect, error=error
        )


class Unrecorded(HistoryModel):
    """The store went down between a write's claim and its record, so the history keeps what is known."""

    fate: Literal["happened", "failed", "released", "in_doubt", "deferred"]
    claim: str
    result: CallResult = CallResult()
    message_id: str = ""
    trusted: bool = False
    reference: str = ""
    timeout: float = 0
    spent: int = 0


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
    """The state of a call that has not ended, which is carried through continue-as-new."""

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
