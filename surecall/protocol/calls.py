"""A checked call, and how it ended."""

from typing import Any, Self

from pydantic import Field

from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import SUCCEEDED, ApprovalDetails, CallRecord, Effect, Outcome, Would
from surecall.protocol.reasons import Reason, verbatim
from surecall.protocol.sessions import CallReply

ANSWER_NOTE = "[These are the user's own words.]"
MAYBE_ANSWER_NOTE = f"{ANSWER_NOTE} [They may answer your question, or be about something else.]"
WITHDRAW_TOOL = "withdraw_call"
ATTACHED_NOTE = "[The result has attachments.]"
_MESSAGE_CHARS = 2000


class ApprovalRule(HistoryModel):
    approvers: list[str] = []
    quorum: int = 1
    expires: float | None = None
    confirmer: str = ""  # a person whose vote counts; with no approvers, the only such person
    remind: float | None = None
    escalate_after: float | None = None
    escalate_to: list[str] = []

    def for_user(self, user: str) -> Self:
        """With no approvers, it asks for the user's own confirmation."""
        return self if self.approvers else self.model_copy(update={"confirmer": user})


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
    cause: Reason | None = None  # what `text` is made of, where that is Surecall's own
    would: Would | None = None

    @classmethod
    def because(cls, outcome: Outcome, why: Reason, *, lost: bool = False) -> Self:
        text = why.for_model
        text = text if len(text) <= _MESSAGE_CHARS else text[: _MESSAGE_CHARS - 1] + "…"
        return cls(outcome=outcome, text=text, lost=lost, cause=None if why.code == "verbatim" else why)

    @property
    def reason(self) -> Reason:
        return self.cause or verbatim(self.text)


class Receipt(HistoryModel):
    """What the ledger had of a write when its call ended, so that a restored store can learn it from the history."""

    write_id: str
    state: str
    token: str = ""
    key_number: int = 0
    reference: str = ""
    until: float = 0


class Settled(HistoryModel):
    message_id: str
    outcome: Outcome = "ok"
    result: Any = None  # as cut for the model; for a failure, the error message
    cause: Reason | None = None  # of the failure of a batch's item, whose page is in its reader's language
    loaded: list[str] = []  # the tools that search_tools found
    repeat_of: str = ""
    effect: Effect | None = None  # set if this worker declares another effect than the call has
    note: str = ""  # for a session's caller
    whole: str = ""  # for a direct call: the handle of a result that was cut
    is_listed: bool = False  # its write is left in doubt, and people have yet to be told
    receipt: Receipt | None = None  # left out for a write that simply happened
    would: Would | None = None


class RequestId(HistoryModel):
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
    first_release: dict[str, Any] | None = None  # only for `earlier_releases.py`
    stored: str = ""  # the artifact with the real arguments, if the fields above are masked or cut
    effect: Effect | None = "read"
    timeout: float = 30
    retries: int = 2
    digest: str = ""
    intent: str = ""  # a hash that the equal writes of one run and its child agents share
    write_id: str = ""
    fingerprint: str = ""  # of a write that waits for people, unless a secret could be guessed from it
    reserves: list[dict[str, Any]] = []  # its write's reservations, so that a restored store can get them back
    reserves_more: bool = False  # some are left out: there are too many, or they stand for a secret
    step: list[int] = []  # the place of its reply in the run, after that of each call that handed the request down
    rule: ApprovalRule | None = None
    more_rules: list[ApprovalRule] = []  # each must be met
    reasons: list[str] = []  # further reasons for asking people. A new reason cancels their votes
    details: ApprovalDetails = Field(default_factory=ApprovalDetails)
    preview_digest: str = ""
    revision: int = 0  # how often its approval was withdrawn after an attempt had been scheduled
    hook_seconds: float = 0  # the longest that its checks may take
    serial: bool = False  # a run makes the writes of this tool one at a time
    direct: bool = False  # a direct call, whose caller gets the whole result
    owner: str = ""  # distinguishes tools of the same name in different child agents
    via: list[str] = []  # a copy of its run's `via`
    origins: dict[str, str] = {}
    edited: bool = False
    has_new_reason: bool = False  # the edit has brought a reason to ask that its author was not shown
    repeats: str = ""  # the earlier write that an edit has made it equal to
    equal_to: str = ""  # the id of an equal write earlier in the same reply
    delegate: str = ""  # the agent that this call hands a request to
    withdraws: bool = False  # it is a call of the built-in tool, which the workflow carries out
    share: float = 0
    policies: list[str] = []  # the agents whose policies that agent's calls must pass
    undoes: str = ""  # the id of the write that this call takes back
    agent: str = ""  # whose tool it is, where that is not the run's own agent
    agents: list[str] = []  # for an undo: the agents that the write was made for
    item_tool: str = ""  # the tool of which this call hands a batch to a child run
    batch: str = ""  # the id of the batch that it is an item of, or that it stands for
    item: int = 0  # its number there, from 1
    request_id: RequestId | None = None
    settled: Settled | None = None  # set if the checks have already ended the call

    def reply(self, settled: Settled) -> CallReply:
        """Builds the reply for a session's caller."""
        reply = CallReply(call_id=self.id, outcome=settled.outcome, note=settled.note, repeat_of=settled.repeat_of)
        if settled.outcome in SUCCEEDED:
            reply.result, reply.attached = settled.result, settled.message_id if ATTACHED_NOTE in settled.note else ""
        else:
            reply.error, reply.would = str(settled.result), settled.would
        return reply

    @property
    def writes(self) -> bool:
        return self.effect in ("write", "dangerous")

    @property
    def rules(self) -> list[ApprovalRule]:
        return [self.rule, *self.more_rules] if self.rule else []

    def with_rules(self, rules: list[ApprovalRule]) -> Self:
        rules = list({rule.model_dump_json(): rule for rule in rules}.values())
        return self.model_copy(update={"rule": next(iter(rules), None), "more_rules": rules[1:]})

    @property
    def received(self) -> dict[str, Any]:
        """The arguments that the tool gets, masked and cut for display."""
        return self.arguments if self.runs_as is None else self.runs_as

    def record(self, outcome: Outcome, error: str = "") -> CallRecord:
        return CallRecord(
            call_id=self.id, tool=self.tool, arguments=self.received, outcome=outcome, effect=self.effect, error=error
        )
