"""The inputs and outputs of activities, in the order of a run."""

from collections.abc import Hashable
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from surecall.protocol.batches import Batch, BatchReport, CheckItems, EndItems, NextItems, StoreItems
from surecall.protocol.calls import Call, CallResult, Grant, RequestId, Vote
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import (
    Attachment,
    CallRecord,
    Completion,
    Decision,
    DecisionReply,
    Notice,
    OutputRequest,
    Pending,
    PendingKind,
    ResumeRequest,
    RunEnded,
    RunRequest,
    Seal,
    Usage,
    Utterance,
)
from surecall.protocol.reasons import Reason
from surecall.protocol.runs import Budget, RunKind, RunRef, RunSettings
from surecall.protocol.sessions import CallReply

HEARTBEAT_SECONDS = 8.5  # Temporal Cloud bills each heartbeat, and a longer timeout delays recovery from a crash
CALL_SLACK_SECONDS = 15  # added to the timeouts of a tool and its hooks, for a short rate-limit wait and the record
CHECKS_SECONDS = 120  # for the checks of all the calls of one reply
UNUSABLE_REPLIES = 3  # in a row, after which a model is given up
REFUSED_ANSWERS = 3  # in a turn, after which the run fails


class Journalled(HistoryModel):
    """A request whose activity must add to the journal only once, though a failed workflow task runs it again.

    That task may have more to do the second time, so an activity's id can shift. `once` is therefore made by counting
    the requests that have the same subject. What is stored tells the subjects apart.
    """

    once: str = ""

    @property
    def subject(self) -> Hashable:
        return None


class Parent(HistoryModel):
    """What a child run inherits."""

    run: RunRef
    workflow_id: str
    request: RunRequest  # for a batch, whose items are the arguments of `call`, it only says who asks
    call: Call
    budget: Budget
    asked_at: int
    agent: str = ""
    is_turnless: bool = False


class OpenRun(Journalled):
    run: RunRef
    message: str = ""
    kind: RunKind = "agent"
    parent: Parent | None = None
    history: list[Utterance] = []
    is_reset: bool = False  # the store must then know the run already
    marks: dict[str, str] = {}  # of the request, which is compared with any earlier one under its id
    is_repeated: bool = False  # under one id, by a cron schedule or for a thread
    attachments: list[Attachment] = []


class Closed(Seal, HistoryModel):
    """The seal of a run's audit, with the ledger's list of its writes and its child agents' writes."""

    writes: list[CallRecord] | None = None  # those that happened
    writes_omitted: int = 0
    in_doubt: list[CallRecord] = []
    not_reached: list[CallRecord] = []  # by an undo that ended early


class FirstResult(HistoryModel):
    """How a run ended, as the store has it."""

    run_id: str
    status: str
    reason: str
    usage: Usage
    closed: Closed
    calls: list[CallRecord] = []
    calls_omitted: int = 0
    failed_writes: list[CallRecord] = []
    answer: str = ""
    output: Any = None
    output_handle: str = ""
    batch: BatchReport | None = None


class Opened(HistoryModel):
    first: FirstResult | None = None  # set if the same request was made before, so that nothing is opened
    settings: RunSettings = Field(default_factory=RunSettings)
    message_id: str = ""
    run_id: str = ""  # of the run to undo
    store: str = ""  # the id of the store, unless that is behind Temporal
    inherited: dict[str, Any] = {}  # the tenant and the context of the run to undo
    history: list[str] = []  # message ids


class Route(HistoryModel):
    run: RunRef
    last_step: str = ""
    new_messages: list[str] = []
    offered: list[str] = []  # at the end of the last turn


class Offered(HistoryModel):
    tools: list[str] | None = None  # None if all tools that the run may use are offered
    usage: Usage = Field(default_factory=Usage)


class WaitingCall(HistoryModel):
    """A call that has been set aside, so that its conversation can go on."""

    id: str
    tool: str
    arguments: Any = None
    intent: str = ""  # of a write
    kind: PendingKind | None = None
    heard: list[str] = []  # the ids of the user's messages since
    pending: list[str] = []  # the ids under which people see it: its own, or those of a child agent's calls


class SetAside(Journalled):
    run: RunRef
    calls: list[WaitingCall]
    again: bool = False  # one note reminds the model of them all


class FindResult(Journalled):
    run: RunRef
    write_id: str

    @property
    def subject(self) -> Hashable:
        return self.write_id


class AskModel(HistoryModel):
    run: RunRef
    asked_at: int  # when the turn began
    last_step: str = ""
    new_messages: list[str] = []  # the messages since `last_step`
    offered: list[str] | None = None  # None: every tool that the run may use
    tool_choice: str = "auto"
    model: int = 0
    correction: str = ""  # why the last reply was of no use
    repeating: bool = False
    calls_left: int | None = None
    stream: bool = False
    closes: Usage | None = None  # the usage so far, set if an answer would end the run
    waiting: list[WaitingCall] = []
    may_wait: bool = False  # the conversation goes on while calls wait
    turn: int = 0  # which answer this would be
    attempts: int = 4  # how often to try a model that is unavailable


class ModelFailure(HistoryModel):
    """The detail of a `ModelFailed` error."""

    outage: bool = False  # the same request may work later
    retry_after: float | None = None  # the seconds that the provider asked for


class ModelReply(HistoryModel):
    tokens: tuple[int, int] = (0, 0)
    cached_tokens: int = 0
    cost: float | None = None
    said: dict[str, list[str]] = {}  # by the id of a waiting call: what its approvers are shown of the user's messages

    @property
    def usage(self) -> Usage:
        read, written = self.tokens
        return Usage(
            steps=1, input_tokens=read, output_tokens=written, cached_tokens=self.cached_tokens, cost=self.cost
        )


class Answered(ModelReply):
    last_step: str
    answer: str
    output: Any = None
    seal: Closed | None = None  # set if this step also closed the run in the store
    made_good: list[str] = []  # the ids of failed writes


class Proposed(ModelReply):
    last_step: str
    calls: list[Call]


class Unusable(ModelReply):
    problem: str
    refused: bool = False  # the model declined, so it is not asked again
    failed_check: bool = False  # it was an answer, which the agent's `check_answer` refused

    @property
    def correction(self) -> str:
        return f"[Your last reply could not be used: {self.problem}.]"


class CheckDirect(Journalled):
    run: RunRef
    tool: str
    arguments: dict[str, Any] = {}


class CheckProposal(Journalled):
    """A call that a session's own model has proposed."""

    run: RunRef
    tool: str
    request_id: RequestId
    arguments: dict[str, Any] = {}
    call_id: str = ""  # of the call that the caller has been waiting for
    edited_to: str = ""  # the intent of the write that an approver made of an equal proposal
    step: int = 0  # calls that are open together have the same
    write_id: str = ""  # stays the same if the caller sends the call again, even to a new session
    open_writes: list[Call] = []
    recent_writes: list[str] | None = None  # in a turnless session, the calls that an equal write would repeat

    @property
    def subject(self) -> Hashable:
        return self.request_id.key, self.request_id.request


class Replayed(HistoryModel):
    """The stored reply of a call that had already ended when it was sent again."""

    request: str
    reply: CallReply


class ListTools(HistoryModel):
    run: RunRef
    offset: int = 0


class CheckEdit(Journalled):
    run: RunRef
    call: Call
    arguments: dict[str, Any]
    by: str

    @property
    def subject(self) -> Hashable:
        return self.call.id


class CheckAgain(HistoryModel):
    run: RunRef
    call: Call


class CheckedAgain(HistoryModel):
    call: Call | None = None  # set if there is a new reason to ask


class Refused(HistoryModel):
    reason: str
    cause: Reason | None = None
    call: Call | None = None  # the call as it was before the edit, if it now has other facts to show


class Finding(HistoryModel, frozen=True):
    """What the workflow learnt while the call waited."""

    kind: Literal["not_happened", "completed", "overdue"]
    about: str  # the token of the attempt in doubt, or the id of the deferral


class RunCall(HistoryModel):
    call: Call
    run: RunRef
    grant: Grant | None = None
    attempts_used: int = 0  # by earlier activities
    finding: Finding | None = None
    may_yield: bool = False  # if it starts late, it returns first, so that the workflow can read new decisions


class RetryLater(HistoryModel):
    seconds: float
    attempts_used: int = 0
    throttled: bool = False
    # Running: an earlier attempt is still running; busy: another write is in its way. See also `HandedBack`.
    cause: Literal["", "yielded", "running", "busy", "paused", "release", "source", "unfit"] = ""


class InDoubt(HistoryModel):
    token: str
    cause: Reason
    attempts_used: int = 0


class Waits(HistoryModel):
    """The tool has returned, and the call ends only after a wait."""

    waits_for: Literal["external", "question", "sleep"]
    timeout: float
    text: str = ""  # the reference, or the question
    deferral: str = ""
    attempts_used: int = 0


class RecordLate(HistoryModel):
    run: RunRef
    call: Call
    outcome: dict[str, Any]  # the state `Unrecorded`


class Deferral(HistoryModel):
    """A call that waits for a completion, as `CompleteCall` finds it."""

    id: str
    key: str  # the id of the write, or of the call if it is a read
    agent: str
    workflow_id: str


class CompletionStored(HistoryModel):
    is_new: bool = False
    is_conflict: bool = False
    deferrals: list[Deferral] = []


class AskAgain(HistoryModel):
    """The last check found something that the approvers have not seen, so they are asked again."""

    call: Call
    attempts_used: int = 0
    votes: list[Vote] = []  # that still count, if the call only needs more people than it did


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


class Settle(Journalled):
    """Ends a call from the workflow. For a write, the ledger's record takes precedence over `told`."""

    run: RunRef
    call: Call
    told: CallResult  # the result to record
    happened: bool = False
    same_as: str = ""  # the id of a stored message whose text to use
    repeat_of: str = ""

    @property
    def subject(self) -> Hashable:
        return self.call.id


class Note(Journalled):
    """One audit record, with the change that it makes to the list of pending calls."""

    run: RunRef
    kind: str = ""
    data: dict[str, Any] = {}
    call: Call | None = None
    pending: Pending | None = None
    message: str = ""  # a user's message to store
    answers: str = ""  # the call whose question that message answers
    attachments: list[Attachment] = []
    verdict: Decision | None = None  # on a call that has ended, whose write may still be in doubt

    @property
    def subject(self) -> Hashable:
        return self.kind, self.call and self.call.id, self.message


class Noted(HistoryModel):
    message_id: str = ""
    outdated: bool = False  # the write that people were to be asked about has ended meanwhile
    expires_at: datetime | None = None  # the earlier deadline of an approval that had been asked for before
    was_rejected: bool = False  # that approval, before a reset
    message_ids: list[str] = []
    record: CallRecord | None = None  # of a write that was settled after its call had ended
    workflow_id: str = ""  # of the top run of such a write
    reply: DecisionReply | None = None  # the write's answer to the decision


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
    is_current: bool = False  # its fields have today's names
    execution: str = ""  # the resumed execution that it ended in, if any
    batch: Batch | None = None
    was_cancelled: bool = False


class Reopen(HistoryModel):
    run: RunRef
    execution: str  # the first Temporal run id of this resumed execution
    after: str = ""  # that id of the previous one, if any
    by: str = ""
    unanswered: int = 0  # calls whose end was never stored


class PlanUndo(Journalled):
    run: RunRef
    before: tuple[float, str] | None = None  # how far back in the ledger the undo has come
    undone_batches: list[str] = []


class UndoStep(HistoryModel):
    """The next write to undo. If there is no `position`, nothing is left."""

    position: tuple[float, str] | None = None
    call: Call | None = None
    impossible: CallRecord | None = None
    batch: Batch | None = None  # undoes the whole batch that the write is an item of


class CloseRun(Journalled):
    run: RunRef
    status: str
    usage: Usage
    reason: str = ""
    kind: RunKind = "agent"
    unfinished_undo: PlanUndo | None = None


# No tool's name has a dot, so these cannot clash with one.
ACTIVITY_NAMES: dict[type[BaseModel], str] = {
    OpenRun: "surecall.open",
    Route: "surecall.route",
    AskModel: "surecall.think",
    CheckDirect: "surecall.check",
    CheckProposal: "surecall.check_proposal",
    ListTools: "surecall.list_tools",
    CheckEdit: "surecall.check_edit",
    CheckAgain: "surecall.check_again",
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
    Decision: "surecall.settle_write",
    StoreItems: "surecall.store_items",
    CheckItems: "surecall.check_items",
    NextItems: "surecall.next_items",
    EndItems: "surecall.end_items",
    SetAside: "surecall.set_aside",
    FindResult: "surecall.find_result",
}
