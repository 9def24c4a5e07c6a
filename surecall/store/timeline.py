"""The one reading of a run's journal: what became of each call and of each vote, and where the conversation stands.

Pages, cards and commands all say what this says. Someone may have tampered with a record, so nothing here relies on the
shape of its data.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ValidationError

from surecall._utils.text import dumps, fold
from surecall.protocol.payloads import HAPPENED, Ending
from surecall.protocol.reasons import Reason, reason, verbatim
from surecall.protocol.wordings import WORDINGS
from surecall.store.audit import Record

State = Literal["waiting", "running", "accepted", "done", "repeat", "undone", "not_done", "unknown", "dry_run"]

CANCELLED = "cancelled"  # shown in place of `failed`, for a call that a stop cut short
NO_FAILURE = ("", "ok", "accepted", "dry_run")
_STOPPED = reason("run_stopped")
_FOR_THE_MODEL = ("ungrounded", "unknown_tool", "dry_run")  # with no code, their message is advice to the model
_BY_WAIT: dict[str, State] = {"unknown_outcome": "unknown", "external": "accepted"}
_BY_OUTCOME: dict[str, State] = {"accepted": "accepted", "outcome_unknown": "unknown", "dry_run": "dry_run"}
_BY_CONSEQUENCE: dict[tuple[str, str], Ending] = {
    ("approval", "approved"): "approved",
    ("approval", "repeat"): "approved",
    ("approval", "rejected"): "rejected",
    ("unknown_outcome", "happened"): "happened",
    ("unknown_outcome", "retry"): "not_happened",
    ("unknown_outcome", "not_happened"): "not_happened",
}


@dataclass
class Vote:
    """A decision that was counted when it came."""

    record: Record
    act: str  # its verdict; or `edit_and_approve`; or `edit`, where that was no vote
    arguments: Any  # of the version of the call that it was for
    is_void: bool = False

    @property
    def by(self) -> str:
        return str(self.record.data.get("by"))

    @property
    def reason(self) -> str:
        return str(self.record.data.get("reason") or "")

    @property
    def follows(self) -> str:
        return str(self.record.data.get("follows") or "")


@dataclass
class CallRecords:
    call_id: str
    tool: str
    at: float
    records: list[Record] = field(default_factory=list)
    user: str = ""  # for whom it was made. An undo's calls are made for whoever asked for the undo
    # The rest is set by `story`, since it takes other calls to tell.
    run_id: str = ""
    is_made_good: bool = False  # it did not happen, and a later write of its turn did the same thing
    undo: "CallRecords | None" = None  # the latest try at taking it back
    held: State | None = None  # for an item of a batch that still waits for people, or has ended without it
    kind = "call"

    def of(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]

    def last(self, kind: str) -> dict[str, Any]:
        return next((record.data for record in reversed(self.records) if record.kind == kind), {})

    @property
    def outcome(self) -> str:
        """As the call ended. Empty until it has."""
        settled = self.last("settled")
        was_stopped = cause_in(settled, "message") in (_STOPPED, verbatim(str(_STOPPED)))  # 0.2 stored no codes
        return CANCELLED if was_stopped else str(settled.get("outcome", ""))

    @property
    def known(self) -> str:
        """Its outcome as it is known now: a webhook or a person may have settled its write since the call ended."""
        return self._latest[0]

    @property
    def _latest(self) -> tuple[str, Mapping[str, Any]]:
        latest: tuple[str, Mapping[str, Any]] = ("", {})
        for record in self.records:
            match {**record.data, "kind": record.kind}:
                case {"kind": "settled"}:
                    latest = self.outcome, record.data
                case _ if not latest[0]:
                    pass
                case {"kind": "returned", "outcome": outcome} if outcome in HAPPENED or record.data.get("deferred"):
                    latest = str(outcome), record.data
                case {"kind": "contradicted"}:
                    latest = "outcome_unknown", {"cause": reason("completions_disagree")}
                case {"kind": "overdue"}:
                    latest = "outcome_unknown", {"cause": reason("completion_overdue")}
                case {"kind": "decision", "follows": "happened"} | {"kind": "key_freed", "happened": True}:
                    latest = "ok", {}
                case {"kind": "decision", "follows": "not_happened"} | {"kind": "key_freed", "happened": False}:
                    latest = "failed", {"cause": reason("ruled_out_by", name=record.data.get("by"))}
        return latest

    @property
    def state(self) -> State:
        if not (known := self.known):
            return _BY_WAIT.get(self.waits_for, "waiting") if self.waits_for else self.held or "running"
        if known in HAPPENED and self.is_repeat:
            return "repeat"
        if known in HAPPENED and known != "accepted":
            return "undone" if self.undo and self.undo.state in ("done", "repeat") else "done"
        return _BY_OUTCOME.get(known, "not_done")

    @property
    def why(self) -> Reason | None:
        """The cause of its known outcome, where there is one that a person can use."""
        known, data = self._latest
        return None if known == "ok" else cause_for_people({**data, "outcome": known})

    @property
    def summary(self) -> Reason:
        """Whether anything happened, and what to do next. It holds nothing that the tool returned, and no figure."""
        state, known = self.state, self.known
        if state == "not_done" and not (self.is_write or self.of("asked")):
            return reason("state.no_result")
        code = f"outcome.{known or CANCELLED}"
        return reason(code if state in ("not_done", "done") and code in WORDINGS else f"state.{state}")

    @property
    def waits_for(self) -> str:
        """The kind of its wait, while that is on."""
        kind = ""
        for record in self.records:
            if record.kind == "asked":
                kind = str(record.data.get("question"))
            elif record.kind in ("settled", "returned", "withdrawn", "message"):
                kind = ""
            elif record.kind == "decision" and record.data.get("follows"):
                asked = str(self.last("asked").get("question"))
                kind = "" if (asked, str(record.data["follows"])) in _BY_CONSEQUENCE else asked
        return "" if self.outcome else kind

    @property
    def is_write(self) -> bool:
        """Whether the call is a write.

        Release 0.1 recorded no effect, but gave each checked write a `needs_approval` field.
        """
        if "effect" in (proposed := self.last("proposed")):
            return proposed["effect"] in ("write", "dangerous")
        return any("needs_approval" in record.data for record in self.of("validated"))

    @property
    def is_undo(self) -> bool:
        return self.tool.endswith(".undo")

    @property
    def is_repeat(self) -> bool:
        return bool(self.last("settled").get("repeat_of") or self.last("validated").get("repeat"))

    @property
    def arguments(self) -> Any:
        """The arguments after all edits.

        For a tool with secrets, they may be wholly masked until they have been checked.
        """
        versions = reversed(self.of("proposed", "validated", "edited"))
        return next((record.data["arguments"] for record in versions if "arguments" in record.data), None)

    @property
    def votes(self) -> list[Vote]:
        """An approval is void once the call is edited, or is put to people again with other facts."""
        votes, arguments, is_edited = list[Vote](), None, False
        for record in self.records:
            data = record.data
            is_edit = record.kind == "edited" and data.get("before") != data.get("arguments")
            arguments = data.get("arguments", arguments) if record.kind != "decision" else arguments
            for vote in votes if is_edit else _voided_by(record, votes):
                vote.is_void |= vote.act in ("approve", "edit_and_approve") or bool(data.get("accepted"))
            if record.kind == "decision" and data.get("accepted"):
                edit = "edit" if data.get("follows") == "other_approvers" else "edit_and_approve"
                votes.append(Vote(record, edit if is_edited else str(data.get("verdict")), arguments))
            is_edited = is_edit or (is_edited and record.kind != "decision")
        return votes

    @property
    def standing_votes(self) -> list[Vote]:
        return [vote for vote in self.votes if not vote.is_void]

    def has_overtaken(self, vote: Vote) -> bool:
        """Whether what followed from a vote when it was counted has ceased to be true."""
        if vote.is_void:
            return True
        if vote.follows in ("approved", "retry"):
            return self.state in ("waiting", "not_done", "unknown")
        return vote.follows in ("more_votes", "other_approvers", "conflict") and self.state not in (
            "waiting",
            "unknown",
        )

    @property
    def rejection(self) -> Vote | None:
        return next((vote for vote in self.votes if vote.act == "reject"), None)

    @property
    def is_withdrawn(self) -> bool:
        """Whether its own user took it back."""
        return any(each.code == "withdrawn_by_user" for each in cause_in(self.last("settled"), "message").parts())

    def ending(self, kind: str) -> tuple[Ending, list[str]]:
        """How its wait for a decision of this kind has ended, and whose votes ended it."""
        votes = self.standing_votes
        if votes and (ending := _BY_CONSEQUENCE.get((kind, votes[-1].follows))):
            verdict = votes[-1].record.data.get("verdict")
            names = (each.by for each in votes if each.record.data.get("verdict") == verdict and each.act != "edit")
            return ending, list(dict.fromkeys(names))
        if kind == "unknown_outcome" and self.known in (*HAPPENED, "failed"):
            return "happened" if self.known in HAPPENED else "not_happened", []
        return "expired" if self.known in ("expired", "outcome_unknown") else "withdrawn", []

    @property
    def failed_at(self) -> str:
        """The stage at which it went wrong, if it did."""
        if self.outcome in (*NO_FAILURE, CANCELLED):
            return ""
        if self.outcome in ("rejected", "expired") and self.of("asked"):
            return "decided"
        refused = any(record.data.get("outcome") != "ok" for record in self.of("validated")[-1:])
        return "validated" if refused or self.outcome in ("duplicate", "over_limit", "paused") else "returned"

    def handed_to(self, workflow_id: str) -> bool:
        """Whether this call started the child agent's run with that workflow id."""
        return workflow_id.rsplit("-", 2)[-2:-1] == [self.call_id]


Step = Record | CallRecords


def _voided_by(record: Record, votes: list[Vote]) -> list[Vote]:
    data = record.data
    if record.kind == "asked" and data.get("question") == "approval":
        return [vote for vote in votes if vote.by not in _listed(data.get("votes"))]
    if record.kind != "decision":
        return []
    own = [vote for vote in votes if fold(vote.by) == fold(str(data.get("by")))]
    if data.get("accepted"):  # someone may change their mind about a write in doubt
        open_votes = (vote for vote in own if vote.follows in ("more_votes", "conflict"))
        return [vote for vote in open_votes if {vote.act, str(data.get("verdict"))} == {"happened", "not_happened"}]
    codes = {each.code for each in cause_in(data, "refusal").parts()}
    return votes if "facts_changed" in codes else [*votes[-1:], *own] if "approval_withdrawn" in codes else []


def _listed(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []


def cause_in(data: Mapping[str, Any], field: str) -> Reason:
    """The reason that a record gives. `field` has the same in English, which is all that some records have."""
    try:
        return Reason.model_validate(data.get("cause"))
    except ValidationError:
        return verbatim(str(data.get(field) or ""))


def cause_for_people(data: Mapping[str, Any]) -> Reason | None:
    """Of a record that has an outcome."""
    cause = cause_in(data, "message")
    is_useless = cause.code == "verbatim" and (data.get("outcome") in _FOR_THE_MODEL or not str(cause))
    return None if is_useless else cause


def did_not_succeed(outcome: str) -> bool:
    """Whether a write with this outcome did not happen, or may not have."""
    return outcome not in (*NO_FAILURE, *HAPPENED)


def timeline(records: Iterable[Record]) -> list[Step]:
    """Each call's records stand together, and each message with its answer."""
    steps: list[Step] = []
    calls, user = dict[str, CallRecords](), ""
    for record in _in_turns(list(records)):
        user = str(record.data.get("user") or "") if record.kind == "started" else user
        call_id = record.call_id or str(record.data.get("call_id"))  # a late decision names its call only there
        if record.call_id and call_id not in calls and record.kind not in ("message", "told"):  # of a child's call
            calls[call_id] = CallRecords(call_id, record.tool, record.at, user=user)
            steps.append(calls[call_id])
        if call_id in calls:
            calls[call_id].records.append(record)
        else:
            steps.append(record)
    return steps


def calls_in(records: Iterable[Record]) -> list[CallRecords]:
    return [step for step in timeline(records) if isinstance(step, CallRecords)]


@dataclass(frozen=True)
class Story:
    """A run and the agents that worked for it."""

    steps: dict[str, list[Step]]  # by run id
    calls: list[CallRecords]  # of them all, in the order of their proposals

    def answer(self, run_id: str) -> Record | None:
        answers = (each for each in reversed(self.steps.get(run_id, ())) if isinstance(each, Record))
        return next((each for each in answers if each.kind == "answered"), None)


def story(records: Mapping[str, Sequence[Record]]) -> Story:
    steps, calls = {run_id: timeline(own) for run_id, own in records.items()}, list[CallRecords]()
    answers = (each for own in records.values() for each in own if each.kind == "answered")
    made_good = {id for each in answers for id in _listed(each.data.get("made_good"))}
    for run_id, own in steps.items():
        held = _held(records[run_id], own) if kind_of_run(records[run_id]) == "batch" else None
        for call in own:
            if isinstance(call, CallRecords):
                call.run_id, call.is_made_good, call.held = run_id, call.call_id in made_good, held
                calls.append(call)
    calls.sort(key=lambda call: call.at)
    if undos := [call for call in calls if call.is_undo and call.outcome != "dry_run"]:
        _pair(undos, [call for call in calls if call.is_write and call.state == "done"], records)
    return Story(steps, calls)


def _held(records: Sequence[Record], steps: list[Step]) -> State | None:
    if any(isinstance(each, CallRecords) and each.waits_for == "approval" and not each.is_write for each in steps):
        return "waiting"
    return "not_done" if ending(records) else None


def _pair(undos: list[CallRecords], writes: list[CallRecords], records: Mapping[str, Sequence[Record]]) -> None:
    """An undo is proposed with its write's arguments. Each request to undo goes through equal writes from the last."""
    equal = defaultdict[str, list[CallRecords]](list)
    for write in writes:
        equal[dumps([f"{write.tool}.undo", write.arguments])].append(write)
    starts = [each.at for own in records.values() for each in own if is_undo_start(each)]
    for undo in undos:
        began = max((at for at in starts if at <= undo.at), default=0)
        candidates = reversed(equal[dumps([undo.tool, undo.last("proposed").get("arguments")])])
        left = (each for each in candidates if each.state == "done" and not (each.undo and each.undo.at >= began))
        if found := next(left, None):
            found.undo = undo


def is_undo_start(record: Record) -> bool:
    return record.kind == "started" and record.data.get("type") == "undo"


@dataclass(frozen=True)
class Undoing:
    """The latest request to undo a run."""

    by: str
    at: float
    has_ended: bool
    left: list[tuple[CallRecords, Reason]]  # the writes that still stand, or may, and why


def undoing(records: Sequence[Record], calls: Sequence[CallRecords]) -> Undoing | None:
    starts = [each for each in records if is_undo_start(each) and not each.data.get("dry_run")]
    if not starts:
        return None
    start, since = starts[-1], starts[-2].seq if starts[1:] else 0
    requests = (each for each in records if each.kind == "requested" and since < each.seq < start.seq)
    asked = [each.data.get("by") for each in requests if each.data.get("action") == "undo"]
    end = next((each for each in records if each.kind == "ended" and each.seq > start.seq), None)

    def why(write: CallRecords) -> Reason:
        if write.state != "done":
            return write.summary
        if write.undo:
            return reason("undo_left", why=write.undo.summary.and_also(write.undo.why))
        is_complete = end and end.data.get("status") == "completed"
        return reason("no_undo", tool=write.tool) if is_complete else reason("undo_stopped")

    standing = (each for each in calls if each.is_write and not each.is_undo)
    left = [(each, why(each)) for each in standing if end and each.state in ("done", "accepted", "unknown")]
    return Undoing(str(start.data.get("user") or next(reversed(asked), "")), start.at, end is not None, left)


def is_dry_run(records: Sequence[Record]) -> bool:
    return bool(records and records[0].data.get("dry_run"))


def kind_of_run(records: Sequence[Record]) -> str:
    """`agent`, `tool`, `batch` or `session`, by the first record of its audit."""
    return str(records[0].data.get("type")) if records else ""


@dataclass
class Turns:
    """Where a conversation stands."""

    unread: list[str] = field(default_factory=list)  # the messages that the model has yet to read
    answers: list[str] = field(default_factory=list)
    is_open: bool = False  # the model has more to say, once its calls let it

    @property
    def is_idle(self) -> bool:
        return not (self.unread or self.is_open)


def turns(records: Iterable[Record]) -> Turns:
    found, aside = Turns(), set[str]()
    for record in records:
        kind, data = record.kind, record.data
        if kind == "message" and not record.call_id:
            found.unread.append(str(data.get("message_id")))
        elif kind in ("replied", "turn_stopped"):
            # A stop takes the message whose turn it is. So did each turn of 0.2, whose replies name none.
            read = _listed(data["read"]) if "read" in data else [] if found.is_open else found.unread[:1]
            found.unread, found.is_open = [id for id in found.unread if id not in read], True
        elif kind == "set_aside":
            aside.add(record.call_id)
            found.is_open = False
        elif kind == "noted" or (kind == "settled" and record.call_id in aside):
            found.is_open = found.is_open or not found.unread
        elif kind == "resumed":
            found.is_open = True
        found.answers += [str(data.get("answer"))] if kind == "answered" else []
        found.is_open &= kind not in ("answered", "turn_stopped")
    return found


def _in_turns(records: Sequence[Record]) -> list[Record]:
    """A message that came during a turn is moved to where its own turn begins."""
    if kind_of_run(records) == "session":  # its answers are given elsewhere
        return list(records)
    ordered: list[Record] = []
    queued: list[Record] = []
    is_in_turn, resumed = False, max((record.seq for record in records if record.kind == "resumed"), default=0)
    for record in records:
        if record.kind in ("started", "ended") and record.seq > resumed:
            ordered, queued, is_in_turn = [*ordered, *queued], [], False
        while queued and queued[0].data.get("message_id") in _listed(record.data.get("read")):
            ordered.append(queued.pop(0))
        (queued if record.kind == "message" and not record.call_id else ordered).append(record)
        is_in_turn = is_in_turn and record.kind not in ("answered", "turn_stopped")
        if queued and not is_in_turn:
            ordered.append(queued.pop(0))
            is_in_turn = True
    return [*ordered, *queued]


def ending(records: Sequence[Record]) -> Record | None:
    """Returns the record of the run's own last end.

    An undo appends to the same audit, and a reset or a resume reopens the run.
    """
    found, undos = None, 0
    for record in records:
        if record.kind == "started":
            found, undos = (found, undos + 1) if is_undo_start(record) else (None, 0)
        elif record.kind in ("resumed", "reopened"):
            found, undos = None, 0
        elif record.kind == "ended":
            found, undos = (found, undos - 1) if undos else (record, 0)
    return found
