"""A conversation as its user reads it: what was said, and what became of each write, whichever agent made it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import Connection

from surecall.store import audit, runs, stream_chunks
from surecall.store.audit import Record
from surecall.store.call_records import CallRecords
from surecall.store.indexing import readable_requests
from surecall.store.runs import StoredRun
from surecall.store.search import WriteCount, count_writes
from surecall.store.timeline import Step, story, turns

_MOST_WRITES = 10  # of one child run, such as a batch. Beyond that they are counted
_ENDS_A_DRAFT = ("replied", "model_failed", "turn_stopped")


@dataclass(frozen=True)
class Line:
    id: str
    kind: Literal["user", "assistant", "call", "handed_over", "counts", "turn_stopped", "ended"]
    text: str = ""
    record: Record | None = None
    call: CallRecords | None = None
    counts: Sequence[WriteCount] = ()


@dataclass(frozen=True)
class Chat:
    records: list[Record] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    unread: Sequence[str] = ()  # the ids of the messages that the model has yet to read
    is_working: bool = False  # the model or a tool is at work on a turn
    draft: str = ""


def read_chat(connection: Connection, run: StoredRun) -> Chat:
    family = runs.family(connection, run.id) or [run]
    records = {member.id: audit.records(connection, member.id) for member in family}
    whole, own = story(records), records[run.id]
    said = {
        "user": readable_requests(connection, run.id),
        "assistant": readable_requests(connection, run.id, "assistant"),
    }
    lines = list(_Lines(said, family, whole.calls).of(whole.steps[run.id]))
    standing = turns(own)
    turns_calls = (call for call in whole.calls if call.run_id == run.id and not call.of("settled", "set_aside"))
    waits = any(each.waits_for for call in turns_calls for each in (call, *_calls_under(call, family, whole.calls)))
    is_working = bool(standing.unread) or (standing.is_open and not waits)
    since = max((each.at for each in own if each.kind in _ENDS_A_DRAFT), default=0)
    chunks = stream_chunks.since(connection, run.id, since) if is_working else []
    draft = "".join(chunk.text for chunk in chunks if chunk.attempt == chunks[-1].attempt)
    return Chat(own, lines, standing.unread, is_working, draft)


def _calls_under(call: CallRecords, family: Sequence[StoredRun], calls: Sequence[CallRecords]) -> list[CallRecords]:
    """Those of the child run that it started, and of that one's children."""
    children = {member.id for member in family if f"-{call.call_id}-" in member.workflow_id}
    return [each for each in calls if each.run_id in children] if children else []


@dataclass(frozen=True)
class _Lines:
    said: Mapping[str, Mapping[str, str]]  # by role and id
    family: Sequence[StoredRun]
    calls: Sequence[CallRecords]

    def of(self, steps: Sequence[Step]) -> Iterator[Line]:
        for step in steps:
            yield from self._of_call(step) if isinstance(step, CallRecords) else self._of_record(step)

    def _of_record(self, record: Record) -> Iterator[Line]:
        id, data = f"record-{record.seq}", record.data
        if record.kind == "message":
            yield Line(id, "user", self.said["user"].get(str(data.get("message_id")), ""), record)
        elif record.kind == "history" and isinstance(ids := data.get("message_ids"), list):
            for each in map(str, ids):
                role: Literal["user", "assistant"] = "user" if each in self.said["user"] else "assistant"
                yield Line(each, role, self.said[role].get(each, ""))
        elif record.kind in ("answered", "replied") and not data.get("unusable"):
            text = data.get("answer") or data.get("text")
            yield from [Line(id, "assistant", str(text))] if text else []
        elif record.kind in ("turn_stopped", "ended"):
            yield Line(id, "ended" if record.kind == "ended" else "turn_stopped", record=record)

    def _of_call(self, call: CallRecords) -> Iterator[Line]:
        id = f"step-{call.call_id}"
        if call.last("asked").get("question") == "question":
            yield from [] if call.waits_for else [Line(id, "assistant", str(call.last("asked").get("detail")))]
            for answer in call.of("message"):
                yield from self._of_record(answer)
        elif not any(call.handed_to(member.workflow_id) for member in self.family):
            yield Line(id, "call", call=call)
        else:  # that a child agent has answered says nothing of its writes
            yield Line(id, "handed_over", call=call)
            under = _calls_under(call, self.family, self.calls)
            writes = [each for each in under if each.is_write and (each.outcome or not each.held)]
            is_counted = len(writes) > _MOST_WRITES
            for each in under:  # the call that stands for a batch's items is shown unless it has released them
                is_asked = each.waits_for or (
                    each.of("asked") and not each.is_write and each.ending("approval")[0] != "approved"
                )
                if is_asked or (not is_counted and any(each is write for write in writes)):
                    yield from self._of_call(each)
            yield from (
                [Line(f"{id}-writes", "counts", call=writes[0], counts=count_writes(writes))] if is_counted else []
            )
