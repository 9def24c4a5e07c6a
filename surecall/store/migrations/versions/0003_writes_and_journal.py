"""A write as a record of its own, one kind of reservation, and the journal.

The old tables go, so a worker of an earlier release can make no write from here on. The writes' bodies are made
with today's classes, since today's code will read them. The columns are those of this revision.
"""

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from alembic import op
from pydantic_core import from_json
from sqlalchemy import Boolean, Column, Connection, Double, Integer, Table, Text, bindparam, false, text

from surecall._utils.text import digest, fold, structured
from surecall.core import write as rules
from surecall.core.reservations import USER, Reservation, reference_reservation, repeat_resource
from surecall.earlier_releases import upgraded
from surecall.guards.amounts import total
from surecall.guards.grounding import comparable
from surecall.guards.secrets import MASK
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunRef
from surecall.store.arguments import load_arguments
from surecall.store.reservations import UNSETTLED

revision = "0003"
down_revision = "0002"

_PAGE = 2000
_READ = ("runs", "audit", "effects", "holds", "locks", "limit_totals", "deferrals", "pending")
_MOST_SCOPES = 100_000  # of one write


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name != "sqlite":  # or an old worker could start a write in a row that is already copied
        op.execute(f"LOCK TABLE {', '.join(f'surecall_{name}' for name in _READ)} IN ACCESS EXCLUSIVE MODE")
    _upgrade_runs_and_waits()
    writes = _table(
        "writes",
        1,
        **dict.fromkeys(("id", "intent", "fingerprint", "call_id", "tool", "run_id", "root_id", "tenant"), Text),
        **dict.fromkeys(("user", "agent", "state"), Text),
        has_caller=Boolean,
        **dict.fromkeys(("started_at", "settled_at", "expires_at", "due_at"), Double),
        body=Text,
    )
    reservations = _table("reservations", 2, resource=Text, write_id=Text, amount=Text, at=Double, tenant=Text)
    _Ledger(connection).copy_to(writes, reservations)
    for columns in (
        ("root_id", "intent"),
        ("state", "root_id"),
        ("fingerprint", "settled_at"),
        ("call_id",),
        ("due_at",),
    ):
        _index("writes", *columns)
    _index("reservations", "resource", "at")
    _upgrade_deferrals()
    _make_journal(connection)
    for name in ("effects", "holds", "locks"):
        op.drop_table(f"surecall_{name}")


def _upgrade_runs_and_waits() -> None:
    op.add_column("surecall_runs", Column("closed_by", Text, nullable=False, server_default=""))
    op.add_column("surecall_runs", Column("is_undone", Boolean, nullable=False, server_default=false()))
    op.execute(
        r"""UPDATE surecall_runs SET is_undone = TRUE WHERE id IN (SELECT run_id FROM surecall_audit
        WHERE kind = 'started' AND data LIKE '%"type"\:"undo"%' AND data NOT LIKE '%"dry_run"\:true%')"""
    )
    op.execute(
        r"""UPDATE surecall_pending SET wait = CASE WHEN body LIKE '%"kind"\:"unknown_outcome"%' THEN 'unknown_outcome'
        ELSE 'approval' END WHERE wait = ''"""
    )
    for name in ("audience", "tenant", "run_id"):
        op.drop_index(f"surecall_audiences_by_{name}")
    op.rename_table("surecall_audiences", "surecall_recipients")
    op.alter_column("surecall_recipients", "audience", new_column_name="recipient")
    _index("recipients", "recipient", "waits", "asked_at", "call_id", "barred")
    _index("recipients", "tenant", "recipient", "waits", "asked_at", "call_id", "barred")
    _index("recipients", "run_id")


def _upgrade_deferrals() -> None:
    op.add_column("surecall_completions", Column("is_contradicted", Boolean, nullable=False, server_default=false()))
    op.add_column("surecall_deferrals", Column("applied", Integer, nullable=False, server_default="0"))
    op.execute("UPDATE surecall_deferrals SET applied = 1 WHERE result <> 'null'")
    op.alter_column("surecall_deferrals", "claim", new_column_name="attempt")
    for name in ("request", "result"):
        op.drop_column("surecall_deferrals", name)


def _make_journal(connection: Connection) -> None:
    """An old row keeps its hash. That it has no digest of its words tells how to check it."""
    names = {"data": Text, "words": Text, "words_digest": Text, "once": Text, "hash": Text}
    _table("journal", 2, run_id=Text, seq=Integer, at=Double, **names)
    is_sqlite = connection.dialect.name == "sqlite"
    header = "json_array(kind, call_id, tool)" if is_sqlite else "CAST(json_build_array(kind, call_id, tool) AS text)"
    op.execute(f"INSERT INTO surecall_journal SELECT run_id, seq, at, {header}, data, '', '', hash FROM surecall_audit")
    op.drop_table("surecall_audit")


class _Ledger:
    """Reads the old tables a page at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        undos = self._all("""SELECT call FROM surecall_effects WHERE state = 'done' AND call LIKE '%"undoes"%'""")
        self._undone = {json.loads(row.call).get("undoes") for row in undos}
        self._freed = {
            row.call_id: row for row in self._all("SELECT * FROM surecall_audit WHERE kind = 'key_freed' ORDER BY at")
        }
        self._waiting = {row.call_id for row in self._all("SELECT call_id FROM surecall_pending")}
        self._locks = _by("effect_key", self._all("SELECT * FROM surecall_locks"))
        self._since = {row.scope: row.since for row in self._all("SELECT scope, since FROM surecall_limit_totals")}
        self._lists = {
            row.scope: row for row in self._all("""SELECT * FROM surecall_limit_totals WHERE per LIKE '%"[%'""")
        }
        self._totals = defaultdict[str, Decimal](Decimal)

    def copy_to(self, writes: Table, reservations: Table) -> None:
        for found in itertools.chain(self._writes(), self._pruned_writes()):
            self._connection.execute(writes.insert(), list(map(_row, found)))
            if rows := [row for write in found for row in self._reservations_of(write)]:
                self._connection.execute(reservations.insert(), rows)
        self._connection.execute(text("UPDATE surecall_limit_totals SET total = '0'"))
        if totals := [{"scope": scope, "total": str(amount)} for scope, amount in self._totals.items()]:
            self._connection.execute(
                text("UPDATE surecall_limit_totals SET total = :total WHERE scope = :scope"), totals
            )

    def _scopes(self, scope: str, run_id: str, call: Call | None) -> Iterator[str]:
        """A limit `per` a list had one total for the whole list. Each item gets one, with all of that in it."""
        if (row := self._lists.get(scope)) is None:
            yield scope
            return
        labels = json.loads(row.per)
        columns = [self._items(path, label, run_id, call) for path, label in labels.items()]
        is_one_list = (
            len({(path.partition(".")[0], len(items)) for path, items in zip(labels, columns, strict=True)}) == 1
        )
        rows = zip(*columns, strict=True) if is_one_list else itertools.product(*columns)
        for per in (dict(zip(labels, values, strict=True)) for values in itertools.islice(rows, _MOST_SCOPES)):
            spellings = [fold(value) if path == USER else comparable(value) for path, value in per.items()]
            if (new := digest("limit", row.tenant, row.name, spellings)) not in self._since:
                shown = json.dumps({path: MASK if MASK in labels[path] else str(value) for path, value in per.items()})
                copy = """INSERT INTO surecall_limit_totals
                    SELECT :new, since, total, name, :per, most, "within", tenant
                    FROM surecall_limit_totals WHERE scope = :old"""
                self._connection.execute(text(copy), {"new": new, "per": shown, "old": scope})
                self._since[new] = row.since
            yield new

    def _items(self, path: str, label: str, run_id: str, call: Call | None) -> list[Any]:
        """The label of a long list is cut, so the items are read from the write, unless that was pruned."""
        if path == USER or not label.startswith("["):
            return [label]
        if call is None:
            with contextlib.suppress(ValueError):
                return _leaves(from_json(label.removesuffix("…"), allow_partial=True), [])
            return [label]
        arguments = load_arguments(self._connection, run_id, call)
        values = arguments.runs_as or arguments.input
        return _leaves(values, [path] if path in values else path.split("."))

    def _writes(self) -> Iterator[list[rules.Write]]:
        query = """SELECT e.*, r.workflow_id, r.resumed_as, r."user", r.roles, r.context, top.agent AS top_agent
            FROM surecall_effects e JOIN surecall_runs r ON r.id = e.run_id JOIN surecall_runs top ON top.id = e.root_id
            WHERE e.key > :after ORDER BY e.key LIMIT :most"""
        for rows in self._pages(query):
            keys = [row.key for row in rows]
            holds = _by("effect_key", self._all("SELECT * FROM surecall_holds WHERE effect_key IN :keys", keys))
            deferrals = _by("key", self._all("SELECT * FROM surecall_deferrals WHERE key IN :keys", keys))
            found = [self._write(row, holds[row.key], deferrals[row.key]) for row in rows]
            votes = self._votes(list({each.run.id for each in found if each.call.rule}))
            yield [each.with_(approved_by=votes[each.call.id]) if each.call.rule else each for each in found]

    def _votes(self, run_ids: list[str]) -> defaultdict[str, list[str]]:
        """Who approved each call since it was last edited or put to people anew."""
        votes, kinds = defaultdict[str, list[str]](list), "('asked', 'edited', 'decision')"
        for row in self._all(
            f"SELECT * FROM surecall_audit WHERE run_id IN :keys AND kind IN {kinds} ORDER BY seq", run_ids
        ):
            said = said if isinstance(said := structured(row.data), dict) else {}  # a damaged one shows in the audit
            if row.kind == "edited" or said.get("question") == "approval":
                votes[row.call_id] = []
            elif said.get("accepted") and said.get("verdict") == "approve" and said.get("follows") != "other_approvers":
                votes[row.call_id].append(str(said.get("by")))
        return votes

    def _write(self, row: Any, holds: list[Any], deferrals: list[Any]) -> rules.Write:
        call = Call(**{**upgraded(Call, json.loads(row.call)), "write_id": row.key, "details": {}})
        run = RunRef(id=row.run_id, tenant=row.tenant, user=row.user, roles=json.loads(row.roles), turn=row.turn)
        if row.root_id != row.run_id:
            run.root, run.agents, run.via = row.root_id, [row.top_agent], call.via
        deferral = next((each for each in deferrals if each.claim == row.token), None)
        state, workflow_id = self._state(row, call, deferral), row.resumed_as or row.workflow_id
        reservations = [
            *self._held(holds, run.id, call),
            *(reference_reservation(row.tenant, each.reference) for each in deferrals),
        ]
        if row.fingerprint and not call.undoes and "" not in (json.loads(row.holds) or {}).values():
            resource = repeat_resource(row.fingerprint, call.owner, row.user, json.loads(row.context))
            reservations.append(Reservation(kind="repeat", resource=resource))
        # A sweep finds out whether the call still waits for it, and otherwise puts it in an inbox.
        caller = rules.Caller(
            call_id=call.id, workflow_id=workflow_id, execution="", is_waiting=call.id in self._waiting
        )
        name, _, revision = row.fence.partition("#")
        times = {"started_at": row.claimed_at, "first_sent_at": row.claimed_at}
        return rules.Write(
            call=call,
            run=run,
            agent=row.agent,
            workflow_id=workflow_id,
            state=state,
            attempt=rules.Attempt(
                token=row.token, sends=row.attempts, reference=deferral.reference if deferral else "", **times
            ),
            reservations=[
                *reservations,
                *(Reservation(kind="lock", resource=each.name) for each in self._locks.get(row.key, ())),
            ],
            fingerprint=row.fingerprint,
            caller=caller if isinstance(state, rules.Unsettled) else None,
            barred={name: int(revision or rules.EVERY_REVISION)} if name else {},
        )

    def _state(self, row: Any, call: Call, deferral: Any) -> rules.State:
        if row.state in ("released", "rejected"):
            return rules.Prepared(is_rejected=row.state == "rejected")
        result = CallResult(**(json.loads(row.record) or {}))
        if (freed := self._freed.get(call.id)) and freed.at > max(row.claimed_at, row.recorded_at):
            said = json.loads(freed.data)
            if not said["happened"]:
                return rules.Failed(
                    result=CallResult.because("failed", reason("ruled_out_by", name=said["by"])), at=freed.at
                )
            if row.state != "done":
                confirmed = CallResult.because("ok", reason("confirmed_by", name=said["by"]), lost=True)
                return rules.Happened(result=confirmed, at=freed.at)
        if row.state in ("done", "failed"):
            kind = (
                rules.Failed if row.state == "failed" else rules.Undone if row.key in self._undone else rules.Happened
            )
            return kind(result=result, at=row.recorded_at)
        return (
            rules.Deferred(until=deferral.until or 1) if deferral else rules.Running(lease_until=row.alive_until or 1)
        )

    def _pruned_writes(self) -> Iterator[list[rules.Write]]:
        """Of these, only their keys and their shares of limits were left."""
        query = """SELECT DISTINCT effect_key AS key FROM surecall_holds h WHERE effect_key > :after
            AND NOT EXISTS (SELECT 1 FROM surecall_effects e WHERE e.key = h.effect_key) ORDER BY 1 LIMIT :most"""
        for rows in self._pages(query):
            found = self._all("SELECT * FROM surecall_holds WHERE effect_key IN :keys", [row.key for row in rows])
            yield [
                rules.Write(
                    call=Call(id=first.call_id, tool="", effect="write", write_id=key),
                    run=RunRef(id=first.run_id, tenant=first.tenant),
                    agent="",
                    state=rules.InDoubt(cause=reason("outcome_unknown"))
                    if first.at == UNSETTLED
                    else rules.Happened(result=CallResult(lost=True), at=first.at),
                    reservations=self._held([first, *others], first.run_id, None),
                    is_pruned=True,
                )
                for key, (first, *others) in _by("effect_key", found).items()
            ]

    def _held(self, holds: list[Any], run_id: str, call: Call | None) -> list[Reservation]:
        found = {
            name: Reservation(kind="limit" if each.amount else "key", resource=name, amount=Decimal(each.amount or 1))
            for each in holds
            for name in self._scopes(each.name, run_id, call)
        }
        return list(found.values())

    def _reservations_of(self, write: rules.Write) -> Iterator[dict[str, Any]]:
        at = write.state.at if isinstance(write.state, rules.Happened) else UNSETTLED
        for each in {each.resource: each for each in write.held}.values():
            if each.kind == "limit" and at > self._since[each.resource]:
                self._totals[each.resource] = total([self._totals[each.resource], each.amount])
            yield {
                "resource": each.resource,
                "write_id": write.id,
                "amount": str(each.amount),
                "at": at,
                "tenant": write.run.tenant,
            }

    def _pages(self, query: str) -> Iterator[list[Any]]:
        after = ""
        while rows := list(self._connection.execute(text(query), {"after": after, "most": _PAGE})):
            yield rows
            after = rows[-1].key

    def _all(self, query: str, keys: list[str] | None = None) -> list[Any]:
        listed = [] if keys is None else [bindparam("keys", keys, Text, expanding=True)]
        return list(self._connection.execute(text(query).bindparams(*listed)))


def _row(write: rules.Write) -> dict[str, Any]:
    call, run, state, caller = write.call, write.run, write.state, write.caller
    return {
        "id": write.id,
        "intent": call.intent,
        "fingerprint": write.fingerprint,
        "call_id": call.id,
        "tool": call.tool,
        "run_id": run.id,
        "root_id": run.root_id,
        "tenant": run.tenant,
        "user": run.user,
        "agent": write.agent,
        "has_caller": caller is not None,
        "state": "in_doubt" if isinstance(state, rules.InDoubt) else state.type.lower(),
        "started_at": write.attempt.started_at or getattr(state, "at", 0),
        "settled_at": getattr(state, "at", 0),
        "expires_at": write.expires_at,
        "due_at": 1 if caller and not caller.is_waiting else write.expires_at,  # its call may be long gone
        "body": write.model_dump_json(exclude_defaults=True),
    }


def _leaves(value: Any, path: list[str]) -> list[Any]:
    if isinstance(value, list):
        return [leaf for item in value for leaf in _leaves(item, path)]
    return _leaves(value.get(path[0]) if isinstance(value, dict) else None, path[1:]) if path else [value]


def _by(column: str, rows: list[Any]) -> defaultdict[str, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, column)].append(row)
    return groups


def _table(table: str, key_length: int, /, **columns: Any) -> Table:
    """The first columns are its primary key."""
    return op.create_table(
        f"surecall_{table}",
        *(
            Column(name, kind, primary_key=place < key_length, nullable=False, server_default={"tenant": ""}.get(name))
            for place, (name, kind) in enumerate(columns.items())
        ),
    )


def _index(table: str, *columns: str) -> None:
    op.create_index(f"surecall_{table}_by_{columns[0]}", f"surecall_{table}", list(columns))
