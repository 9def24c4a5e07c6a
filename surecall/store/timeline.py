"""A run's audit as a timeline: each call's records stand together, and each message with its answer.

Someone may have tampered with a record, so nothing here relies on the shape of its data.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from surecall.protocol.payloads import HAPPENED
from surecall.protocol.reasons import Reason, reason, verbatim
from surecall.store.audit import Record

CANCELLED = "cancelled"  # shown in place of `failed`, for a call that its run's stop cut short
NO_FAILURE = ("", "ok", "dry_run")
_STOPPED = reason("run_stopped")


@dataclass
class CallRecords:
    call_id: str
    tool: str
    at: float
    records: list[Record] = field(default_factory=list)
    kind = "call"

    def of(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]

    def last(self, kind: str) -> dict[str, Any]:
        return next((record.data for record in reversed(self.records) if record.kind == kind), {})

    @property
    def outcome(self) -> str:
        """Empty while it is not settled."""
        settled = self.last("settled")
        was_stopped = cause_in(settled, "message") in (_STOPPED, verbatim(str(_STOPPED)))  # 0.2 stored no codes
        return CANCELLED if was_stopped else str(settled.get("outcome", ""))

    @property
    def late_outcome(self) -> str:
        """What became known of its write after the call had ended, if that is something else."""
        late = ""
        for record in self.records[self.records.index(self.of("settled")[-1]) + 1 :] if self.outcome else ():
            match {**record.data, "kind": record.kind}:
                case {"kind": "returned", "outcome": outcome}:
                    late = str(outcome)
                case {"kind": "contradicted"}:
                    late = "outcome_unknown"
                case {"kind": "decision", "follows": "happened"} | {"kind": "key_freed", "happened": True}:
                    late = "ok"
                case {"kind": "decision", "follows": "not_happened"} | {"kind": "key_freed", "happened": False}:
                    late = "failed"
        return "" if late == self.outcome else late

    @property
    def is_write(self) -> bool:
        """Whether the call is a write.

        Release 0.1 recorded no effect, but gave each checked write a `needs_approval` field.
        """
        if "effect" in (proposed := self.last("proposed")):
            return proposed["effect"] in ("write", "dangerous")
        return any("needs_approval" in record.data for record in self.of("validated"))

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
    def decisions(self) -> list[Record]:
        """The decisions that counted, since an edit or a changed preview last cancelled the votes."""
        counted: list[Record] = []
        for record in self.records:
            if record.kind == "edited" or (record.kind == "asked" and record.data.get("question") == "approval"):
                is_no_change = record.kind == "edited" and record.data.get("before") == record.data.get("arguments")
                counted = counted if is_no_change else []
            elif record.kind == "decision" and record.data.get("accepted"):
                counted.append(record)
        return counted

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


def cause_in(data: Mapping[str, Any], field: str) -> Reason:
    """The reason that a record gives. `field` has the same in English, which is all that some records have."""
    try:
        return Reason.model_validate(data.get("cause"))
    except ValidationError:
        return verbatim(str(data.get(field) or ""))


def did_not_succeed(outcome: str) -> bool:
    """Whether a write with this outcome did not happen, or may not have."""
    return outcome not in (*NO_FAILURE, *HAPPENED)


def timeline(records: Iterable[Record]) -> list[Step]:
    steps: list[Step] = []
    calls: dict[str, CallRecords] = {}
    for record in _in_turns(list(records)):
        call_id = record.call_id or str(record.data.get("call_id"))  # a late decision names its call only there
        if record.call_id and call_id not in calls and record.kind != "message":  # it may answer a child's question
            calls[call_id] = CallRecords(call_id, record.tool, record.at)
            steps.append(calls[call_id])
        if call_id in calls:
            calls[call_id].records.append(record)
        else:
            steps.append(record)
    return steps


def calls_in(records: Iterable[Record]) -> list[CallRecords]:
    return [step for step in timeline(records) if isinstance(step, CallRecords)]


def kind_of_run(records: Sequence[Record]) -> str:
    """`agent`, `tool` or `session`, by the first record of its audit."""
    return str(records[0].data.get("type")) if records else ""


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
        (queued if record.kind == "message" and not record.call_id else ordered).append(record)
        is_in_turn = is_in_turn and record.kind != "answered"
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
            found, undos = (found, undos + 1) if record.data.get("type") == "undo" else (None, 0)
        elif record.kind in ("resumed", "reopened"):
            found, undos = None, 0
        elif record.kind == "ended":
            found, undos = (found, undos - 1) if undos else (record, 0)
    return found
