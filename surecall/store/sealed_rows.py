"""Checking what is stored beside the audit against what the audit says of it."""

import json
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, Text, select, type_coerce

from surecall._utils.text import digest
from surecall.protocol.reasons import Reason, reason
from surecall.store import audit, journal, result_parts
from surecall.store.audit import Record
from surecall.store.tables import messages, runs
from surecall.store.timeline import ending

_FIELDS = ("workflow_id", "agent", "user", "tenant")


def check(connection: Connection, run_id: str) -> tuple[Reason | None, list[int]]:
    """Returns the first difference, and the records that cannot be checked because release 0.1 stored no digest."""
    row = connection.execute(select(runs).where(runs.c.id == run_id)).first()
    if row is None:
        return reason("records_removed"), []
    records = audit.records(connection, run_id, limit=row.audit_length)  # the run may have gone on since
    starts = [each.data for each in records if each.kind == "started" and each.data.get("type") != "undo"]
    started, ended = next(iter(starts), {}), ending(records)
    recorded = {name: started.get(name, "") for name in _FIELDS} | {"roles": started.get("roles", [])}
    resumes = (each.data.get("workflow_id") for each in reversed(records) if each.kind == "resumed")
    recorded["resumed_as"] = next(resumes, "")
    recorded["status"] = ended.data.get("status") if ended else "open"
    problems = [
        reason("run_field_changed", field=name) for name, value in recorded.items() if getattr(row, name) != value
    ]
    records = records[max((each.seq for each in records if each.kind == "erased"), default=0) :]
    problems += _changed_contents(connection, run_id, row.salt, records)
    return next(iter(problems), None), [each.seq for each in records if _lacks_a_digest(each)]


def _changed_contents(connection: Connection, run_id: str, salt: str, records: Sequence[Record]) -> Iterator[Reason]:
    stored = select(messages.c.id, type_coerce(messages.c.text, Text).label("json"))
    asked = stored.where(messages.c.run_id == run_id, messages.c.role == "user")
    said = {row.id: row.json for row in connection.execute(asked)}
    for record in records:
        data = record.data
        if record.kind == "message" and not _is_as_said(said.get(str(data.get("message_id"))), salt, record):
            yield reason("message_changed", number=record.seq)
        elif record.kind == "returned" and "whole_digest" in data:
            body = result_parts.whole(connection, run_id, str(data.get("handle")))
            if not isinstance(body, bytes) or journal.digest_of(body) != data["whole_digest"]:
                yield reason("result_changed", number=record.seq)


def _is_as_said(stored: str | None, salt: str, record: Record) -> bool:
    try:
        text = json.loads(stored or "")
    except ValueError:
        return False
    if "digest" in record.data:
        return bool(digest(salt, text) == record.data["digest"])
    return isinstance(text, str) and len(text) == record.data.get("characters")


def _lacks_a_digest(record: Record) -> bool:
    if record.kind == "returned":
        return bool(record.data.get("handle")) and "whole_digest" not in record.data
    return record.kind == "message" and "digest" not in record.data
