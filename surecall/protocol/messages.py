"""What workflows and activities say to each other.

All of it is recorded in histories, without the fields that hold their default. So a field may be added, with a
default, but never renamed, and a default never changes.
"""

from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel, Field

from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import (
    Attachment,
    Briefing,
    CallRecord,
    Completion,
    Decision,
    DecisionReply,
    Effect,
    Notice,
    Outcome,
    OutputRequest,
    Pending,
    ResumeRequest,
    RunEnded,
    RunRequest,
    Seal,
    Usage,
    Utterance,
)
from surecall.protocol.sessions import CallReply

RunKind = Literal["agent", "tool", "undo", "session"]

HEARTBEAT_SECONDS = 8.5  # Temporal Cloud bills each heartbeat, and a longer timeout delays recovery from a crash
CALL_SLACK_SECONDS = 15  # added to the timeouts of a tool and its hooks, for a short rate-limit wait and the record
UNUSABLE_REPLIES = 3  # in a row, after which a model is given up
MODEL_FAILED = "ModelFailed"
MISCONFIGURED = "Misconfigured"
STORE_UNAVAILABLE = "StoreUnavailable"
SEND_AGAIN = "SendAgain"  # a session is about to end, or to continue as new
RUN_FAILED = "RunFailed"
SESSION_TITLE = "tool session"  # stands where another run has its first message
BAD_REQUEST = "BadRequest"

STATUS_QUERY = "status"
DECISION_UPDATE = "submit_decision"
DECIDE_SIGNAL = "decide"
SAY_SIGNAL = "say"
CLOSE_SIGNAL = "close"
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

ANSWER_NOTE = "[These are the user's own words.]"


class Principal(HistoryModel):
    """Who a run is for. A field added here reaches child agents and the audit by itself."""

    user: str = ""
    roles: list[str] = []
    read_only: bool = False
    dry_run: bool = False
    tenant: str = ""
    context: dict[str, Any] = {}


def principal_of(source: BaseModel) -> dict[str, Any]:
    """Extracts the `Principal` fields from a request or a run, both of which hold them at the top level."""
    return source.model_dump(include=set(Principal.model_fields), exclude_none=True)


class RunRef(Principal):
    id: str
    turn: int = 1  # the turn of the top-level run
    root: str = ""
    lineage: str = ""  # distinguishes the child runs of one turn, and stays the same after a reset
    via: list[str] = []  # the calls that handed the request down to this run, from the top
    agents: list[str] = []  # the agents that made those calls
    policies: list[str] = []  # those of them that have a policy

    @property
    def root_id(self) -> str:
        return self.root or self.id


class Budget(HistoryModel):
    steps: int = 50
    tool_calls: int | None = None
    tokens: int | None = None
    seconds: float | None = None
    cost: float | None = None


class RunSettings(HistoryModel):
    """The agent's settings that the workflow acts on, as they were when the run began."""

    budget: Budget = Field(default_factory=Budget)
    routes: bool = False
    models: int = 1
    model_timeout: float = 300
    idle_timeout: float = 86400
    unknown_outcome_timeout: float = 86400
    question_timeout: float = 86400
    outage_timeout: float = 900
    notifiers: int = 0
    end_hooks: int = 0
    skips_time: bool = False  # only under `surecall.testing.serve`
    writes: dict[str, Effect] = {}  # so that a worker that lacks one of these tools cannot hide a failed write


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


ATTACHED_NOTE = "[The result has attachments.]"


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


class Parent(HistoryModel):
    """What a child run inherits."""

    run: RunRef
    workflow_id: str
    request: RunRequest
    call: Call
    budget: Budget
    asked_at: int
    agent: str = ""


# Inputs and outputs, in the order of a run.


class OpenRun(HistoryModel):
    run: RunRef
    message: str = ""
    kind: RunKind = "agent"
    parent: Parent | None = None
    history: list[Utterance] = []
    any_tenant: bool = False  # set for an undo that names no tenant
    attachments: list[Attachment] = []


class Opened(HistoryModel):
    policy: RunSettings = Field(default_factory=RunSettings)
    message_id: str = ""
    run_id: str = ""  # of the run to undo
    inherited: dict[str, Any] = {}  # the tenant and the context of the run to undo
    history: list[str] = []  # message ids


class Route(HistoryModel):
    run: RunRef
    head: str = ""
    fresh: list[str] = []
    offered: list[str] = []  # at the end of the last turn


class Offered(HistoryModel):
    tools: list[str] | None = None  # None if all tools that the run may use are offered
    usage: Usage = Field(default_factory=Usage)


class Think(HistoryModel):
    run: RunRef
    asked_at: int  # when the turn began
    head: str = ""
    fresh: list[str] = []  # the messages since `head`
    offered: list[str] | None = None  # None: every tool that the run may use
    tool_choice: str = "auto"
    model: int = 0
    correction: str = ""  # why the last reply was of no use
    repeating: bool = False
    calls_left: int | None = None
    stream: bool = False
    closes: Usage | None = None  # the usage so far, set if an answer would end the run
    attempts: int = 4  # how often to try a model that is unavailable


class ModelFailure(HistoryModel):
    """The detail of a `ModelFailed` error."""

    outage: bool = False  # the same request may work later
    retry_after: float | None = None  # the seconds that the provider asked for


class Closed(Seal):
    """The seal of a run's audit, with the ledger's list of its writes and its child agents' writes."""

    writes: list[CallRecord] | None = None  # those that happened
    writes_omitted: int = 0
    in_doubt: list[CallRecord] = []


class Thought(HistoryModel):
    tokens: tuple[int, int] = (0, 0)
    cached_tokens: int = 0
    cost: float | None = None

    @property
    def usage(self) -> Usage:
        read, written = self.tokens
        return Usage(
            steps=1, input_tokens=read, output_tokens=written, cached_tokens=self.cached_tokens, cost=self.cost
        )


class Answered(Thought):
    head: str
    answer: str
    output: Any = None
    seal: Closed | None = None  # set if this step also closed the run in the store


class Proposed(Thought):
    head: str
    calls: list[Call]


class Unusable(Thought):
    problem: str
    refused: bool = False  # the model declined, so it is not asked again

    @property
    def correction(self) -> str:
        return f"[Your last reply could not be used: {self.problem}.]"


class CheckDirect(HistoryModel):
    run: RunRef
    tool: str
    arguments: dict[str, Any] = {}


class CheckProposal(HistoryModel):
    """A call that a session's own model has proposed."""

    run: RunRef
    tool: str
    ticket: Ticket
    arguments: dict[str, Any] = {}
    call_id: str = ""  # of the call that the caller has been waiting for
    edited_to: str = ""  # the intent of the write that an approver made of an equal proposal
    open_writes: dict[str, str] = {}  # call ids by intent
    recent_writes: list[str] | None = None  # in a turnless session, the calls that an equal write would repeat


class Replayed(HistoryModel):
    """The stored reply of a call that had already ended when it was sent again."""

    request: str
    reply: CallReply


class ListTools(HistoryModel):
    run: RunRef
    offset: int = 0


class CheckEdit(HistoryModel):
    run: RunRef
    call: Call
    arguments: dict[str, Any]
    by: str


class Refused(HistoryModel):
    reason: str
    call: Call | None = None  # the call as it was before the edit, if it now has other facts to show


class RunCall(HistoryModel):
    call: Call
    run: RunRef
    grant: Grant | None = None
    spent: int = 0  # attempts that earlier activities have used
    not_happened: str = ""  # the claim whose write, a person says, did not happen
    may_yield: bool = False  # if it starts late, it returns first, so that the workflow can read new decisions
    is_deferred: bool = False  # the tool has returned `Deferred`
    timed_out: str = ""  # the deferral whose time has run out
    doubt: str = ""  # why the last attempt is in doubt, if the store could not record that


class RetryLater(HistoryModel):
    seconds: float
    spent: int = 0
    throttled: bool = False
    # Running: an earlier attempt is still running; busy: another write is in its way.
    cause: Literal["", "yielded", "running", "busy"] = ""


class InDoubt(HistoryModel):
    token: str
    detail: str = ""
    spent: int = 0


class Waits(HistoryModel):
    """The tool has returned, and the call ends only after a wait."""

    waits_for: Literal["external", "question", "sleep"]
    timeout: float
    text: str = ""  # the reference, or the question
    deferral: str = ""
    spent: int = 0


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


class RecordLate(HistoryModel):
    run: RunRef
    call: Call
    outcome: Unrecorded


class Deferral(HistoryModel):
    """A call that waits for a completion, as `CompleteCall` finds it."""

    id: str
    key: str  # the call's ledger key, or for a read its id
    agent: str
    workflow_id: str


class CompletionStored(HistoryModel):
    is_new: bool = False
    deferrals: list[Deferral] = []


class AskAgain(HistoryModel):
    """The last check found something that the approvers have not seen, so they are asked again."""

    call: Call
    spent: int = 0


class Withdraw(HistoryModel):
    """Keeps an approved write from starting, if it has not started yet."""

    run: RunRef
    call: Call


class Withdrawn(HistoryModel):
    in_time: bool = False


class FindArrival(HistoryModel):
    number: int  # which `decide` signal of this execution, counted from 1


class Arrival(HistoryModel):
    at: datetime | None = None


class Settle(HistoryModel):
    """Ends a call from the workflow. For a write, the ledger's record takes precedence over `told`."""

    run: RunRef
    call: Call
    told: CallResult  # the result to record
    once: str
    happened: bool = False
    same_as: str = ""  # the id of a stored message whose text to use
    repeat_of: str = ""


class Note(HistoryModel):
    """One audit record, with the change that it makes to the list of pending calls."""

    run: RunRef
    kind: str
    once: str
    data: dict[str, Any] = {}
    call: Call | None = None
    pending: Pending | None = None
    message: str = ""  # a user's message to store
    answers: str = ""  # the call whose question that message answers
    attachments: list[Attachment] = []


class Noted(HistoryModel):
    message_id: str = ""
    outdated: bool = False  # the write that people were to be asked about has ended meanwhile


class Notify(HistoryModel):
    call_id: str
    notifier: int
    notice: Notice = "new"
    number: int = 0


class TellEnd(HistoryModel):
    ended: RunEnded
    hook: int


class Resumable(HistoryModel):
    state: dict[str, Any]  # as the run ended
    execution: str = ""  # the resumed execution that it ended in, if any


class Reopen(HistoryModel):
    run: RunRef
    execution: str  # the first Temporal run id of this resumed execution
    after: str = ""  # that id of the previous one, if any
    by: str = ""
    unanswered: int = 0  # calls whose end was never stored


class PlanUndo(HistoryModel):
    run: RunRef
    before: tuple[float, str] | None = None  # how far back in the ledger the undo has come


class UndoStep(HistoryModel):
    """The next write to undo. If there is no `position`, nothing is left."""

    position: tuple[float, str] | None = None
    call: Call | None = None
    impossible: CallRecord | None = None


class CloseRun(HistoryModel):
    run: RunRef
    status: str
    usage: Usage
    reason: str = ""
    kind: RunKind = "agent"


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


class SkipTime(HistoryModel):
    duration: timedelta


class WriteEnded(HistoryModel):
    """Tells a run that the store has recorded the end of a call that it may be waiting for."""

    call_id: str = ""
    key: str = ""


class Answer(HistoryModel):
    """The user's answer, on its way to the child agent that asked."""

    call_id: str
    message_id: str


# No tool's name has a dot, so these cannot clash with one.
ACTIVITY_NAMES: dict[type[BaseModel], str] = {
    OpenRun: "surecall.open",
    Route: "surecall.route",
    Think: "surecall.think",
    CheckDirect: "surecall.check",
    CheckProposal: "surecall.check_proposal",
    ListTools: "surecall.list_tools",
    CheckEdit: "surecall.check_edit",
    Note: "surecall.note",
    Notify: "surecall.notify",
    Settle: "surecall.settle",
    PlanUndo: "surecall.plan_undo",
    CloseRun: "surecall.close",
    Withdraw: "surecall.withdraw",
    FindArrival: "surecall.find_arrival",
    OutputRequest: "surecall.read_output",
    RecordLate: "surecall.record_late",
    Completion: "surecall.store_completion",
    Deferral: "surecall.apply_completion",
    TellEnd: "surecall.tell_end",
    ResumeRequest: "surecall.find_resumable",
    Reopen: "surecall.reopen",
}
