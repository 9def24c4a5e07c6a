"""Whom a waiting call is put to, and as what. The console's inbox and its permissions both rest on this."""

import json
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, select

from surecall._utils.text import digest, dumps, fold
from surecall.guards.waits import WAIT_KINDS
from surecall.protocol.payloads import Pending, Waiting
from surecall.store.database import insert_new
from surecall.store.tables import artifacts, audiences, pending
from surecall.store.transcript import load_artifact

ADMIN = "admin"
FORMERLY = 0  # the `asked_at` of those to whom an edited call is no longer put


def of_user(name: str) -> str:
    return f"user:{fold(name)}"


def of_roles(roles: Iterable[str]) -> set[str]:
    return {f"role:{fold(role)}" for role in roles}


def of_call(call: Pending, starter: str) -> set[str]:
    """A call with no approvers is its user's own. An admin takes it if there is no user, or only a fact to settle."""
    if not WAIT_KINDS[call.kind].is_decision:
        return set()
    if call.approvers:
        return of_roles(call.approvers) | ({of_user(call.confirmer)} if call.confirmer else set())
    if not starter:
        return of_roles([ADMIN])
    return {of_user(starter)} | of_roles([ADMIN] if WAIT_KINDS[call.kind].admins_may_answer else [])


def ask(connection: Connection, call: Waiting, run_id: str, starter: str) -> None:
    """An edit can call for other approvers, so those asked before can from then on only read the run."""
    asked = select(pending.c.asked_at, pending.c.tenant).where(pending.c.call_id == call.call_id)
    row = {"call_id": call.call_id, "run_id": run_id, "waits": True, **connection.execute(asked).mappings().one()}
    of_this_call, now_asked = audiences.c.call_id == call.call_id, of_call(call, starter)
    connection.execute(audiences.delete().where(of_this_call, audiences.c.audience.in_(now_asked)))
    connection.execute(audiences.update().where(of_this_call).values(waits=False, asked_at=FORMERLY))
    for audience in now_asked:
        barred = fold(starter) if audience in of_roles(call.approvers) else ""
        insert_new(connection, audiences, {**row, "audience": audience, "barred": barred})
    version = {
        "id": digest(call.call_id, call.digest),
        "run_id": run_id,
        "body": dumps(call.model_dump(mode="json")).encode(),
    }
    if not insert_new(connection, artifacts, version) and call.escalated:  # it now has more approvers
        connection.execute(artifacts.update().where(artifacts.c.id == version["id"]).values(body=version["body"]))


def as_asked(connection: Connection, run_id: str, call_id: str, call_digest: str) -> Waiting | None:
    """The version that had this digest, also after an edit and after the wait."""
    body = load_artifact(connection, run_id, digest(call_id, call_digest))
    return Waiting(**json.loads(body)) if body else None


def release(connection: Connection, call_ids: Collection[str]) -> None:
    connection.execute(audiences.update().where(audiences.c.call_id.in_(call_ids)).values(waits=False))
