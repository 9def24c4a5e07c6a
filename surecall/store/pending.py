"""The list of what waits.

For a call, this is a copy, so that listing needs no request to Temporal, and the workflow remains the authority. For a
write whose call has ended, the ledger is.
"""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, bindparam, select

from surecall.core.waits import DECISION_KINDS
from surecall.core.write import Write
from surecall.protocol.calls import Call
from surecall.protocol.payloads import Decision, Pending, QueuedDecision, Waiting
from surecall.protocol.runs import RunRef
from surecall.store import followers, recipients, runs, transcript
from surecall.store.arguments import shown_arguments
from surecall.store.database import insert_new
from surecall.store.statements import Statement
from surecall.store.tables import pending

_MOST_QUEUED = 20
_OF_A_CALL = pending.c.execution != ""
_ANY_OF = Statement(select(pending.c.call_id).where(pending.c.call_id.in_(bindparam("calls", expanding=True))))


class Watch(BaseModel):
    """What it takes to tell, with no worker, whether the facts of a waiting write have changed."""

    write_id: str
    fingerprint: str
    reserves: list[dict[str, Any]]


def describe(connection: Connection, item: Pending, run: RunRef, call: Call, agent: str, **more: Any) -> Waiting:
    arguments = shown_arguments(connection, run.id, call)
    return Waiting(
        **{**dict(item), "arguments": arguments.masked, "runs_as": arguments.masked_runs_as},
        run_id=run.id,
        agent=agent,
        user=run.user,
        request=transcript.latest_request(connection, run.root_id) or runs.get(connection, run.root_id).request,
        origins=call.origins,
        **more,
    )


def put(connection: Connection, waiting: Waiting, execution: str = "", call: Call | None = None) -> None:
    row = {
        **waiting.model_dump(include={"call_id", "run_id", "workflow_id", "agent", "user", "tenant"}),
        "execution": "" if waiting.has_ended else execution or waiting.run_id,
        "wait": waiting.kind,
        "body": waiting.model_dump(mode="json"),
    }
    if call and call.writes and waiting.kind == "approval":
        row["body"]["watch"] = call.model_dump(include={*Watch.model_fields})
    if not insert_new(connection, pending, {**row, "asked_at": time.time()}):
        if (before := get(connection, waiting.call_id)) and before.said_since:  # which a child agent does not know
            row["body"] |= {"said_since": waiting.said_since or before.said_since, "request": before.request}
        connection.execute(pending.update().where(pending.c.call_id == waiting.call_id), row)
    recipients.ask(connection, waiting, waiting.run_id, waiting.user)
    version = {"digest": waiting.digest} if waiting.kind in DECISION_KINDS else {}
    followers.mark_due(connection, [waiting.call_id], **version)


def show_said(connection: Connection, call_id: str, said: list[str]) -> None:
    _amend(connection, call_id, lambda _: {"said_since": said})


def note_queued(connection: Connection, decision: Decision) -> None:
    """For a decision that no worker has answered. The run's next word on the call replaces the note."""
    verdict = "edit" if decision.arguments is not None else decision.verdict
    queued = QueuedDecision(id=decision.id, by=decision.by, verdict=verdict).model_dump()

    def noted(body: dict[str, Any]) -> dict[str, Any]:
        others = [each for each in body.get("queued", ()) if each["id"] != decision.id]
        return {"queued": [*others, queued][-_MOST_QUEUED:]}

    _amend(connection, decision.call_id, noted)
    followers.note_queued(connection, decision.call_id, decision.id, decision.by)


def has_mark(connection: Connection, call_id: str, mark: str) -> bool:
    body = connection.execute(select(pending.c.body).where(pending.c.call_id == call_id)).scalar()
    return bool(body and body.get("mark") == mark)


def set_mark(connection: Connection, call_id: str, mark: str) -> None:
    _amend(connection, call_id, lambda _: {"mark": mark})


def _amend(connection: Connection, call_id: str, changes: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    own = pending.c.call_id == call_id
    if body := connection.execute(select(pending.c.body).where(own).with_for_update()).scalar():
        connection.execute(pending.update().where(own), {"body": body | changes(body)})


def follow_write(connection: Connection, before: Write | None, write: Write) -> None:
    """Lists a write for as long as it waits by itself."""
    was, item = before and before.pending, write.pending
    if was and not item:
        _remove(connection, pending.c.call_id == was.call_id, ~_OF_A_CALL)
    elif item and item != was and not write.is_pruned:
        put(connection, describe(connection, item, write.run, write.call, write.agent, has_ended=True))


def get(connection: Connection, call_id: str) -> Waiting | None:
    body = connection.execute(select(pending.c.body).where(pending.c.call_id == call_id.replace("\0", ""))).scalar()
    return Waiting(**body) if body else None


def oldest(connection: Connection, limit: int, kinds: Collection[str] = ()) -> list[Waiting]:
    query = select(pending.c.body).where(*([pending.c.wait.in_(kinds)] if kinds else []))
    return [Waiting(**body) for body in connection.execute(query.order_by(pending.c.asked_at).limit(limit)).scalars()]


def remove(connection: Connection, call_ids: Collection[str]) -> None:
    if _ANY_OF.first(connection, calls=list(call_ids)):  # most calls never wait
        _remove(connection, pending.c.call_id.in_(call_ids), _OF_A_CALL)


def remove_of_workflow(connection: Connection, run_id: str, workflow_id: str, call_id: str = "") -> None:
    only = [pending.c.call_id == call_id.replace("\0", "")] if call_id else []
    _remove(connection, pending.c.run_id == run_id, pending.c.workflow_id == workflow_id, _OF_A_CALL, *only)


def remove_of_execution(connection: Connection, execution: str) -> Sequence[str]:
    return _remove(connection, pending.c.execution == execution)


def _remove(connection: Connection, *which: ColumnElement[bool]) -> Sequence[str]:
    if removed := connection.execute(pending.delete().where(*which).returning(pending.c.call_id)).scalars().all():
        recipients.release(connection, removed)
        followers.mark_due(connection, removed)
    return removed
