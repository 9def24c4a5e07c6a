"""Whom a waiting call is put to. The console's inbox and its permissions both rest on this."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, select

from surecall._utils.text import fold
from surecall.guards.waits import WAIT_KINDS
from surecall.protocol.payloads import Pending
from surecall.store.database import insert_new
from surecall.store.tables import audiences, pending

ADMIN = "admin"


def of_user(name: str) -> str:
    return f"user:{fold(name)}"


def of_roles(roles: Iterable[str]) -> set[str]:
    return {f"role:{fold(role)}" for role in roles}


def of_call(call: Pending, starter: str) -> set[str]:
    """A call with no approvers is its user's own. An admin takes it if there is no user, or only a fact to settle."""
    if call.approvers:
        return of_roles(call.approvers) | ({of_user(call.confirmer)} if call.confirmer else set())
    if not starter:
        return of_roles([ADMIN])
    return {of_user(starter)} | of_roles([ADMIN] if WAIT_KINDS[call.kind].admins_may_answer else [])


def ask(connection: Connection, call: Pending, run_id: str, starter: str) -> None:
    """An edit can call for other approvers, so those asked before are dropped."""
    asked = select(pending.c.asked_at, pending.c.tenant).where(pending.c.call_id == call.call_id)
    row = {"call_id": call.call_id, "run_id": run_id, "waits": True, **connection.execute(asked).mappings().one()}
    connection.execute(audiences.delete().where(audiences.c.call_id == call.call_id))
    for audience in of_call(call, starter):
        barred = fold(starter) if audience in of_roles(call.approvers) else ""
        insert_new(connection, audiences, {**row, "audience": audience, "barred": barred})


def release(connection: Connection, call_ids: Collection[str]) -> None:
    connection.execute(audiences.update().where(audiences.c.call_id.in_(call_ids)).values(waits=False))
