"""The one reading of a run's journal: its calls in order, its undo, and where the conversation stands.

Pages, cards and commands all say what this says. As in `call_records.py`, a record may have any shape.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from surecall._utils.text import dumps
from surecall.protocol.reasons import Reason, reason
from surecall.store.audit import Record
from surecall.store.call_records import CallRecords, State, listed

Step = Record | CallRecords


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
    made_good = {id for each in answers for id in listed(each.data.get("made_good"))}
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
            read = listed(data["read"]) if "read" in data else [] if found.is_open else found.unread[:1]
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
        while queued and queued[0].data.get("message_id") in listed(record.data.get("read")):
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
