"""Whom a waiting call is put to. The console's inbox and its permissions both rest on this."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, select

from surecall._utils.text import fold
from surecall.guards.waits import WAIT_KINDS
from surecall.protocol.payloads import Pending
from surecall.store.database import insert_new
from surecall.store.tables import audiences, pending

ADMIN = "admin"


def of_person(name: str, roles: Iterable[str]) -> set[str]:
    return {f"user:{fold(name)}", *(f"role:{fold(role)}" for role in roles)}


def of_call(call: Pending, starter: str) -> set[str]:
    """A call with no approvers is its user's own. An admin takes it if there is no user, or only a fact to settle."""
    if call.approvers:
        return {f"role:{fold(role)}" for role in call.approvers}
    if not starter:
        return {f"role:{ADMIN}"}
    return of_person(starter, [ADMIN] if WAIT_KINDS[call.kind].admins_may_answer else [])


def ask(connection: Connection, call: Pending, run_id: str, starter: str) -> None:
    """An edit can call for other approvers, so those asked before are dropped."""
    asked_at = connection.execute(select(pending.c.asked_at).where(pending.c.call_id == call.call_id)).scalar_one()
    connection.execute(audiences.delete().where(audiences.c.call_id == call.call_id))
    row = {"call_id": call.call_id, "run_id": run_id, "barred": fold(starter) if call.approvers else ""}
    for audience in of_call(call, starter):
        insert_new(connection, audiences, {**row, "audience": audience, "waits": True, "asked_at": asked_at})


def release(connection: Connection, call_ids: Collection[str]) -> None:
    connection.execute(audiences.update().where(audiences.c.call_id.in_(call_ids)).values(waits=False))
