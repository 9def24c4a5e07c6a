"""The effect ledger: a write is claimed before it runs, and recorded after."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, select, tuple_

from surecall.protocol.messages import Call, CallResult, RunRef
from surecall.store import runs
from surecall.store.database import clock, insert_new
from surecall.store.tables import effects

State = Literal[
    "released",  # nothing has happened
    "claimed",  # an attempt began, and nothing is known of its end
    "abandoned",  # the same, and nobody settled it in time
    "done",
    "failed",
    "rejected",
]
_UNKNOWN = "It is not known whether this call happened, and nobody has settled it. Do not try it again: tell the user."
_BY_KEY = select(effects).where(effects.c.key == bindparam("wanted"))
_BY_INTENT = select(effects).where(effects.c.intent == bindparam("wanted"))
_LOCKED = _BY_KEY.with_for_update()
_UPDATE = effects.update().where(effects.c.key == bindparam("wanted"))


@dataclass(frozen=True)
class Effect:
    key: str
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

    @property
    def in_doubt(self) -> bool:
        return self.state in ("claimed", "abandoned")

    @property
    def known(self) -> CallResult | None:
        """What the model must be told, whatever else ended the call. None if nothing has happened."""
        return self.record or (CallResult(outcome="outcome_unknown", text=_UNKNOWN) if self.in_doubt else None)


def _effect(row: Any) -> Effect:
    fields = {name: getattr(row, name) for name in Effect.__annotations__}
    return Effect(**{**fields, "call": Call(**row.call), "record": CallResult(**row.record) if row.record else None})


def get(connection: Connection, key: str) -> Effect | None:
    row = connection.execute(_BY_KEY, {"wanted": key}).first()
    return _effect(row) if row else None


def of_intent(connection: Connection, intent: str) -> list[Effect]:
    return [_effect(row) for row in connection.execute(_BY_INTENT, {"wanted": intent})]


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

    def claim(self, connection: Connection, token: str, replaces: str, *, is_renewal: bool) -> Effect | None:
        """Takes the claim if it is free, or still the one named `replaces`. None if another got there first.

        A token is never used twice: whoever found that one claim came to nothing knows nothing of the next.
        """
        effect = self._lock(connection)
        if effect.state == "claimed" and effect.token == token:
            return effect
        if self.is_over(effect) or not (effect.state == "released" or (effect.in_doubt and effect.token == replaces)):
            return None
        attempts = effect.attempts + (not (is_renewal and effect.in_doubt))
        claimed: dict[str, Any] = {"state": "claimed", "token": token, "attempts": attempts}
        claimed["claimed_at"] = clock(connection)
        self._set(connection, effect, run_id=self._run.id, call=self._call.plain(), **claimed)
        return replace(effect, **claimed)

    def release(self, connection: Connection, token: str) -> None:
        """The claim `token` came to nothing."""
        effect = self._lock(connection)
        if effect.in_doubt and effect.token == token:
            self._set(connection, effect, state="released", attempts=effect.attempts - 1)

    def record_done(self, connection: Connection, result: CallResult) -> None:
        """From any attempt, however late: that a write happened is the truth."""
        if (effect := self._lock(connection)).state != "done":
            self._set(connection, effect, state="done", record=result.plain(), recorded_at=clock(connection))

    def record_failed(self, connection: Connection, token: str, result: CallResult) -> None:
        effect = self._lock(connection)
        if effect.in_doubt and effect.token == token:
            self._set(connection, effect, state="failed", record=result.plain(), recorded_at=clock(connection))

    def give_up(self, connection: Connection) -> Effect:
        """The call is over: none of its attempts may start from now on. Returns what was known before."""
        effect = self._lock(connection)
        self._set(connection, effect, fence=self._fence, state="abandoned" if effect.in_doubt else effect.state)
        return effect

    def reject(self, connection: Connection, result: CallResult) -> None:
        row = {**self._new_row(), "key": f"{self._call.id}:rejected", "state": "rejected", "record": result.plain()}
        insert_new(connection, effects, row)

    def _lock(self, connection: Connection) -> Effect:
        wanted = {"wanted": self._call.key}
        row = connection.execute(_LOCKED, wanted).first()
        if row is None:
            runs.get(connection, self._run.id)  # raises in the wrong database, where a claim would guard nothing
            insert_new(connection, effects, self._new_row())
            row = connection.execute(_LOCKED, wanted).one()
        return _effect(row)

    def _set(self, connection: Connection, effect: Effect, **values: Any) -> None:
        """A later turn that takes up a write in doubt makes it its own, so that it cannot repeat it either."""
        connection.execute(_UPDATE, {"wanted": effect.key, "turn": max(effect.turn, self._run.turn), **values})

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
