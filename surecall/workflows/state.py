"""All that a run knows. It is plain data, so that continue-as-new can carry the whole of it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Self

from pydantic import Field

from surecall._utils.text import clip, size
from surecall.core.call import Ended, Progress
from surecall.protocol.batches import BatchState
from surecall.protocol.calls import Call, Settled
from surecall.protocol.limits import INLINE_RECORD_BYTES, MAX_FAILED_WRITES
from surecall.protocol.messages import Closed, Parent
from surecall.protocol.packing import HistoryModel
from surecall.protocol.payloads import BatchDetails, CallRecord, DecisionReply, Outcome, RunStatus, Thread, Usage
from surecall.protocol.runs import RunRef, RunSettings

_LATEST_WRITES = 50
_LISTED_ERRORS, _LISTED_ARGUMENT_BYTES = 20, 21_000


class OpenCall(HistoryModel):
    """Holds a call's progress, which each step replaces."""

    progress: Progress
    is_set_aside: bool = False  # the conversation has gone on without its result
    heard: list[str] = []  # the ids of the user's messages since
    said_since: list[str] = []  # the same, as approvers see them
    is_stopped: bool = False  # with its turn, or by `withdraw_call`
    is_withdrawn: bool = False  # by the model, which need not be told of its end
    was_detached: bool = False  # a session's caller was told that it waits
    is_delivered: bool = False

    @classmethod
    def of(cls, call: Call) -> Self:
        return cls(progress=Progress.of(call))

    @property
    def call(self) -> Call:
        return self.progress.call

    @property
    def settled(self) -> Settled | None:
        return state.settled if isinstance(state := self.progress.state, Ended) else None


class Queued(HistoryModel):
    message_id: str
    tool_choice: str = "auto"
    chinese: bool = False
    at: int = 0
    history: list[str] = []  # the ids of the messages before it, where a service brought them


class Outage(HistoryModel):
    """An outage of all the agent's models."""

    since: datetime
    asked_waits: list[float] = []  # the Retry-After of each model that was unavailable in this round
    tries: int = 0  # rounds
    retry_at: datetime | None = None
    cause: str = ""


class Turn(HistoryModel):
    asked_at: int
    tool_choice: str = "auto"
    has_message: bool = True  # or else the end of a call began it
    is_stopped: bool = False
    is_interrupted: bool = False  # a message came while its question waited
    routed: bool = False
    offered: list[str] | None = None
    model: int = 0
    model_failures: list[str] = []
    correction: str = ""
    unusable: int = 0  # replies in a row
    refused_answers: int = 0
    invalid: int = 0  # steps in a row whose calls were all malformed
    stale: int = 0  # steps in a row that brought nothing new
    seen: list[str] = []
    outage: Outage | None = None


class Ending(HistoryModel):
    status: RunStatus | Literal["failed"]
    reason: str = ""


class Records(HistoryModel):
    """The result's list of calls. When it grows too long only failed writes are added; the audit has them all."""

    calls: list[CallRecord] = []
    failed_writes: list[CallRecord] = []
    not_undone: list[CallRecord] = []
    child_writes: list[CallRecord] = []  # as the children reported them, in case the ledger cannot be read
    omitted: int = 0
    writes_omitted: int = 0  # that happened, and are in neither `calls` nor `child_writes`
    bytes: int = 0
    succeeded: dict[str, int] = {}
    counts: dict[str, int] = {}  # of a batch's items
    batch: BatchDetails | None = None
    latest: dict[str, tuple[str, Outcome]] = {}  # the tool and outcome of the last writes, by call id

    def _note(self, record: CallRecord) -> None:
        if (
            record.is_write
            and not record.repeat_of
            and self.latest.get(record.call_id, ("", "accepted"))[1] == "accepted"
        ):
            self.latest = dict(
                [*self.latest.items(), (record.call_id, (record.tool, record.outcome))][-_LATEST_WRITES:]
            )

    def settle_later(self, record: CallRecord) -> None:
        """For a write whose call had ended without its result."""
        self.latest.pop(record.call_id, None)
        self._note(record)
        if record.is_failed_write and record.call_id not in {each.call_id for each in self.failed_writes}:
            self.add_failed_write(record)

    def add(self, record: CallRecord) -> None:
        self._note(record)
        if record.outcome == "ok":
            self.succeeded[record.tool] = self.succeeded.get(record.tool, 0) + 1
        if record.is_failed_write:
            self.add_failed_write(record)
        cost = len(record.model_dump_json().encode())
        if self.bytes + cost <= INLINE_RECORD_BYTES:
            self.calls.append(record)
            self.bytes += cost
        elif record.is_failed_write:
            self.calls.append(self.failed_writes[-1])
        else:
            self.omitted += 1
            self.writes_omitted += record.is_write and not record.repeat_of

    def add_failed_write(self, record: CallRecord) -> None:
        self._note(record)
        self.failed_writes.append(_brief(record, self.failed_writes))

    def mark_made_good(self, call_ids: Sequence[str]) -> None:
        for record in (*self.calls, *self.failed_writes) if call_ids else ():
            record.made_good |= record.call_id in call_ids

    def add_child_write(self, record: CallRecord) -> None:
        self._note(record)
        if len(self.child_writes) < MAX_FAILED_WRITES:
            self.child_writes.append(_brief(record, self.child_writes))
        else:
            self.writes_omitted += 1

    def add_not_undone(self, record: CallRecord) -> None:
        if len(self.not_undone) < MAX_FAILED_WRITES:
            self.not_undone.append(_brief(record, self.not_undone))
        else:
            self.omitted += 1


def _brief(record: CallRecord, earlier: Sequence[CallRecord]) -> CallRecord:
    """Keeps a list small. Writes in doubt have room of their own, because someone must look into each."""
    is_in_doubt = record.outcome == "outcome_unknown"
    alike = [each.arguments for each in earlier if (each.outcome == "outcome_unknown") == is_in_doubt]
    fits = size(record.arguments) <= 1000 and size([*alike, record.arguments]) <= _LISTED_ARGUMENT_BYTES
    error = clip(record.error, 300) if len(alike) < _LISTED_ERRORS else ""
    return record.model_copy(update={"arguments": record.arguments if fits else {}, "error": error})


class SessionState(HistoryModel):
    turnless: bool = False
    proposals: int = 0
    step: int = 0  # goes up with each call that comes while no other is open
    edits: dict[str, str] = {}  # maps a proposal's digest to the intent of its edited version
    # For a turnless session: calls whose reply may not have been delivered, and the writes that count as repeats.
    undelivered: list[OpenCall] = []
    recent_writes: dict[str, datetime | None] = {}  # by call id: when its result was first delivered


class RunState(HistoryModel):
    run: RunRef
    opened: bool = False
    settings: RunSettings = Field(default_factory=RunSettings)
    parent: Parent | None = None
    request: str = ""  # the start of the first message, for the web UI
    marks: dict[str, str] = {}  # of the request, for a client that sends it again after a continue-as-new
    keep_open: bool = False
    stream: bool = False
    chinese: bool = False
    deadline: datetime | None = None
    last_step: str = ""
    new_messages: list[str] = []
    queued: list[Queued] = []
    results: list[str] = []  # the ids of messages that tell of writes which were settled after their call
    completed: dict[str, Outcome] = {}  # what was last told of each such write
    steps_before: int = 0  # of earlier turns, which do not count towards a conversation's `max_steps`
    turn: Turn | None = None
    offered: list[str] = []  # the tools that the last turn ended with
    turns: int = 0
    idle_until: datetime | None = None
    answer: str = ""
    answers: list[str] = []  # the latest, for a follower who has fallen behind
    output: Any = None
    open_calls: list[OpenCall] = []
    records: Records = Field(default_factory=Records)
    usage: Usage = Field(default_factory=Usage)
    ending: Ending | None = None
    seal: Closed | None = None
    output_handle: str = ""
    replies: dict[str, DecisionReply] = {}  # the latest, by the decision's id
    refused: dict[str, str] = {}  # a digest of each of those decisions that was refused
    withdrawn: list[str] = []  # the ids of the latest calls that the user took back
    announcements: int = 0  # how many updates have been sent to the parent
    skipped: timedelta = timedelta(0)  # the time that a test has skipped
    said: list[str] = []  # digests of the latest messages' ids, and of the attempts at them
    thread: dict[str, int] = {}  # for each of a thread's latest messages, the number of `turns` when it came
    thread_start: Thread | None = None
    before_answer: tuple[str, list[str]] | None = None  # a thread's `last_step` and `new_messages`, to answer anew
    session: SessionState = Field(default_factory=SessionState)
    undo_on_failure: bool = False
    undoing: bool = False
    is_undone: bool = False  # the undo has reached the first write
    undo_position: tuple[float, str] | None = None
    undone_batches: list[str] = []
    batch: BatchState | None = None

    def propose(self, calls: Sequence[Call]) -> None:
        self.open_calls = [*(each for each in self.open_calls if each.is_set_aside), *map(OpenCall.of, calls)]
        self.usage.tool_calls += len(calls)

    @property
    def step_calls(self) -> list[OpenCall]:
        """Those that the run needs the results of before it goes on."""
        return [each for each in self.open_calls if not each.is_set_aside]

    @property
    def counted_usage(self) -> Usage:
        return self.usage.model_copy(update={"steps": self.usage.steps - self.steps_before})


class Checkpoint(HistoryModel):
    """A workflow's input after continue-as-new, and a child's."""

    carried: RunState
