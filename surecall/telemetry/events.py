"""Hearing of audit records once they are committed.

The audit already drops what a repeated activity records twice, and masks secrets. What is built on it inherits both.
"""

import functools
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Insert, event

from surecall.store import tables
from surecall.store.database import Store

P = ParamSpec("P")
T = TypeVar("T")

UNKNOWN_TOOL = "(unknown)"

_inserted: ContextVar[list[Mapping[str, Any]] | None] = ContextVar("surecall_audit_rows", default=None)


@dataclass
class Event:
    kind: str
    run_id: str
    call_id: str
    tool: str  # a declared one, or UNKNOWN_TOOL
    json: str

    @functools.cached_property
    def data(self) -> dict[str, Any]:
        return dict(json.loads(self.json))


def failed_stage(settled: Event, batch: Sequence[Event]) -> str:
    """The kind of the audit record that tells why a call did not succeed; empty if it did."""
    outcome = settled.data["outcome"]
    if outcome == "ok":
        return ""
    if any(e.kind == "validated" and e.call_id == settled.call_id and e.data["outcome"] != "ok" for e in batch):
        return "validated"
    return {"rejected": "decision", "expired": "asked"}.get(outcome, "returned")


class ObservedStore(Store):
    def __init__(self, url: str | None, observer: Callable[[Sequence[Mapping[str, Any]]], Awaitable[None]]) -> None:
        super().__init__(url)
        self._observer = observer
        event.listen(self._engine, "after_execute", _collect)

    async def write(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        rows: list[Mapping[str, Any]] = []

        def collecting(connection: Connection) -> T:
            rows.clear()  # of a transaction that was rolled back
            _inserted.set(rows)  # each transaction has a context of its own
            return work(connection, *args, **kwargs)

        result = await super().write(collecting)
        if rows:
            await self._observer(rows)
        return result


def _collect(connection: Connection, statement: Any, many: Sequence[Any], one: Any, options: Any, result: Any) -> None:
    if isinstance(statement, Insert) and statement.table is tables.audit and (rows := _inserted.get()) is not None:
        rows.extend(many or [one])
