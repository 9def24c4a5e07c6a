"""The switch that stops an agent's writes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, bindparam, select

from surecall.protocol.errors import SurecallError
from surecall.store.database import clock, insert_new
from surecall.store.statements import Statement
from surecall.store.tables import pauses

BEHIND = "(store behind Temporal)"  # the operator of a pause that covers everything, until `surecall recover`
_IS_BEHIND = pauses.c.operator == BEHIND
_COVERING = select(pauses).where(
    _IS_BEHIND
    | and_(
        pauses.c.agent.in_(bindparam("paused_agents", expanding=True)),
        pauses.c.tool.in_(bindparam("paused_tools", expanding=True)),
        pauses.c.all_tenants | (pauses.c.tenant == bindparam("paused_tenant")),
    )
)
IS_PAUSED = _COVERING.exists()  # for the statement that starts a write, with the values of `covering`
_ANY = Statement(_COVERING.limit(1))


@dataclass(frozen=True)
class Pause:
    agent: str
    tool: str = ""  # empty for all
    tenant: str | None = None  # None for all
    operator: str = ""
    reason: str = ""
    at: float = 0


def pause(connection: Connection, wanted: Pause) -> bool:
    """Pauses writes, after waiting for claims under way, so none commits later.

    Returns False if they were already paused.
    """
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"LOCK TABLE {pauses.name} IN ACCESS EXCLUSIVE MODE")
    row = {**_scope(wanted), "operator": wanted.operator, "reason": wanted.reason, "at": clock(connection)}
    return insert_new(connection, pauses, row)


def unpause(connection: Connection, wanted: Pause) -> bool:
    """Lifts the pause of exactly this scope. False if there was none."""
    if connection.execute(select(pauses).where(*_same(wanted), _IS_BEHIND)).first():
        raise SurecallError("the store is behind Temporal, so this pause stays: run `surecall recover` first")
    return connection.execute(pauses.delete().where(*_same(wanted))).rowcount > 0


def replace(connection: Connection, wanted: Pause) -> None:
    """Pauses, or else takes over the pause of the same scope."""
    if not pause(connection, wanted):
        taken_over = {"operator": wanted.operator, "reason": wanted.reason, "at": clock(connection)}
        is_another = pauses.c.operator != wanted.operator
        connection.execute(pauses.update().where(*_same(wanted), is_another).values(taken_over))


def for_being_behind(connection: Connection) -> list[Pause]:
    return [each for each in current(connection) if each.operator == BEHIND]


def current(connection: Connection) -> list[Pause]:
    return [
        Pause(row.agent, row.tool, None if row.all_tenants else row.tenant, row.operator, row.reason, row.at)
        for row in connection.execute(select(pauses).order_by(pauses.c.at))
    ]


def covering(agents: Collection[str], tool_names: Collection[str], tenant: str) -> dict[str, Any]:
    """A tool's pause also covers its undo."""
    tools = ["", *(name.removesuffix(".undo") for name in tool_names)]
    return {"paused_agents": list(agents), "paused_tools": tools, "paused_tenant": tenant}


def is_paused(connection: Connection, scope: dict[str, Any]) -> bool:
    return _ANY.first(connection, **scope) is not None


def _same(wanted: Pause) -> list[ColumnElement[bool]]:
    return [pauses.c[name] == value for name, value in _scope(wanted).items()]


def _scope(wanted: Pause) -> dict[str, Any]:
    return {
        "agent": wanted.agent,
        "tool": wanted.tool,
        "tenant": wanted.tenant or "",
        "all_tenants": wanted.tenant is None,
    }
