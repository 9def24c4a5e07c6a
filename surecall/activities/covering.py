"""Giving earlier writes the key that a release has newly declared, or the guard against repeats in place of one."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from surecall.activities.keys import key_reservations
from surecall.core.releases import Current, Description, ToolDescription, succeeding
from surecall.core.reservations import REPEAT_SECONDS, Reservation, repeat_resource
from surecall.core.write import Cover, Write
from surecall.guards.canonical import canonical
from surecall.guards.refusal import Refusal
from surecall.store import ledger, runs
from surecall.store.arguments import load_arguments
from surecall.store.journal import RunNotFound
from surecall.store.tables import freed_keys, writes
from surecall.tools.schema.json_schema import Position

_PAGE = 200
_SLACK_SECONDS = 60  # for a start that had read the clock, and had not committed


class Covering:
    """Goes through the ledger while the release before it still serves, and last through what that has added."""

    def __init__(self, before: Current | None, description: Description, now: float) -> None:
        lineage, earlier = succeeding(before, description, now).lineage, before.description.by_name if before else {}
        self._tools: dict[str, ToolDescription] = {}  # by each name that the ledger may have for it
        for tool in description.tools:
            names = lineage.relatives(tool.name)
            if any(key != tool.key for key in [earlier[name].key for name in names if name in earlier] or [[]]):
                self._tools |= dict.fromkeys(names, tool)
        self._began, self._after, self.is_unfinished = now, "", bool(self._tools)

    def next_page(self, connection: Connection) -> None:
        query = select(writes.c.id, writes.c.body).where(self._wanted, writes.c.id > self._after)
        rows = connection.execute(query.order_by(writes.c.id).limit(_PAGE)).all()
        self._cover(connection, [row.body for row in rows])
        self._next = (rows[-1].id if rows else ""), len(rows) == _PAGE

    def turn_page(self) -> None:
        """Only after the commit, since a transaction may be run again."""
        self._after, self.is_unfinished = self._next

    def catch_up(self, connection: Connection) -> None:
        if self._tools:
            query = select(writes.c.body).where(self._wanted, writes.c.started_at > self._began - _SLACK_SECONDS)
            self._cover(connection, list(connection.scalars(query.order_by(writes.c.id))))

    @property
    def _wanted(self) -> ColumnElement[bool]:
        keyed = [name for name, tool in self._tools.items() if tool.key]
        is_recent = writes.c.state.in_(ledger.UNSETTLED) | (writes.c.settled_at > self._began - REPEAT_SECONDS)
        which = writes.c.tool.in_(keyed) | (writes.c.tool.in_(list(self._tools)) & is_recent)
        is_freed = writes.c.call_id.in_(select(freed_keys.c.call_id))
        return which & writes.c.state.in_(["happened", "failed", *ledger.UNSETTLED]) & ~is_freed

    def all_lacking(self, connection: Connection) -> Iterator[tuple[Write, list[Reservation]]]:
        """Changes nothing."""
        bodies = connection.scalars(select(writes.c.body).where(self._wanted)).all() if self._tools else ()
        return self._lacking(connection, bodies)

    def _cover(self, connection: Connection, bodies: Sequence[str]) -> None:
        for write, wanted in self._lacking(connection, bodies):
            with contextlib.suppress(RunNotFound):  # it was pruned meanwhile
                ledger.apply(connection, write.id, Cover(reservations=wanted))

    def _lacking(self, connection: Connection, bodies: Sequence[str]) -> Iterator[tuple[Write, list[Reservation]]]:
        for write in map(Write.model_validate_json, bodies):
            wanted, had = list[Reservation](), {each.resource for each in write.reservations}
            with contextlib.suppress(Refusal, RunNotFound):  # it names nothing of the key, or was pruned meanwhile
                wanted = [] if write.is_pruned else _reservations(connection, write, self._tools[write.call.tool])
            if lacking := [each for each in wanted if each.resource not in had]:
                yield write, lacking


def _reservations(connection: Connection, write: Write, tool: ToolDescription) -> list[Reservation]:
    run, call = write.run, write.call
    if not tool.key:
        resource = repeat_resource(write.fingerprint, call.owner, run.user, runs.context(connection, run.id))
        return [Reservation(kind="repeat", resource=resource)]
    stored = load_arguments(connection, run.id, call)
    values = _normalised(stored.input if stored.runs_as is None else stored.runs_as, Position(tool.parameters))
    return key_reservations(tool.key, [tool.name], run.tenant, values, stored.secrets)


def _normalised(value: Any, place: Position) -> Any:
    """As validation would give it today, with new defaults, but without running the user's validators again."""
    if isinstance(value, list):
        return list(map(_normalised, value, place.items()))
    if isinstance(value, dict):
        declared = (part for option in place.options for part in option.get("properties", {}).items())
        defaults = {key: part["default"] for key, part in declared if isinstance(part, dict) and "default" in part}
        return {key: _normalised(item, place.member(key)) for key, item in (defaults | value).items()}
    formats = {option.get("format") for option in place.options}
    with contextlib.suppress(ValueError, ArithmeticError):
        if "decimal" in formats:
            return canonical(Decimal(str(value)))
        if "date-time" in formats:
            return canonical(datetime.fromisoformat(str(value)))
    return canonical(value)
