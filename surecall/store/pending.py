"""A copy of the pending calls, so that listing them needs no request to Temporal.

The workflow remains the authority.
"""

import time
from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, Text, case, select, type_coerce

from surecall.protocol.payloads import Waiting
from surecall.store import audiences
from surecall.store.database import insert_new
from surecall.store.tables import pending

_OF_FIRST_RELEASE = case(  # it had two kinds, and kept a row's kind only in its body
    (type_coerce(pending.c.body, Text).contains('"kind":"unknown_outcome"'), "unknown_outcome"), else_="approval"
)
KIND = case((pending.c.wait != "", pending.c.wait), else_=_OF_FIRST_RELEASE)


def put(connection: Connection, waiting: Waiting, execution: str = "") -> None:
    row = {
        **waiting.model_dump(include={"call_id", "run_id", "workflow_id", "agent", "user", "tenant"}),
        "execution": execution or waiting.run_id,
        "wait": waiting.kind,
        "body": waiting.model_dump(mode="json"),
    }
    if not insert_new(connection, pending, {**row, "asked_at": time.time()}):
        connection.execute(pending.update().where(pending.c.call_id == waiting.call_id), row)
    audiences.ask(connection, waiting, waiting.run_id, waiting.user)


def get(connection: Connection, call_id: str) -> Waiting | None:
    body = connection.execute(select(pending.c.body).where(pending.c.call_id == call_id.replace("\0", ""))).scalar()
    return Waiting(**body) if body else None


def is_in_doubt(connection: Connection, call_id: str) -> bool:
    waiting = get(connection, call_id)
    return waiting is not None and waiting.kind == "unknown_outcome"


def oldest(connection: Connection, limit: int, kinds: Collection[str] = ()) -> list[Waiting]:
    query = (
        select(pending.c.body).where(*([KIND.in_(kinds)] if kinds else [])).order_by(pending.c.asked_at).limit(limit)
    )
    return [Waiting(**body) for body in connection.execute(query).scalars()]


def remove(connection: Connection, call_ids: Collection[str]) -> None:
    _remove(connection, pending.c.call_id.in_(call_ids))


def remove_external(connection: Connection, call_id: str) -> None:
    _remove(connection, pending.c.call_id == call_id, pending.c.wait == "external")


def remove_of_workflow(connection: Connection, run_id: str, workflow_id: str, call_id: str = "") -> None:
    only = [pending.c.call_id == call_id.replace("\0", "")] if call_id else []
    _remove(connection, pending.c.run_id == run_id, pending.c.workflow_id == workflow_id, *only)


def remove_of_execution(connection: Connection, execution: str) -> None:
    _remove(connection, pending.c.execution == execution)


def _remove(connection: Connection, *which: ColumnElement[bool]) -> None:
    if removed := connection.execute(pending.delete().where(*which).returning(pending.c.call_id)).scalars().all():
        audiences.release(connection, removed)
