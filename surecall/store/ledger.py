"""The effect ledger: a write is claimed before it runs, and recorded after."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, select, tuple_

from surecall.guards.operations import Operation
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.runs import RunRef
from surecall.store import holds, locks, pauses, runs
from surecall.store.database import clock, insert_new, serialize_on
from surecall.store.tables import effects

State = Literal[
    "released",  # nothing has happened
    "claimed",  # an attempt began, and nothing is known of its end
    "abandoned",  # the same, and nobody settled it in time
    "done",
    "failed",
    "rejected",
]
LEASE_SECONDS = 5  # shorter than it takes Temporal to notice a dead worker
_UNKNOWN = "It is not known whether this call happened, and nobody has settled it. Do not try it again: tell the user."
_BY_KEY = select(effects).where(effects.c.key == bindparam("wanted"))
_IN_DOUBT = effects.c.state.in_(["claimed", "abandoned"])
_RELATED = select(effects).where(
    (effects.c.key == bindparam("wanted"))
    | effects.c.intent.in_([bindparam("intent"), bindparam("former")])
    | (_IN_DOUBT & (effects.c.root_id == bindparam("root")))
)
_OF_FAMILY = (
    select(effects)
    .where(effects.c.root_id == bindparam("root"), (effects.c.state == "done") | _IN_DOUBT)
    .order_by(effects.c.claimed_at)
)
_LOCKED = _BY_KEY.with_for_update()
_UPDATE = effects.update().where(effects.c.key == bindparam("wanted"))
_UPDATE_UNLESS_PAUSED = _UPDATE.where(~pauses.IS_PAUSED)


class Paused(Exception):
    """An operator has paused such writes. It is raised inside the claim's transaction, which rolls the claim back."""


@dataclass(frozen=True)
class Effect:
    key: str
    intent: str
    run_id: str
    agent: str
    turn: int
    call: Call
    state: State
    token: str
    fence: str
    attempts: int
    claimed_at: float
    recorded_at: float
    record: CallResult | None
    alive_until: float
    holds: Mapping[str, str] | None  # None for a write with no key, limit or lock

    @property
    def in_doubt(self) -> bool:
        return self.state in ("claimed", "abandoned")

    @property
    def known(self) -> CallResult | None:
        """The result that the model must be told, however else the call ended. It is None if nothing has happened."""
        return self.record or (CallResult(outcome="outcome_unknown", text=_UNKNOWN) if self.in_doubt else None)


def _effect(row: Any) -> Effect:
    fields = {name: getattr(row, name) for name in Effect.__annotations__}
    return Effect(**{**fields, "call": Call(**row.call), "record": CallResult(**row.record) if row.record else None})


def get(connection: Connection, key: str) -> Effect | None:
    row = connection.execute(_BY_KEY, {"wanted": key}).first()
    return _effect(row) if row else None


def related(connection: Connection, root_id: str, call: Call, former_intent: str = "") -> list[Effect]:
    """The rows of the same write in any turn, and all of the run's writes that are in doubt."""
    wanted = {"wanted": call.key, "intent": call.intent, "former": former_intent or call.intent, "root": root_id}
    return [_effect(row) for row in connection.execute(_RELATED, wanted)]


def latest_alike(connection: Connection, fingerprint: str, seconds: float, other_than_root: str) -> Effect | None:
    """The latest write that another run made with the same tool and arguments."""
    alike = (effects.c.fingerprint == fingerprint, effects.c.recorded_at > clock(connection) - seconds)
    query = select(effects).where(*alike, effects.c.root_id != other_than_root)
    rows = connection.execute(query.order_by(effects.c.recorded_at.desc()).limit(20))
    return next((_effect(row) for row in rows if row.state == "done"), None)


def of_intent(connection: Connection, intent: str) -> list[Effect]:
    return [_effect(row) for row in connection.execute(select(effects).where(effects.c.intent == intent))]


def of_family(connection: Connection, root_id: str, via: Sequence[str] = ()) -> list[Effect]:
    """The writes that happened or may have, oldest first: a run's, or those made for one of its calls."""
    found = map(_effect, connection.execute(_OF_FAMILY, {"root": root_id}))
    return [each for each in found if each.call.via[: len(via)] == list(via)]


def is_running(connection: Connection, key: str) -> bool:
    """Whether a live worker is known to be inside the tool."""
    effect = get(connection, key)
    return effect is not None and effect.in_doubt and effect.alive_until > clock(connection)


def renew_leases(connection: Connection, claims: Mapping[str, str]) -> None:
    """Extends the leases of running writes, except those that were ended.

    `claims` maps each key to its claim's token.
    """
    until = clock(connection) + LEASE_SECONDS
    for key, token in sorted(claims.items()):
        held = (effects.c.key == key, effects.c.token == token, effects.c.alive_until.between(1, until))
        connection.execute(effects.update().where(*held).values(alive_until=until))


def backdate(connection: Connection, seconds: float) -> None:
    """Makes the stored writes older, for tests that skip time."""
    connection.execute(
        effects.update().where(effects.c.state == "done").values(recorded_at=effects.c.recorded_at - seconds)
    )
    holds.backdate(connection, seconds)


def abandon(connection: Connection, key: str) -> None:
    """Gives up on a write in doubt whose run has gone, so that nobody will be asked about it."""
    connection.execute(effects.update().where(effects.c.key == key, _IN_DOUBT).values(state="abandoned"))


def latest(connection: Connection, root_id: str, before: tuple[float, str] | None) -> Effect | None:
    """Walks back through the writes that happened or may have, from the last to end."""
    position = (effects.c.recorded_at, effects.c.key)
    query = select(effects).where(effects.c.root_id == root_id, effects.c.state.in_(["done", "claimed", "abandoned"]))
    if before is not None:
        query = query.where(tuple_(*position) < before)
    row = connection.execute(query.order_by(*(column.desc() for column in position)).limit(1)).first()
    return _effect(row) if row else None


class Entry:
    """One write's row in the ledger. Each method locks the row, and may safely be repeated."""

    def __init__(self, run: RunRef, agent: str, call: Call, fence: str) -> None:
        self._run, self._agent, self._call, self._fence = run, agent, call, fence

    def is_over(self, effect: Effect) -> bool:
        return effect.fence == self._fence

    def is_withdrawn(self, effect: Effect) -> bool:
        fence, _, revision = effect.fence.partition("#")
        return fence == self._fence and revision != "" and int(revision) >= self._call.revision

    def withdraw(self, connection: Connection) -> bool:
        """Keeps every attempt at this revision of the call from starting. Returns False if one already has."""
        effect = self._lock(connection)
        if self.is_over(effect) or (effect.state != "released" and effect.call.id == self._call.id):
            return False
        self._set(connection, effect, fence=f"{self._fence}#{self._call.revision}")
        return True

    def still_in_doubt(self, connection: Connection) -> bool:
        """Whether the write is still in doubt.

        It locks the row, so a late record comes before or after the whole transaction.
        """
        effect = self._lock(connection)
        return effect.in_doubt and effect.alive_until <= clock(connection)

    def end_lease(self, connection: Connection, token: str, at: float = 0) -> None:
        """Ends a claim's lease at `at`. A deferred write counts as running until its timeout."""
        connection.execute(_UPDATE.where(effects.c.token == token), {"wanted": self._call.key, "alive_until": at})

    def claim(
        self, connection: Connection, token: str, replaces: str, *, is_renewal: bool, operation: Operation | None = None
    ) -> Effect | None:
        """Takes the claim if it is free, or is still the claim `replaces`. Returns None if another write got there
        first.

        The key, the limits and the pause are checked in the same transaction. A token is never used twice, because a
        finding that one claim had no effect says nothing about the next.
        """
        effect = self._lock(connection)
        if effect.state == "claimed" and effect.token == token:
            return effect
        is_free = effect.state == "released" or (effect.in_doubt and effect.token == replaces)
        if not is_free or self.is_over(effect) or self.is_withdrawn(effect):
            return None
        operation = operation or Operation()
        if not self._take_holds(connection, effect, operation):
            return None
        attempts = effect.attempts + (not (is_renewal and effect.in_doubt))
        claimed: dict[str, Any] = {"state": "claimed", "token": token, "attempts": attempts, "holds": effect.holds}
        if not effect.in_doubt or effect.holds is None:
            wanted = {} if effect.in_doubt else holds.wanted_by(operation)
            claimed["holds"] = wanted if wanted or operation.locks else None
        claimed["claimed_at"] = clock(connection)
        claimed["alive_until"] = claimed["claimed_at"] + LEASE_SECONDS
        write = {"run_id": self._run.id, "call": self._call.plain(), "fingerprint": operation.fingerprint}
        values = {**self._place(effect), **write, **claimed, **self.pause_scope}
        if not connection.execute(_UPDATE_UNLESS_PAUSED, values).rowcount:
            raise Paused
        return replace(effect, **claimed)

    @property
    def pause_scope(self) -> dict[str, Any]:
        """An agent's pause also covers the agents that work for it."""
        return pauses.covering([*self._run.agents, self._agent], self._call.tool, self._run.tenant)

    def _take_holds(self, connection: Connection, effect: Effect, operation: Operation) -> bool:
        wanted = {} if effect.in_doubt else holds.wanted_by(operation)  # a write in doubt already has its holds
        serialize_on(connection, [*wanted, *operation.locks])
        if operation.locks and not locks.confirm(connection, effect.key, operation.lock_token, len(operation.locks)):
            return False
        return not wanted or holds.take(connection, operation, self._call.reasons, self._holder)

    def _settle_holds(self, connection: Connection, effect: Effect, *, happened: bool) -> None:
        if effect.holds and happened:
            holds.keep(connection, effect.holds, self._holder)
        elif effect.holds:
            holds.give_back(connection, effect.key)
        if self._call.undoes and happened:
            holds.give_back(connection, self._call.undoes)
        if effect.holds is not None:
            locks.release(connection, effect.key)

    @property
    def _holder(self) -> dict[str, str]:
        run, call = self._run, self._call
        return {"effect_key": call.key, "run_id": run.id, "call_id": call.id, "tenant": run.tenant}

    def release(self, connection: Connection, token: str) -> None:
        """Frees the claim `token`, whose write is known not to have happened."""
        effect = self._lock(connection)
        if effect.in_doubt and effect.token == token:
            self._set(connection, effect, state="released", attempts=effect.attempts - 1)
            self._settle_holds(connection, effect, happened=False)

    def record_done(self, connection: Connection, result: CallResult) -> None:
        """Records that the write happened. This is accepted from any attempt, however late."""
        if (effect := self._lock(connection)).state != "done":
            self._set(connection, effect, state="done", record=result.plain(), recorded_at=clock(connection))
            self._settle_holds(connection, effect, happened=True)

    def record_failed(self, connection: Connection, token: str, result: CallResult) -> None:
        effect = self._lock(connection)
        if effect.in_doubt and effect.token == token:
            self._set(connection, effect, state="failed", record=result.plain(), recorded_at=clock(connection))
            self._settle_holds(connection, effect, happened=False)

    def give_up(self, connection: Connection) -> Effect:
        """Ends the call, so that none of its attempts may start from now on. Returns the row as it was before."""
        effect = self._lock(connection)
        if not self.is_withdrawn(effect):
            self._set(connection, effect, fence=self._fence, state="abandoned" if effect.in_doubt else effect.state)
        return effect

    def reject(self, connection: Connection, result: CallResult) -> None:
        row = {**self._new_row(), "key": f"{self._call.id}:rejected", "state": "rejected", "record": result.plain()}
        insert_new(connection, effects, row)

    def _lock(self, connection: Connection) -> Effect:
        wanted = {"wanted": self._call.key}
        row = connection.execute(_LOCKED, wanted).first()
        if row is None:
            runs.salt(connection, self._run.id)  # raises in the wrong database, where a claim would guard nothing
            if insert_new(connection, effects, new := self._new_row()):
                new |= {"call": self._call, "alive_until": 0, "holds": None}
                return Effect(**{name: new[name] for name in Effect.__annotations__})
            row = connection.execute(_LOCKED, wanted).one()
        return _effect(row)

    def _set(self, connection: Connection, effect: Effect, **values: Any) -> None:
        connection.execute(_UPDATE, {**self._place(effect), **values})

    def _place(self, effect: Effect) -> dict[str, Any]:
        """Moves a write in doubt to the turn that takes it up, so that this turn cannot repeat it either."""
        return {"wanted": effect.key, "turn": max(effect.turn, self._run.turn)}

    def _new_row(self) -> dict[str, Any]:
        run, call = self._run, self._call
        return {
            "key": call.key,
            "intent": call.intent,
            "run_id": run.id,
            "root_id": run.root_id,
            "tenant": run.tenant,
            "agent": self._agent,
            "turn": run.turn,
            "call": call.plain(),
            "state": "released",
            "token": "",
            "fence": "",
            "attempts": 0,
            "claimed_at": 0,
            "recorded_at": 0,
            "record": None,
        }
