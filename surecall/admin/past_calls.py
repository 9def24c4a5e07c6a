"""The calls that passed their checks in a stored run and its child agents, read back from the audit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection

from surecall._utils.text import dumps
from surecall.guards.secrets import MASK
from surecall.protocol.calls import Call
from surecall.protocol.payloads import HAPPENED
from surecall.protocol.runs import RunRef
from surecall.store import audit, ledger, runs
from surecall.store.arguments import load_arguments
from surecall.store.runs import StoredRun


@dataclass
class PastCall:
    id: str
    tool: str
    agent: str
    workflow_id: str
    run: RunRef
    made_at: float
    ended_at: float  # for a call that is still open, when it was made
    shown: Any  # its input as it was proposed or edited, masked
    input: dict[str, Any] | None = None  # the same with its secrets, where they can be had
    secrets: list[str] = field(default_factory=list)
    outcome: str = "open"
    passed: bool = False
    approvers: list[str] = field(default_factory=list)  # whom it was put to
    quorum: int = 0
    releases: list[tuple[float, Literal["key", "all"]]] = field(default_factory=list)  # by an undo or an operator

    @property
    def may_have_happened(self) -> bool:
        return self.outcome in (*HAPPENED, "outcome_unknown")


def past_calls(connection: Connection, root: StoredRun) -> list[PastCall]:
    writes = {each.id: each.call for each in ledger.all_of(connection, root.id)}
    by_id, found = {write.id: write for write in writes.values()}, list[PastCall]()
    for member in runs.family(connection, root.id) or [root]:
        # A child's workflow id has the id of the call that started it.
        parent = next((each for each in reversed(found) if f"-{each.id}-" in member.workflow_id), None)
        run = RunRef(
            id=member.id,
            root=member.root_id if member.id != member.root_id else "",
            user=member.user,
            roles=member.roles,
            tenant=member.tenant,
            context=runs.context(connection, member.id),
            agents=[*parent.run.agents, parent.agent] if parent else [],
        )
        for call in _of_run(audit.records(connection, member.id), member, run, writes):
            if MASK not in dumps(call.shown):
                call.input = call.shown
            elif write := by_id.get(call.id):
                arguments = load_arguments(connection, member.id, write)
                call.input, call.secrets = arguments.input, arguments.secrets
            found.append(call)
    return found


def _of_run(records: list[audit.Record], stored: StoredRun, run: RunRef, writes: dict[str, Call]) -> Iterator[PastCall]:
    calls, undoing = dict[str, PastCall](), dict[str, str]()
    for record in records:
        data, call, at = record.data, calls.get(record.call_id), record.at
        if record.kind == "proposed" and (write := writes.get(data.get("undoes", ""))):
            undoing[record.call_id] = write.id
        elif record.kind == "proposed" and "undoes" not in data:
            names = (record.call_id, record.tool, stored.agent, stored.workflow_id)
            calls[record.call_id] = PastCall(*names, run, at, at, data.get("arguments"))
        elif record.kind == "settled" and (undone := calls.get(undoing.get(record.call_id, ""))):
            if data["outcome"] in HAPPENED:
                undone.releases.append((at, "all"))
        elif call:
            _add(call, record)
    return (call for call in calls.values() if call.passed)


def _add(call: PastCall, record: audit.Record) -> None:
    match {"kind": record.kind, **record.data}:
        case {"kind": "validated", "repeat": True} | {"kind": "settled", "repeat_of": _}:
            call.passed = False
        case {"kind": "validated", "outcome": outcome}:
            call.passed = outcome == "ok"
        case {"kind": "edited", "arguments": arguments}:
            call.shown = arguments
        case {"kind": "asked", "question": "approval", "approvers": approvers, "quorum": quorum}:
            call.approvers, call.quorum = [*call.approvers, *approvers], max(call.quorum, quorum)
        case {"kind": "settled", "outcome": outcome}:
            call.outcome, call.ended_at = outcome, record.at
        case {"kind": "key_freed", "happened": happened}:
            call.releases.append((record.at, "key" if happened else "all"))
