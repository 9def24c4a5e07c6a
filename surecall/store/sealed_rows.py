"""Checking what is stored beside the audit against what the audit says of it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Table, Text, select, type_coerce

from surecall._utils.text import digest
from surecall.protocol.reasons import Reason, reason
from surecall.store import audit, journal, result_parts, transcript
from surecall.store.audit import Record
from surecall.store.tables import Json, artifacts, entries, messages, runs
from surecall.store.timeline import ending, is_undo_start

_FIELDS = ("workflow_id", "agent", "user", "tenant")
_START_SECONDS = 60  # an earlier release read the clock once for a run's row, and again for its first record


@dataclass(frozen=True)
class Checked:
    problems: list[tuple[int, Reason]]  # each with the record that it bears on, or 0
    not_covered: list[int]  # the records of whose message or result an earlier release stored no digest


def check(connection: Connection, run_id: str) -> Checked:
    row = next(_rows(connection, runs, runs.c.id == run_id), None)
    if row is None:
        return Checked([(0, reason("records_removed"))], [])
    # The run may have gone on since its row was read.
    records = audit.records(connection, run_id, limit=row["audit_length"])
    covers = audit.covers(connection, run_id, row["audit_length"])
    problems = [(0, reason("run_field_changed", field=name)) for name in _changed_fields(row, records, covers)]
    records = records[max((each.seq for each in records if each.kind == "erased"), default=0) :]
    problems += _changed_contents(connection, row, records, covers)
    return Checked(problems, [each.seq for each in records if _lacks_a_digest(each, covers)])


def _rows(connection: Connection, table: Table, *which: Any) -> Iterator[dict[str, Any]]:
    """A value that is no longer JSON stays the text that it is, in a list, and so matches no digest."""
    texts = [each.name for each in table.c if isinstance(each.type, Json)]
    columns = (type_coerce(each, Text).label(each.name) if each.name in texts else each for each in table.c)
    for row in connection.execute(select(*columns).where(*which)).mappings().all():
        yield {name: _parsed(value) if name in texts else value for name, value in row.items()}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return [str(text)]


def _changed_fields(row: Mapping[str, Any], records: Sequence[Record], covers: audit.Covers) -> Iterator[str]:
    first = next((each for each in records if each.kind == "started" and not is_undo_start(each)), None)
    started, ended = first.data if first else {}, ending(records)
    recorded = {name: started.get(name, "") for name in _FIELDS} | {"roles": started.get("roles", [])}
    resumes = (each.data.get("workflow_id") for each in reversed(records) if each.kind == "resumed")
    recorded["resumed_as"] = next(resumes, "")
    recorded["status"] = ended.data.get("status") if ended else "open"
    yield from (name for name, value in recorded.items() if row[name] != value)
    for name in ("started_at", "request", "context"):
        if name in covers and digest(str(row[name]) if isinstance(row[name], bytes) else row[name]) not in covers[name]:
            yield name
    is_recovered = any(each.kind == "recovered" for each in records)
    if first and not is_recovered and abs(audit.sound_time(row["started_at"]) - first.at) > _START_SECONDS:
        yield from ["started_at"] * ("started_at" not in covers)


def _changed_contents(
    connection: Connection, run: Mapping[str, Any], records: Sequence[Record], covers: audit.Covers
) -> Iterator[tuple[int, Reason]]:
    run_id = run["id"]
    of_run = (messages.c.root_id == run["root_id"], messages.c.run_id == run_id)
    said = {row["id"]: row for row in _rows(connection, messages, *of_run)}
    files = _rows(connection, artifacts, artifacts.c.run_id == run_id, transcript.IS_COVERED)
    found = {
        row["id"]: row for row in (*said.values(), *files, *_rows(connection, entries, entries.c.run_id == run_id))
    }
    # A row of the journal may have several records. A message's own is the one to mark.
    own = {str(each.data.get("message_id")): each.seq for each in records if each.kind == "message"}
    own |= {str(id): each.seq for each in records for id in _history(each)}
    for id, versions in covers.items():
        if id not in run and (id not in found or transcript.digest_of_row(found[id]) not in versions):
            number = own.get(id) or min(versions.values())
            yield number, reason("message_changed" if id in own else "transcript_changed", number=number)
    for record in records:
        data, id = record.data, str(record.data.get("message_id"))
        if record.kind == "message" and id not in covers and not _is_as_said(said.get(id), run["salt"], record):
            yield record.seq, reason("message_changed", number=record.seq)
        elif record.kind == "returned" and "whole_digest" in data:
            body = result_parts.whole(connection, run_id, str(data.get("handle")))
            if not isinstance(body, bytes) or journal.digest_of(body) != data["whole_digest"]:
                yield record.seq, reason("result_changed", number=record.seq)
    if run["status"] != "open" and "started_at" in covers and not any(each.kind == "recovered" for each in records):
        added = (id for id, row in said.items() if row["role"] == "user" and id not in own)
        yield from [(0, reason("message_added"))] * any(id not in covers for id in added)


def _history(record: Record) -> list[Any]:
    ids = record.data.get("message_ids") if record.kind == "history" else None
    return ids if isinstance(ids, list) else []


def _is_as_said(stored: Mapping[str, Any] | None, salt: str, record: Record) -> bool:
    if stored is None or not isinstance(text := stored["text"], str):
        return False
    if "digest" in record.data:
        return bool(digest(salt, text) == record.data["digest"])
    return bool(len(text) == record.data.get("characters"))


def _lacks_a_digest(record: Record, covers: audit.Covers) -> bool:
    if record.kind == "returned":
        return bool(record.data.get("handle")) and "whole_digest" not in record.data
    is_plain_message = record.kind == "message" and "digest" not in record.data
    return is_plain_message or any(str(id) not in covers for id in _history(record))
