"""The JSON that a service in any language exchanges with a run."""

import json
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator, model_validator
from pydantic_core import to_json

from surecall.protocol.attachments import Attachment as Attachment
from surecall.protocol.limits import (
    MAX_ATTACHMENTS,
    MAX_BATCH_ITEMS,
    MAX_CONTEXT_BYTES,
    MAX_HISTORY_LINES,
    MAX_OUTPUT_PAGES,
    MAX_RESULT_BYTES,
)
from surecall.protocol.reasons import Reason, invalid_fields

Effect = Literal["read", "write", "dangerous"]
ErrorType = Literal[
    "invalid_arguments",
    "unknown_tool",
    "ungrounded",
    "permission",
    "rejected",
    "expired",
    "timeout",
    "rate_limited",
    "unavailable",
    "invalid_result",
    "failed",
    "outcome_unknown",
    "duplicate",
    "over_limit",
    "paused",
    "dry_run",
]
Outcome = Literal["ok", "accepted"] | ErrorType
SUCCEEDED = ("ok", "accepted")
HAPPENED = (*SUCCEEDED, "invalid_result")  # the outcomes of a write that happened, or is on its way
Would = Literal["run", "wait"]  # what a write of a dry run would have done
NO_ERROR = (*SUCCEEDED, "dry_run")
State = Literal["routing", "thinking", "running_tools", "awaiting_decision", "waiting", "idle", "done"]
RunStatus = Literal["completed", "limit_reached", "cancelled"]
PendingKind = Literal["approval", "unknown_outcome", "external", "question"]
Notice = Literal["new", "reminder", "escalation", "ended"]
Ending = Literal["approved", "rejected", "happened", "not_happened", "expired", "withdrawn"]
Verdict = Literal["approve", "reject", "happened", "not_happened"]
Consequence = Literal[
    "approved", "more_votes", "other_approvers", "repeat", "rejected", "happened", "retry", "not_happened", "conflict"
]
Tenant = Annotated[str, StringConstraints(max_length=256, pattern=r"^[^\x00-\x1f\x7f]*$")]  # "" is the default one
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
Roles = Annotated[list[Name], Field(max_length=256)]


class Incoming(BaseModel):
    """What a client sends. A misspelt field is refused: ignoring `readonly` or `argument` would do harm."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        """Clients in other languages send null for a field that was never set."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Caller(Incoming):
    user: Annotated[str, StringConstraints(strip_whitespace=True, max_length=256)] = ""
    roles: Roles = []  # the user's. Surecall trusts them
    context: dict[str, Any] = {}  # tools get it as `ctx.context`, and the model never sees it
    dry_run: bool = False  # writes are checked, and do not run

    @field_validator("context")
    @classmethod
    def _is_small(cls, context: dict[str, Any]) -> dict[str, Any]:
        if len(to_json(context)) > MAX_CONTEXT_BYTES:
            raise ValueError("it is larger than the limit of 16 KB")
        return context


class Utterance(Incoming):
    """One line of a conversation that the service keeps itself."""

    role: Literal["user", "assistant"]
    text: str


class Say(Incoming):
    message: str = Field(pattern=r"\S")
    tool_choice: Name = "auto"  # or none, required, or a tool's name
    attachments: list[Attachment] = Field(default=[], max_length=MAX_ATTACHMENTS)


class SaySignal(Say):
    """Begins the next turn, or answers the question that it names."""

    call_id: Annotated[str, StringConstraints(max_length=256)] = ""
    id: Annotated[str, StringConstraints(max_length=256)] = ""  # a message that is sent again with it counts once
    attempt: Annotated[str, StringConstraints(max_length=256)] = ""  # a new one has the last message answered anew


class Thread(Incoming):
    """Makes a run part of a front end's thread, whose runs follow each other under one workflow id."""

    id: Name  # of the first message, as it is worded
    attempt: Name
    name: str = ""  # stays the same when that message is edited
    acted_on: list[str] = []  # the keys of the messages that earlier runs may have written for


class RunRequest(Caller, Say):
    """Starts `AgentRun`."""

    tenant: Tenant = ""
    history: list[Utterance] = Field(default=[], max_length=MAX_HISTORY_LINES)
    keep_open: bool = False  # the run waits for more messages after its answer
    read_only: bool = False  # the run may use only tools that read
    undo_on_failure: bool = False  # the run undoes its writes if it fails or is cancelled
    stream: bool = False  # the model's text can be followed as it is written
    thread: Thread | None = None  # set by AG-UI, whose runs follow each other under one workflow id. Leave it out


class ToolRequest(Caller):
    """Starts `ToolRun`."""

    tool: Name
    arguments: dict[str, Any] = {}
    tenant: Tenant = ""


Seconds = Annotated[float, Field(gt=0, le=1e9)]


class BatchApproval(Incoming):
    """Who must release a batch, beside those whom its items need. The fields are those of `Approval`."""

    approvers: Roles = []
    quorum: int = Field(default=1, ge=1, le=100)
    expires: Seconds | None = None
    remind: Seconds | None = None
    escalate_after: Seconds | None = None
    escalate_to: Roles = []

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.quorum > 1 and not self.approvers:
            raise ValueError("a quorum needs approvers to count")
        return self


class BatchRequest(Caller):
    """Starts `BatchRun`."""

    tool: Name
    items: list[dict[str, Any]] = Field(max_length=MAX_BATCH_ITEMS)
    approval: BatchApproval | None = None
    tenant: Tenant = ""
    read_only: bool = False
    total: int = Field(default=0, ge=0, le=MAX_BATCH_ITEMS)  # if more items follow, in `items` signals
    digest: Annotated[str, StringConstraints(max_length=64)] = ""  # of those, to tell a retry from another batch


class MoreItems(Incoming):
    """The signal `items`, for a batch that is too large for one request."""

    offset: int = Field(ge=0)  # how many items come before these
    items: list[dict[str, Any]]


class UndoRequest(Caller):
    """Starts `UndoRun`."""

    run: Name  # its workflow id, or the `run_id` of its result
    tenant: Tenant = ""


class ResumeRequest(Incoming):
    """Starts `ResumeRun`. The run goes on for its own user, with its own roles and context."""

    run: Name  # its workflow id, or the `run_id` of its result
    tenant: Tenant = ""
    by: Annotated[str, StringConstraints(max_length=256)] = ""  # for the audit


class Completion(Incoming):
    """Starts `CompleteCall`, which ends the call that returned `Deferred(reference)`."""

    reference: Name
    result: Any = None
    error: str = ""  # says that it did not happen
    tenant: Tenant = ""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        """Keeps a null `result`, since that is a valid result."""
        if not isinstance(data, dict):
            return data
        if data.get("result") is not None if data.get("error") else "result" not in data:
            raise ValueError("give either a result or an error")
        return {key: value for key, value in data.items() if value is not None or key == "result"}


class CompletionReply(BaseModel):
    # `stored`: no call has returned the reference yet. `repeated`: an earlier completion of it stands.
    # `conflict`: an earlier one said the opposite, so the write is in doubt.
    state: Literal["delivered", "stored", "repeated", "conflict", "queued"]


class OutputRequest(Incoming):
    """Starts `ReadOutput`, which gives one page of a `ToolRun`'s large output."""

    run_id: Name
    handle: Name
    offset: int = Field(default=0, ge=0, le=MAX_RESULT_BYTES)
    tenant: Tenant | None = None
    pages: int = Field(default=1, ge=1, le=MAX_OUTPUT_PAGES)  # the result is the last. All are in the history


class OutputPage(BaseModel):
    text: str  # the pages together are the output as JSON
    next_offset: int | None = None


class Decision(Incoming):
    call_id: Name
    verdict: Verdict
    by: Name
    roles: Roles = []
    reason: str = ""
    arguments: dict[str, Any] | None = None  # an edit, which replaces all of them
    digest: Annotated[str, StringConstraints(max_length=256)] = ""
    tenant: Tenant | None = None  # where it is given, it must be the run's
    id: Annotated[str, StringConstraints(max_length=64)] = ""  # lets the query `decision` find the reply


class DecisionReply(BaseModel):
    accepted: bool  # the state is `counted`
    reason: str = ""  # why it was refused or queued
    state: Literal["counted", "queued", "refused"] = "refused"
    follows: Consequence | None = None  # what happens next, if it was counted
    detail: str = ""  # the same, in words
    cause: Reason | None = None  # what `reason` is made of

    @classmethod
    def counted(cls, follows: Consequence) -> Self:
        return cls(accepted=True, follows=follows, detail=str(Reason(code=follows)))

    @classmethod
    def refused(cls, why: Reason) -> Self:
        return cls(accepted=False, reason=str(why), cause=why)

    @model_validator(mode="after")
    def _accepted_is_counted(self) -> Self:
        """A worker of release 0.1 sends no state."""
        self.state = "counted" if self.accepted else self.state
        return self


class Requirement(BaseModel):
    """One of several approvals that a call needs. With no approvers, it is the user's confirmation."""

    approvers: list[str] = []
    quorum: int = 1
    met: bool = False


class EarlierWrite(BaseModel):
    same: Literal["key", "arguments"]
    at: datetime
    run_id: str
    call_id: str
    arguments: dict[str, Any] | None = None  # these two are for approvers, and for a user who may read that run
    result: str | None = None


class LimitUse(BaseModel):
    name: str
    most: Decimal
    used: Decimal  # before this call
    amount: Decimal


class BatchItem(BaseModel):
    number: int  # its place in the request, from 1
    arguments: dict[str, Any]  # with secrets masked
    outcome: str = ""  # empty until it has ended
    detail: str = ""  # its result, why it has none, or what is unusual about it
    cause: Reason | None = None  # what `detail` is made of, where that is Surecall's own
    call_id: str = ""
    runs_as: dict[str, Any] | None = None
    preview: str | dict[str, Any] | None = None
    previous_preview: str | dict[str, Any] | None = None


class BatchDetails(BaseModel):
    """A batch in brief. Each list has only its first few items."""

    id: str
    tool: str  # of the items
    count: int = 0  # the items that will run
    totals: dict[str, Decimal] = {}  # of those items, for each parameter that is an amount
    largest: list[BatchItem] = []
    refused_count: int = 0
    refused: list[BatchItem] = []
    repeat_count: int = 0  # the items that are like an earlier write, or like another item
    repeats: list[BatchItem] = []
    dropped_count: int = 0
    causes: list[Reason] = []  # why items are put to people, where that needs saying


class BatchProgress(BaseModel):
    total: int
    counts: dict[str, int] = {}  # of the items that have ended, by outcome
    is_paused: bool = False


class ApprovalDetails(BaseModel):
    """What an approver is told beside the arguments."""

    preview: str | dict[str, Any] | None = None
    previous_preview: str | dict[str, Any] | None = None  # what people approved, before the facts changed
    earlier: EarlierWrite | None = None  # a write with the same key or arguments
    limits: list[LimitUse] = []
    batch: BatchDetails | None = None
    detail: str = ""  # why the call is put to people, where that needs saying
    cause: Reason | None = None  # what `detail` is made of


class Pending(ApprovalDetails):
    call_id: str
    kind: PendingKind
    tool: str
    arguments: dict[str, Any]  # as they were proposed or edited
    digest: str  # names this version of the call
    digest_required: bool = False  # a decision must carry the digest
    workflow_id: str = ""
    tenant: str = ""
    approvers: list[str] = []  # the roles that may decide
    quorum: int = 1
    votes: list[str] = []  # who has approved so far
    expires_at: datetime | None = None
    runs_as: dict[str, Any] | None = None  # what the tool gets, where that is not `arguments`
    confirmer: str = ""  # the one person whose own confirmation is needed
    requirements: list[Requirement] = []  # where there are several
    conflict: dict[str, list[str]] = {}  # who gave which verdict, where people disagree
    reference: str = ""  # set for an `external` wait
    question: str = ""  # set for a `question`
    escalated: bool = False  # the roles of `escalate_to` are among its approvers by now
    said_since: list[str] = []  # the user's latest messages since it began to wait

    def is_for(self, call_id: str) -> bool:
        """Whether it is that call, or waits in the child run that the call started."""
        return call_id == self.call_id or (bool(call_id) and f"-{call_id}-" in self.workflow_id)


class Status(BaseModel):
    state: State
    pending: list[Pending]
    turns: int = 0  # how many turns have been answered
    answer: str = ""  # the answer of the last turn
    waiting_for: list[str] = []  # in words, what holds the run up beside `pending`
    batch: BatchProgress | None = None


class CallRecord(BaseModel):
    call_id: str
    tool: str
    arguments: dict[str, Any]
    outcome: Outcome
    effect: Effect | None = None  # None for a name that is no tool
    error: str = ""
    repeat_of: str = ""  # the earlier write whose result this call got, in place of running
    undone: bool = False  # of a write that happened: it has since been taken back
    made_good: bool = False  # of a write that did not happen: a later one of its turn did the same thing
    would: Would | None = None

    @property
    def is_write(self) -> bool:
        return self.effect in ("write", "dangerous")

    @property
    def is_failed_write(self) -> bool:
        return self.outcome not in NO_ERROR and self.is_write


class Usage(BaseModel):
    steps: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # the part of the input that the provider read from its cache
    cost: float | None = None  # in US dollars. None once a model with no known price has been used

    @property
    def is_unpriced(self) -> bool:
        return self.cost is None and self.input_tokens + self.output_tokens > 0

    def add(self, other: "Usage") -> None:
        costs = [] if self.is_unpriced or other.is_unpriced else [c for c in (self.cost, other.cost) if c is not None]
        self.cost = round(sum(costs), 12) if costs else None
        self.cached_tokens += other.cached_tokens
        self.steps += other.steps
        self.tool_calls += other.tool_calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens


class Seal(BaseModel):
    """The audit chain's length and last hash when the run ended."""

    records: int
    hash: str


class RunReport(BaseModel):
    """What a run did. A run that fails carries this in its failure's details."""

    calls: list[CallRecord]
    usage: Usage
    failed_writes: list[CallRecord] = []  # failed, refused or unknown, whatever the answer claims
    calls_omitted: int = 0  # how many more there were than fit
    writes: list[CallRecord] = []  # each write that happened, child agents' included
    writes_omitted: int = 0
    not_undone: list[CallRecord] = []  # the writes that an undo left
    note: str = ""  # if a list is cut: how much it lacks, and where that is
    run_id: str = ""  # the run's id in the store, whose audit has every call and the whole answer
    seal: Seal | None = None
    counts: dict[str, int] = {}  # of a batch's items, by outcome
    batch: BatchDetails | None = None


class RunResult(RunReport):
    status: RunStatus
    answer: str
    output: Any = None  # the typed answer, or what a direct call returned
    output_handle: str = ""  # in place of an output that is too large for a payload; `ReadOutput` reads it


class RunEnded(RunReport):
    """What an agent's `on_end` hooks are given."""

    status: RunStatus | Literal["failed"]
    answer: str  # for a run that failed, the cause
    workflow_id: str
    agent: str
    user: str = ""
    tenant: str = ""


def tool_error_text(error_type: str, message: str) -> str:
    return "TOOL_ERROR: " + json.dumps({"error_type": error_type, "message": message}, ensure_ascii=False)


def explain(error: ValidationError) -> str:
    return str(invalid_fields(error))


class QueuedDecision(BaseModel):
    id: str
    by: str
    verdict: Verdict | Literal["edit"]


class Waiting(Pending):
    """A pending call with all that a person needs to decide it. Its arguments are whole, with secrets masked."""

    run_id: str
    agent: str
    user: str
    request: str
    origins: dict[str, str] = {}  # where each grounded value came from
    parameters: dict[str, Any] = {}  # the tool's JSON Schema
    queued: list[QueuedDecision] = []  # sent by the console or a command, and not judged yet
    has_ended: bool = False  # its call has ended, so the write waits by itself
    notice: Notice = "new"  # why a notifier is told of it
    notice_number: int = 0  # counts a wait's notices from 0, and is the same on a retry
    ending: Ending | None = None  # with the notice `ended`. Its `votes` are then of those who ended it
