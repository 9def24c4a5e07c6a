"""A write as a record of its own, one kind of reservation, and the journal.

The old tables go, so a worker of an earlier release can make no write from here on.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Connection, Double, Integer, Table, Text, bindparam, false, text

from surecall._utils.text import digest, fold, structured
from surecall.core import write as rules
from surecall.core.reservations import USER, Reservation, reference_reservation, repeat_resource
from surecall.earlier_releases import upgraded
from surecall.guards.amounts import total
from surecall.guards.grounding import comparable
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.reasons import reason
from surecall.protocol.runs import RunRef
from surecall.store.ledger import row_of
from surecall.store.reservations import UNSETTLED

revision = "0003"
down_revision = "0002"

_PAGE = 2000


def upgrade() -> None:
    connection = op.get_bind()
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
        self._scopes: dict[str, list[str]] = {}
        self._totals = defaultdict[str, Decimal](Decimal)

    def copy_to(self, writes: Table, reservations: Table) -> None:
        self._split_lists()
        for found in itertools.chain(self._writes(), self._pruned_writes()):
            self._connection.execute(writes.insert(), list(map(row_of, found)))
            if rows := [row for write in found for row in self._reservations_of(write)]:
                self._connection.execute(reservations.insert(), rows)
        self._connection.execute(text("UPDATE surecall_limit_totals SET since = 0, total = '0'"))
        if totals := [{"scope": scope, "total": str(amount)} for scope, amount in self._totals.items()]:
            self._connection.execute(
                text("UPDATE surecall_limit_totals SET total = :total WHERE scope = :scope"), totals
            )

    def _split_lists(self) -> None:
        """A limit `per` a list had one total for the whole list. Each item gets one, with all of that in it."""
        for row in self._all("""SELECT * FROM surecall_limit_totals WHERE per LIKE '%"[%'"""):
            scopes: list[dict[str, Any]] = [{}]
            for path, label in json.loads(row.per).items():
                items = listed if isinstance(listed := structured(label), list) else [label]
                scopes = [{**scope, path: item} for scope in scopes for item in items][:_PAGE]
            for per in scopes:
                spellings = [fold(value) if path == USER else comparable(value) for path, value in per.items()]
                self._scopes.setdefault(row.scope, []).append(scope := digest("limit", row.tenant, row.name, spellings))
                labels = json.dumps({path: str(value) for path, value in per.items()})
                copy = """INSERT INTO surecall_limit_totals
                    SELECT :new, since, total, name, :per, most, "within", tenant
                    FROM surecall_limit_totals WHERE scope = :old ON CONFLICT DO NOTHING"""
                self._connection.execute(text(copy), {"new": scope, "per": labels, "old": row.scope})

    def _writes(self) -> Iterator[list[rules.Write]]:
        query = """SELECT e.*, r.workflow_id, r.resumed_as, r."user", r.roles, r.context, top.agent AS top_agent
            FROM surecall_effects e JOIN surecall_runs r ON r.id = e.run_id JOIN surecall_runs top ON top.id = e.root_id
            WHERE e.key > :after ORDER BY e.key LIMIT :most"""
        for rows in self._pages(query):
            keys = [row.key for row in rows]
            holds = _by("effect_key", self._all("SELECT * FROM surecall_holds WHERE effect_key IN :keys", keys))
            deferrals = _by("key", self._all("SELECT * FROM surecall_deferrals WHERE key IN :keys", keys))
            yield [self._write(row, holds[row.key], deferrals[row.key]) for row in rows]

    def _write(self, row: Any, holds: list[Any], deferrals: list[Any]) -> rules.Write:
        call = Call(**{**upgraded(Call, json.loads(row.call)), "write_id": row.key, "details": {}})
        run = RunRef(id=row.run_id, tenant=row.tenant, user=row.user, roles=json.loads(row.roles), turn=row.turn)
        if row.root_id != row.run_id:
            run.root, run.agents, run.via = row.root_id, [row.top_agent], call.via
        deferral = next((each for each in deferrals if each.claim == row.token), None)
        state, workflow_id = self._state(row, call, deferral), row.resumed_as or row.workflow_id
        reservations = [*self._held(holds), *(reference_reservation(row.tenant, each.reference) for each in deferrals)]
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
                    reservations=self._held([first, *others]),
                    is_pruned=True,
                )
                for key, (first, *others) in _by("effect_key", found).items()
            ]

    def _held(self, holds: list[Any]) -> list[Reservation]:
        found = {
            name: Reservation(kind="limit" if each.amount else "key", resource=name, amount=Decimal(each.amount or 1))
            for each in holds
            for name in self._scopes.get(each.name, [each.name])
        }
        return list(found.values())

    def _reservations_of(self, write: rules.Write) -> Iterator[dict[str, Any]]:
        at = write.state.at if isinstance(write.state, rules.Happened) else UNSETTLED
        for each in {each.resource: each for each in write.held}.values():
            if each.kind == "limit":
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
        statement = text(query) if keys is None else text(query).bindparams(bindparam("keys", keys, expanding=True))
        return list(self._connection.execute(statement))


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
