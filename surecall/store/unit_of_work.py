"""All that one activity has to store, gathered for a single transaction."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Table

from surecall._utils.text import digest
from surecall.guards.secrets import scrub
from surecall.protocol.calls import Call
from surecall.protocol.payloads import Outcome, Utterance
from surecall.protocol.records import Noted, Record
from surecall.protocol.runs import RunRef
from surecall.store import journal, tables
from surecall.store.database import insert_all_new, new_id
from surecall.store.transcript import COVERED, HISTORY_NOTE, StoredMessage, digest_of_row

# A workflow task that runs again has a later clock, and its worker may be of another release.
_MAY_DIFFER = dict.fromkeys(("expires_at", "offered"))


class UnitOfWork:
    def __init__(self, run: RunRef, agent: str, once: str = "", execution: str = "") -> None:
        """`once` names work that may run again, and must then store nothing twice.

        `execution` is given for work that belongs only in a run which is open: see `journal.append`.
        """
        self.run, self._agent, self._once, self._execution = run, agent, once, execution
        self._mark = once or new_id("w")
        self._entries: list[journal.Entry] = []
        self._rows: dict[Table, list[dict[str, Any]]] = {}

    def new_id(self, prefix: str, *content: Any) -> str:
        """Under `once`, an activity that runs again gets the same id for the same content."""
        place = sum(map(len, self._rows.values()))
        return f"{prefix}_{digest(self._once, place, *content)[:16]}" if self._once else new_id(prefix)

    def record(self, record: Record, call: Call | None = None) -> None:
        self.record_as(record.kind, record.data(), call)

    def record_as(self, kind: str, data: dict[str, Any], call: Call | None) -> None:
        self._entries.append(journal.Entry(time.time(), kind, *((call.id, call.tool) if call else ("", "")), data))

    def hide(self, secrets: Collection[str]) -> None:
        """Masks secrets that came to light after a record was gathered."""
        self._entries = [each._replace(data=scrub(each.data, secrets)) for each in self._entries]

    def request(self, text: str, salted_digest: str = "", *, trusted: bool) -> str:
        """Stores a user's message. One that a parent agent's model wrote is not trusted."""
        return self._message(self.new_id("m", salted_digest), "user", "", "", None, "ok", text, "", trusted, 0)

    def earlier_line(self, line: Utterance) -> str:
        """Stores a line of the history that a service supplied. Only the user's lines can ground a value."""
        is_users = line.role == "user"
        return self._message(self.new_id("m"), line.role, "", "", None, "ok", line.text, HISTORY_NOTE, is_users, 0)

    def note(self, text: str, tool: str = "") -> str:
        """Stores what Surecall tells the model. With a `tool`, it stands in for the result of the next call."""
        return self._message(self.new_id("n", text), "note", "", tool, None, "ok", text, "", False, 0)

    def result(
        self, handle: str, call: Call, outcome: Outcome, text: str, note: str, trust: Any, seconds: float
    ) -> None:
        """`trust` says what the result can ground, and is None if that is nothing."""
        self._message(handle, "tool", call.id, call.tool, trust, outcome, text, note, trust is not None, seconds)

    def artifact(self, handle: str, body: bytes) -> None:
        self._add(tables.artifacts, {"id": handle, "body": body})

    def entry(self, parent_id: str, depth: int, body: dict[str, Any]) -> str:
        return self._add(tables.entries, {"id": new_id("e"), "parent_id": parent_id, "depth": depth, "body": body})

    @property
    def messages(self) -> list[StoredMessage]:
        rows = self._rows.get(tables.messages, ())
        return [StoredMessage(**{name: row[name] for name in StoredMessage.__annotations__}) for row in rows]

    def save(self, connection: Connection) -> None:
        for table, rows in self._rows.items():
            insert_all_new(connection, table, rows)
            covered = (row for row in rows if table is not tables.artifacts or row["id"].startswith(COVERED))
            journal.cover(connection, self.run.id, {row["id"]: digest_of_row(row) for row in covered})
        if tables.messages in self._rows and not self._entries:
            self.record(Noted())
        content = ((*each[1:4], each.data | _MAY_DIFFER) for each in self._entries)
        once = digest(self._once, list(content)) if self._once else self._mark
        journal.append(
            connection, self.run.id, self._entries, once=once, may_be_stored=bool(self._once), execution=self._execution
        )

    def _message(self, handle: str, *values: Any) -> str:
        names = ("role", "call_id", "tool", "arguments", "outcome", "text", "note", "trusted", "duration")
        place = {"id": handle, "root_id": self.run.root_id, "agent": self._agent, "at": time.time()}
        return self._add(tables.messages, {**place, **dict(zip(names, values, strict=True))})

    def _add(self, table: Table, row: dict[str, Any]) -> str:
        self._rows.setdefault(table, []).append({**row, "run_id": self.run.id})
        return str(row["id"])
