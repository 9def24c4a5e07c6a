"""The users and roles to whom a waiting call is put. The console's inbox and its permissions are built on this."""

import json
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, bindparam, select

from surecall._utils.text import digest, dumps, fold
from surecall.core.waits import DECISION_KINDS
from surecall.protocol.payloads import Pending, Waiting
from surecall.store.database import insert_new
from surecall.store.statements import Statement
from surecall.store.tables import artifacts, pending, recipients
from surecall.store.transcript import load_artifact

ADMIN = "admin"
FORMERLY = 0  # the `asked_at` of those to whom an edited call is no longer put
_ASKED_AT = Statement(select(pending.c.asked_at, pending.c.tenant).where(pending.c.call_id == bindparam("call")))
_OF_CALL = recipients.c.call_id == bindparam("call")
_UPDATE = Statement(recipients.update().where(_OF_CALL))
_DELETE = Statement(recipients.delete().where(_OF_CALL, recipients.c.recipient == bindparam("whom")))


def of_user(name: str) -> str:
    return f"user:{fold(name)}"


def of_roles(roles: Iterable[str]) -> set[str]:
    return {f"role:{fold(role)}" for role in roles}


def of_call(call: Pending, starter: str) -> set[str]:
    """Returns who may decide a call.

    With no approvers that is its user, and also admins if it has no user or is in doubt.
    """
    if call.kind not in DECISION_KINDS:
        return set()
    if call.approvers:
        return of_roles(call.approvers) | ({of_user(call.confirmer)} if call.confirmer else set())
    if not starter:
        return of_roles([ADMIN])
    return {of_user(starter)} | of_roles([ADMIN] if call.kind == "unknown_outcome" else [])


def is_for_its_user(call: Waiting) -> bool:
    """Whether nobody but the user who asked for it may decide it."""
    return of_call(call, call.user) == {of_user(call.user)} and not any(each.approvers for each in call.requirements)


def ask(connection: Connection, call: Waiting, run_id: str, starter: str) -> None:
    """Records who is asked about a call. If an edit changed its approvers, the earlier ones can only read the run."""
    row = {"call_id": call.call_id, "run_id": run_id, "waits": True}
    row |= _ASKED_AT.first(connection, call=call.call_id)._asdict()
    now_asked = of_call(call, starter)
    _DELETE.change(connection, *({"call": call.call_id, "whom": each} for each in now_asked))
    _UPDATE.change(connection, {"call": call.call_id, "waits": False, "asked_at": FORMERLY})
    for recipient in now_asked:
        barred = fold(starter) if recipient in of_roles(call.approvers) else ""
        insert_new(connection, recipients, {**row, "recipient": recipient, "barred": barred})
    version = {
        "id": digest(call.call_id, call.digest),
        "run_id": run_id,
        "body": dumps(call.model_dump(mode="json")).encode(),
    }
    if not insert_new(connection, artifacts, version) and call.escalated:  # it now has more approvers
        connection.execute(artifacts.update().where(artifacts.c.id == version["id"]).values(body=version["body"]))


def as_asked(connection: Connection, run_id: str, call_id: str, call_digest: str) -> Waiting | None:
    """Returns the version of a call that had this digest, even after an edit or after the wait has ended."""
    body = load_artifact(connection, run_id, digest(call_id, call_digest))
    return Waiting(**json.loads(body)) if body else None


def release(connection: Connection, call_ids: Collection[str]) -> None:
    _UPDATE.change(connection, *({"call": each, "waits": False} for each in call_ids))


def forget_users(connection: Connection, run_ids: Collection[str]) -> None:
    """Those who were asked by their role can still read the run."""
    of_runs = recipients.c.run_id.in_(run_ids)
    connection.execute(recipients.delete().where(of_runs, recipients.c.recipient.startswith(of_user(""))))
    connection.execute(recipients.update().where(of_runs).values(barred=""))
