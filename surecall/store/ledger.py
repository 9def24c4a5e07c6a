"""The ledger of writes. `apply` is the only function that changes one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Select, bindparam, exists, func, select, tuple_

from surecall._utils.text import digest
from surecall.core import write as rules
from surecall.core.machine import Variant
from surecall.core.reservations import Usage
from surecall.core.write import Step, Write, as_of, write_step
from surecall.protocol.calls import Call
from surecall.protocol.payloads import Decision, DecisionReply
from surecall.store import audit, journal, pauses, pending, releases, reservations
from surecall.store.arguments import shown_arguments
from surecall.store.database import clock, insert_new, serialize_on
from surecall.store.statements import Statement
from surecall.store.tables import runs, writes

UNSETTLED = ("running", "deferred", "accepted", "in_doubt")
TRIED = "tried"  # a write of a dry run, which counts as if it had happened
_NAMES: dict[type, str] = {
    rules.Prepared: "prepared",
    rules.Running: "running",
    rules.Deferred: "deferred",
    rules.InDoubt: "in_doubt",
    rules.Happened: "happened",
    rules.Failed: "failed",
    rules.Undone: "undone",
}
_BODIES = select(writes.c.body)
_IS_WANTED = writes.c.id == bindparam("wanted")
_BY_ID, _LOCKED = Statement(_BODIES.where(_IS_WANTED)), Statement(_BODIES.where(_IS_WANTED).with_for_update())
_UPDATE, _DELETE = Statement(writes.update().where(_IS_WANTED)), Statement(writes.delete().where(_IS_WANTED))
_IN_FAMILY = writes.c.root_id == bindparam("root")
# IS TRUE keeps the planner from the index of states.
_IS_MADE = writes.c.state.in_(["happened", "undone", *UNSETTLED]).is_(True)
_IS_MADE_BY_CALL = (writes.c.call_id == bindparam("call")) & _IS_MADE
_MADE_BY_CALL = Statement(_BODIES.where(_IS_MADE_BY_CALL))
_RELATED = Statement(
    _BODIES.where(
        _IS_WANTED
        | _IS_MADE_BY_CALL
        | (_IN_FAMILY & writes.c.intent.in_(bindparam("intents", expanding=True)))
        | (_IN_FAMILY & (writes.c.state == "in_doubt") & (writes.c.run_id != bindparam("batch")))
    )
)
_OF_FAMILY = Statement(
    _BODIES.where(_IN_FAMILY, writes.c.started_at >= bindparam("since")).order_by(writes.c.started_at)
)
_IS_UNDER_WAY = (writes.c.settled_at == 0) & writes.c.state.in_(["deferred", "accepted"]).is_(True)
_ALIKE = Statement(
    _BODIES.where(writes.c.fingerprint == bindparam("wanted"), ~_IN_FAMILY)
    .where((writes.c.settled_at > bindparam("since")) | _IS_UNDER_WAY)
    .order_by(writes.c.started_at.desc())
    .limit(20)
)
_IS_DUE = (writes.c.due_at > 0, writes.c.due_at <= bindparam("now"), (writes.c.id > bindparam("after")).is_(True))
# The order is applied afterwards, so that the planner takes the index on `due_at`.
_ALL_DUE = select(writes.c.id, writes.c.body).where(*_IS_DUE).offset(0).subquery()
_DUE = Statement(select(_ALL_DUE.c.body).order_by(_ALL_DUE.c.id + "").limit(bindparam("most")))
_MAY_START = Statement(
    select(
        exists().where(runs.c.id == bindparam("run")),
        exists().where(_IS_MADE_BY_CALL, ~_IS_WANTED),
        pauses.IS_PAUSED,
        releases.NUMBER.scalar_subquery(),
    )
)


def apply(connection: Connection, write: Write | str, event: Variant, now: float | None = None) -> Step:
    """Loads a write, steps it and stores the result. Given a `Write`, it enters that if the ledger lacks its id."""
    id = write if isinstance(write, str) else write.id
    body = _LOCKED.value(connection, wanted=id)
    if body is None and isinstance(write, str):
        raise journal.RunNotFound(connection, f"with the write {id}")
    stored = None if body is None else Write.model_validate_json(body)
    before = stored or write
    assert isinstance(before, Write)
    wanted = getattr(event, "reservations", ())
    own_call = [digest(event.call.id)] if isinstance(event, rules.Start) else []
    serialize_on(connection, [*own_call, *(each.resource for each in wanted)])
    now = clock(connection) if now is None else now
    usage = reservations.usage(connection, wanted, id, now) if wanted else Usage()
    if isinstance(event, rules.Start):
        usage = _with_switches(connection, usage, before.agent, event)
    step = write_step(before, usage, event, now)
    after = step.write
    if after != before:
        if stored is None and not insert_new(connection, writes, row_of(after)):
            return apply(connection, id, event, now)  # another transaction has entered it meanwhile
        reservations.move(connection, stored, after, usage, now)
        if after.is_pruned and not after.held and state_of(before) in ("prepared", TRIED):
            _DELETE.change(connection, {"wanted": id})
        elif stored is not None:
            _UPDATE.change(connection, {**row_of(after), "wanted": id})
        pending.follow_write(connection, stored, after)
    if step.records and not after.is_pruned:
        entries = [journal.Entry(now, each.kind, after.call.id, after.call.tool, each.data()) for each in step.records]
        journal.append(connection, after.run.id, entries)
    if after.call.undoes and isinstance(after.state, rules.Happened) and not isinstance(before.state, rules.Happened):
        apply(connection, after.call.undoes, rules.Reversed(), now)
    return step


def end_caller(connection: Connection, write: Write) -> None:
    """For a write whose call has gone without saying so."""
    if write.caller:
        pending.remove(connection, [write.caller.call_id])
        apply(
            connection,
            write.id,
            rules.CallEnded(caller=write.caller.model_copy(update={"revision": rules.EVERY_REVISION})),
        )


def settle_write(connection: Connection, decision: Decision, root_id: str | None = None) -> DecisionReply | None:
    """Takes a verdict on a write whose call has ended. Returns None if there is no such write, or none of that run."""
    write = of_call(connection, decision.call_id)
    if write is None or root_id not in (None, write.run.root_id):
        return None
    if decision.id and (earlier := audit.decision(connection, write.run.id, decision.id)) and earlier.get("accepted"):
        return DecisionReply.counted(earlier["follows"])
    return apply(connection, write.id, rules.Vote(decision=decision)).reply if write.pending else None


def _with_switches(connection: Connection, usage: Usage, agent: str, start: rules.Start) -> Usage:
    """An agent's pause also covers those that work for it. In a store that lacks the run, a start guards nothing."""
    scope = pauses.covering([*start.run.agents, agent], start.tool_names or [start.call.tool], start.run.tenant)
    ids = {"run": start.run.id, "call": start.call.id, "wanted": start.call.write_id, "agent": agent}
    has_run, is_made, is_paused, number = _MAY_START.first(connection, **ids, **scope)
    if not has_run:
        raise journal.RunNotFound(connection, start.run.id)
    return replace(usage, is_call_made=bool(is_made), is_paused=bool(is_paused), release_number=number or 0)


def state_of(write: Write) -> str:
    if write.run.dry_run and isinstance(write.state, rules.Happened):
        return TRIED
    return "accepted" if getattr(write.state, "accepted", None) else _NAMES[type(write.state)]


def whole_arguments(connection: Connection, write: Write) -> dict[str, Any]:
    """What its tool got, with secrets masked. Its call has them cut if they are large."""
    if not write.call.stored:
        return write.call.received
    stored = shown_arguments(connection, write.run.id, write.call)
    return stored.masked_runs_as or stored.masked


def row_of(write: Write) -> dict[str, Any]:
    """The columns beside `body` are only there to find it by."""
    call, run, state = write.call, write.run, write.state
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
        "state": state_of(write),
        "has_caller": write.caller is not None,
        "started_at": write.at,
        "settled_at": getattr(state, "at", 0),
        "expires_at": write.expires_at,
        "due_at": _due_at(write),
        "body": write.model_dump_json(exclude_defaults=True),
    }


def _due_at(write: Write) -> float:
    """From when on a sweep must look at it, or 0: its caller may have gone, or may not know that it is settled."""
    is_watched = write.caller and (write.caller.is_waiting or isinstance(write.state, rules.InDoubt))
    return write.expires_at or (1 if is_watched else 0)


def _load(connection: Connection, query: Select[Any] | Statement, **values: Any) -> list[Write]:
    rows = query.rows(connection, **values) if isinstance(query, Statement) else connection.execute(query, values).all()
    found = [Write.model_validate_json(body) for (body,) in rows]
    now = clock(connection) if any(each.expires_at for each in found) else 0
    return [as_of(each, now) for each in found]


def get(connection: Connection, id: str) -> Write | None:
    return next(iter(_load(connection, _BY_ID, wanted=id)), None)


def of_call(connection: Connection, call_id: str) -> Write | None:
    """The write that a call started last. Another version of it may have failed before a reset."""
    started = (writes.c.call_id == call_id.replace("\0", ""), writes.c.state != "prepared")
    return next(iter(_load(connection, _BODIES.where(*started).order_by((writes.c.started_at + 0).desc()))), None)


def made_by(connection: Connection, call: Call) -> Write | None:
    """The write of any version of a call that happened, or may have. It may have been undone since."""
    return next(iter(_load(connection, _MADE_BY_CALL, call=call.id)), None)


def related(connection: Connection, root_id: str, call: Call, *intents: str) -> list[Write]:
    """A call's own writes, the equal ones of its run and child agents, and all of theirs that are in doubt.

    The other items of its own batch are left out: none of them is a second try at another.
    """
    wanted = [call.intent, *filter(None, intents)]
    return _load(
        connection, _RELATED, wanted=call.write_id, call=call.id, root=root_id, batch=call.batch, intents=wanted
    )


def all_of(connection: Connection, root_id: str, since: float = 0) -> list[Write]:
    return _load(connection, _OF_FAMILY, root=root_id, since=since)


def of_family(connection: Connection, root_id: str, via: Sequence[str] = (), since: float = 0) -> list[Write]:
    """The writes that happened or may have, oldest first: a run's, or those made for one of its calls."""
    found = all_of(connection, root_id, since)
    started = (each for each in found if not isinstance(each.state, rules.Prepared | rules.Failed))
    return [each for each in started if each.call.via[: len(via)] == list(via)]


def latest_alike(connection: Connection, fingerprint: str, seconds: float, other_than_root: str) -> Write | None:
    """The latest write that another run made with the same tool and arguments, for any user. It may be on its way."""
    found = _load(connection, _ALIKE, wanted=fingerprint, root=other_than_root, since=clock(connection) - seconds)
    made = (each for each in found if isinstance(each.state, rules.Happened | rules.Deferred))
    return max(made, key=lambda each: each.done_at, default=None)


def to_undo(
    connection: Connection, root_id: str, before: tuple[float, str] | None, most: int, skipped_runs: Sequence[str] = ()
) -> list[Write]:
    """Walks back through the writes that happened or may have, from the last to start: that never moves."""
    position = (writes.c.started_at, writes.c.id)
    query = _BODIES.where(writes.c.root_id == root_id, writes.c.state.in_(["happened", *UNSETTLED]))
    query = query.where(writes.c.run_id.not_in(skipped_runs))
    query = query if before is None else query.where(tuple_(*position) < before)
    return _load(connection, query.order_by(*(column.desc() for column in position)).limit(most))


def due(connection: Connection, after: str, most: int) -> list[Write]:
    return _load(connection, _DUE, now=clock(connection), after=after, most=most)


def doubts_by_agent(connection: Connection, now: float) -> dict[str, tuple[int, float]]:
    """How many writes are in doubt, and when the first of them was sent."""
    is_in_doubt = (writes.c.state == "in_doubt") | (writes.c.expires_at <= now)
    query = select(writes.c.agent, func.count(), func.min(writes.c.started_at)).group_by(writes.c.agent)
    rows = connection.execute(query.where(writes.c.state.in_(UNSETTLED), is_in_doubt))
    return {agent: (count, at) for agent, count, at in rows}


def oldest_unsettled(connection: Connection) -> float:
    query = select(func.min(writes.c.started_at)).where(writes.c.state.in_(UNSETTLED))
    return connection.execute(query).scalar() or math.inf


def settled_writes(connection: Connection, root_id: str, *, lock: bool = True) -> Iterator[Write] | None:
    """All the writes of a run, or None if one of them is not settled. Each is parsed only when its turn comes."""
    query = select(writes.c.state, writes.c.body).where(writes.c.root_id == root_id).order_by(writes.c.id)
    found = connection.execute(query.with_for_update() if lock else query).all()
    return (
        None if any(row.state in UNSETTLED for row in found) else (Write.model_validate_json(it.body) for it in found)
    )
