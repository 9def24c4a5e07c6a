"""The run that had an id before. Temporal forgets an id after its retention, and the store only when it is pruned."""

from collections.abc import Mapping

from sqlalchemy import Connection

from surecall._utils.text import digest, fold
from surecall.protocol.errors import IdConflict
from surecall.protocol.runs import Principal
from surecall.store import audit, runs
from surecall.store.runs import StoredRun


def request_digest(connection: Connection, run_id: str, marks: Mapping[str, str]) -> str:
    """It is salted, since the request may hold a secret."""
    return digest(runs.salt(connection, run_id), marks)


def is_same_request(connection: Connection, run: StoredRun, marks: Mapping[str, str]) -> bool | None:
    """Returns None if the store cannot tell: the run's words were erased, or an earlier release made it."""
    known = next((each.data.get("request") for each in audit.records(connection, run.id, limit=1)), None)
    return None if known is None else known == request_digest(connection, run.id, marks)


def require_same_owner(connection: Connection, run: StoredRun, who: Principal, agent: str, kind: str) -> None:
    """The error says nothing of the other run."""
    if run.tenant != who.tenant or fold(run.user) != fold(who.user):
        raise IdConflict(run.workflow_id, "by another user or tenant")
    first_kind = next((each.data.get("type") for each in audit.records(connection, run.id, limit=1)), None)
    if (run.agent, first_kind) != (agent, kind) or run.id != run.root_id:
        raise IdConflict(run.workflow_id, "for another agent or another type of run")
