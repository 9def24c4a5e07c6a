"""The calls of a stored run and its child agents, read back from the journal."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection

from surecall._utils.text import dumps
from surecall.core.write import Prepared
from surecall.guards.secrets import MASK
from surecall.protocol.calls import ApprovalRule, Call
from surecall.protocol.facts import Facts
from surecall.protocol.payloads import HAPPENED
from surecall.protocol.runs import RunRef
from surecall.store import audit, ledger, runs
from surecall.store.arguments import load_arguments
from surecall.store.runs import StoredRun

MOST_RUNS = 10_000  # that one command looks at
BY_A_RULE = ("unknown_tool", "invalid_arguments", "ungrounded", "permission", "duplicate", "over_limit")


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
    is_write: bool
    is_direct: bool
    parent: "PastCall | None"  # the call that handed its request down
    input: dict[str, Any] | None = None  # `shown` with its secrets, where they can be had
    secrets: list[str] = field(default_factory=list)
    outcome: str = "open"
    refusal: str = ""  # by its checks
    release: str = ""  # empty before 0.3, and for a call that no check has seen
    facts: Facts = field(default_factory=Facts)
    asked: ApprovalRule | None = None  # all whom it was put to
    would: str = ""
    is_checked: bool = False  # the call that stands for a whole batch is not
    is_repeat: bool = False
    has_started: bool = False
    freed: list[tuple[float, Literal["key", "all"]]] = field(default_factory=list)  # by an undo or an operator

    @property
    def may_have_happened(self) -> bool:
        return self.outcome in (*HAPPENED, "outcome_unknown", "dry_run") and not self.refusal

    @property
    def awaits_start(self) -> bool:
        """It waits for approval, or is held up."""
        return self.outcome == "open" and bool(self.asked or self.is_write) and not self.has_started


def past_calls(connection: Connection, root: StoredRun) -> list[PastCall]:
    """Without repeats, undos, and the calls that stand for whole batches."""
    started = [each for each in ledger.all_of(connection, root.id) if not isinstance(each.state, Prepared)]
    writes, by_id, found = {it.id: it.call for it in started}, {it.call.id: it.call for it in started}, list[PastCall]()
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
        for call in _of_run(audit.records(connection, member.id), member, run, writes, parent):
            call.has_started = call.id in by_id
            if MASK not in dumps(call.shown):
                call.input = call.shown if isinstance(call.shown, dict) else None
            elif write := by_id.get(call.id):
                arguments = load_arguments(connection, member.id, write)
                call.input, call.secrets = arguments.input, arguments.secrets
            found.append(call)
    return found


def _of_run(
    records: list[audit.Record], stored: StoredRun, run: RunRef, writes: dict[str, Call], parent: PastCall | None
) -> Iterator[PastCall]:
    calls, undoing = dict[str, PastCall](), dict[str, str]()
    is_direct = any(each.kind == "started" and each.data.get("type") in ("tool", "batch") for each in records)
    is_direct &= parent is None
    for record in records:
        data, call, at = record.data, calls.get(record.call_id), record.at
        if record.kind == "proposed" and (write := writes.get(data.get("undoes", ""))):
            undoing[record.call_id] = write.id
        elif record.kind == "proposed" and "undoes" not in data:
            names = (record.call_id, record.tool, stored.agent, stored.workflow_id)
            is_write = data.get("effect") in ("write", "dangerous")
            calls[record.call_id] = PastCall(*names, run, at, at, data.get("arguments"), is_write, is_direct, parent)
        elif record.kind == "settled" and (undone := calls.get(undoing.get(record.call_id, ""))):
            if data["outcome"] in HAPPENED:
                undone.freed.append((at, "all"))
        elif call:
            _add(call, record)
    return (call for call in calls.values() if call.is_checked and not call.is_repeat)


def _add(call: PastCall, record: audit.Record) -> None:
    match data := {"kind": record.kind, **record.data}:
        case {"kind": "validated", "repeat": True} | {"kind": "settled", "repeat_of": _}:
            call.is_repeat = True
        case {"kind": "validated", "outcome": outcome} if outcome in ("ok", *BY_A_RULE) or "attempt" not in data:
            call.refusal, call.is_checked = "" if outcome in ("ok", "dry_run") else outcome, True
        case {"kind": "edited", "arguments": arguments}:
            call.shown = arguments
        case {"kind": "asked", "question": "approval", "approvers": approvers, "quorum": quorum}:
            call.asked = ApprovalRule(approvers=approvers, quorum=quorum)
        case {"kind": "settled", "outcome": outcome}:
            call.outcome, call.ended_at, call.would = outcome, record.at, data.get("would", "")
            call.refusal = outcome if outcome == "over_limit" else call.refusal  # a batch finds that of its items
        case {"kind": "key_freed", "happened": happened}:
            call.freed.append((record.at, "key" if happened else "all"))
    if data.get("release") and data.get("outcome", "ok") in ("ok", "dry_run", *BY_A_RULE):
        call.release, call.facts = data["release"], Facts(**data.get("facts") or {})
