"""All that one activity has to store, gathered for a single transaction."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Table

from surecall._utils.text import dumps
from surecall.guards.secrets import scrub
from surecall.protocol.calls import Call
from surecall.protocol.payloads import Outcome, Seal, Utterance
from surecall.protocol.runs import RunRef
from surecall.store import audit, tables
from surecall.store.database import insert_new, new_id
from surecall.store.transcript import HISTORY_NOTE, StoredMessage


class UnitOfWork:
    def __init__(self, run: RunRef, agent: str, once: str = "", execution: str = "") -> None:
        """`execution` is given by an activity that a stopped run does not wait for: see `audit.append`."""
        self.run, self._agent, self._once, self._execution = run, agent, once, execution
        self._events: list[tuple[float, str, str, str, dict[str, Any]]] = []
        self._rows: list[tuple[Table, dict[str, Any]]] = []

    def event(self, kind: str, call: Call | None = None, /, **data: Any) -> None:
        call_id, tool = (call.id, call.tool) if call else ("", "")
        self._events.append((time.time(), kind, call_id, tool, data))

    def hide(self, secrets: Collection[str]) -> None:
        """Masks secrets that came to light after an event was gathered."""
        self._events = [(*event[:4], scrub(event[4], secrets)) for event in self._events]

    def request(self, text: str, *, trusted: bool) -> str:
        """Stores a user's message. One that a parent agent's model wrote is not trusted."""
        return self._message(new_id("m"), "user", "", "", None, "ok", text, "", trusted, 0)

    def earlier_line(self, line: Utterance) -> str:
        """Stores a line of the history that a service supplied. Only the user's lines can ground a value."""
        return self._message(
            new_id("m"), line.role, "", "", None, "ok", line.text, HISTORY_NOTE, line.role == "user", 0
        )

    def result(
        self,
        handle: str,
        call: Call,
        outcome: Outcome,
        text: str,
        note: str,
        echoes: Any,
        trusted: bool,
        duration: float,
    ) -> None:
        """`echoes` are the call's own arguments, which its result cannot ground."""
        self._message(handle, "tool", call.id, call.tool, echoes, outcome, text, note, trusted, duration)

    def artifact(self, handle: str, body: bytes) -> None:
        self._rows.append((tables.artifacts, {"id": handle, "run_id": self.run.id, "body": body}))

    def entry(self, parent_id: str, depth: int, body: dict[str, Any]) -> str:
        row = {"id": new_id("e"), "run_id": self.run.id, "parent_id": parent_id, "depth": depth, "body": body}
        self._rows.append((tables.entries, row))
        return str(row["id"])

    @property
    def messages(self) -> list[StoredMessage]:
        rows = (row for table, row in self._rows if table is tables.messages)
        return [StoredMessage(**{name: row[name] for name in StoredMessage.__annotations__}) for row in rows]

    def save(self, connection: Connection) -> Seal:
        # Ids are random, so finding the rows already there means that this very transaction has committed.
        is_new = all(insert_new(connection, table, row) for table, row in self._rows)
        events = [audit.Event(*event[:4], dumps(event[4])) for event in self._events if is_new]
        return audit.append(connection, self.run.id, events, self._once, self._execution)

    def _message(self, handle: str, *values: Any) -> str:
        names = ("role", "call_id", "tool", "arguments", "outcome", "text", "note", "trusted", "duration")
        place = {"id": handle, "run_id": self.run.id, "root_id": self.run.root_id, "agent": self._agent}
        self._rows.append((tables.messages, {**place, **dict(zip(names, values, strict=True)), "at": time.time()}))
        return handle
