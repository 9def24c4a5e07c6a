"""The calls that have ended in a run and its child agents, for a policy and the answer's checks to look back on."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, select

from surecall._utils.text import dumps
from surecall.guards.grounding.trust import Trust
from surecall.protocol.context import EndedCall
from surecall.store import audit
from surecall.store.database import Store
from surecall.store.tables import messages, runs

_KEPT_RUNS = 64


@dataclass(frozen=True)
class StoredCall:
    call: EndedCall
    agent: str
    at: float
    has_returned: bool  # the tool itself answered
    is_trusted: bool  # every field of its result
    id: str
    run_id: str
    asked_at: float  # when the model's reply that proposed it came
    given: dict[str, Any]  # its arguments, with no defaults filled in
    is_repeat: bool
    is_malformed: bool  # its arguments did not fit the tool's parameters


@dataclass
class _Reading:
    """How much of the audit of a run and its child agents has been read."""

    lengths: dict[str, int] = field(default_factory=dict)  # by run id
    arguments: dict[str, Any] = field(default_factory=dict)  # by call id
    given: dict[str, Any] = field(default_factory=dict)
    returned: set[str] = field(default_factory=set)
    replied_at: dict[str, float] = field(default_factory=dict)  # by run id
    proposed: dict[str, tuple[float, bool]] = field(default_factory=dict)  # when, and whether it is a write
    malformed: set[str] = field(default_factory=set)
    ended: dict[str, StoredCall] = field(default_factory=dict)


class EndedCalls:
    """A cache that reads only the audit's new records, so that the calls of a long run stay cheap."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._readings = OrderedDict[str, _Reading]()

    async def of_family(self, root_id: str) -> list[StoredCall]:
        """In the order in which they ended."""
        reading = self._readings.pop(root_id, None) or _Reading()  # removed, so that a concurrent reader starts afresh
        await self._store.read(_catch_up, root_id, reading)
        self._readings[root_id] = reading
        if len(self._readings) > _KEPT_RUNS:
            self._readings.popitem(last=False)
        return sorted(reading.ended.values(), key=lambda each: each.at)


def _catch_up(connection: Connection, root_id: str, reading: _Reading) -> None:
    members = select(runs.c.id, runs.c.agent, runs.c.audit_length).where(runs.c.root_id == root_id)
    for run_id, agent, length in connection.execute(members).all():
        if length == reading.lengths.get(run_id):
            continue
        settled = {}
        for record in audit.records(connection, run_id, after=reading.lengths.get(run_id, 0)):
            if record.kind == "proposed":
                is_write = record.data.get("effect") in ("write", "dangerous")
                reading.proposed[record.call_id] = (reading.replied_at.get(run_id, record.at), is_write)
            if record.data.get("malformed"):
                reading.malformed.add(record.call_id)
            if record.kind in ("replied", "started"):  # all the items of a batch are proposed as it starts
                reading.replied_at[run_id] = record.at
            elif record.kind == "settled":
                settled[record.call_id] = record
            elif record.kind == "returned":
                reading.returned.add(record.call_id)
            elif isinstance(shown := record.data.get("runs_as", record.data.get("arguments")), dict):
                reading.arguments[record.call_id], reading.given[record.call_id] = shown, record.data["arguments"]
        # A call's message is stamped just before its `settled` record, by the same process.
        recent = (
            messages.c.root_id == root_id,
            messages.c.at > min((it.at for it in settled.values()), default=0) - 60,
        )
        for row in connection.execute(select(messages).where(*recent).order_by(messages.c.at)) if settled else ():
            if end := settled.get(id := row.call_id):
                asked_at, is_write = reading.proposed.get(id, (end.at, False))
                reading.ended[id] = StoredCall(
                    EndedCall(row.tool, row.outcome, dumps(reading.arguments.get(id, {})), row.text, is_write),
                    agent,
                    end.at,
                    has_returned=id in reading.returned,
                    is_trusted=row.trusted and not Trust.load(row.arguments).fields,
                    id=id,
                    run_id=run_id,
                    asked_at=asked_at,
                    given=reading.given.get(id, {}),
                    is_repeat=bool(end.data.get("repeat_of")),
                    is_malformed=id in reading.malformed,
                )
        reading.lengths[run_id] = length
