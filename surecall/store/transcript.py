"""Reading what was said. Nothing here is ever changed, so a late or repeated activity can only add a branch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Text, bindparam, or_, select, type_coerce

from surecall._utils.text import clip, dumps
from surecall.guards.secrets import scrub
from surecall.protocol.payloads import Attachment, Outcome
from surecall.store.journal import RunNotFound, digest_of
from surecall.store.tables import artifacts, entries, messages, runs

HISTORY_NOTE = "history"  # marks a line that was said before the run began
_ATTACHMENTS_PREFIX = "f"  # before a message's id, in the id of the artifact that holds its attachments
# The artifacts that a model or a tool is given as they are: attachments, instructions and stored arguments.
COVERED = (f"{_ATTACHMENTS_PREFIX}m_", f"{_ATTACHMENTS_PREFIX}r_", "i_", "a_")
IS_COVERED = or_(*(artifacts.c.id.startswith(each, autoescape=True) for each in COVERED))
_BATCH = 200
_HAS_SECRETS = type_coerce(entries.c.body, Text).contains('"secrets":')


@dataclass(frozen=True, slots=True)
class StoredMessage:
    id: str
    role: str
    call_id: str
    tool: str
    arguments: Any
    outcome: Outcome
    text: str
    note: str
    trusted: bool


@dataclass(frozen=True, slots=True)
class AttachedMessage(StoredMessage):
    attachments: tuple[Attachment, ...]


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    parent_id: str
    depth: int
    body: dict[str, Any]


_MESSAGES = select(*(messages.c[name] for name in StoredMessage.__annotations__))
_BY_IDS = (
    _MESSAGES.add_columns(artifacts.c.body)
    .outerjoin_from(messages, artifacts, artifacts.c.id == _ATTACHMENTS_PREFIX + messages.c.id)
    .where(messages.c.id.in_(bindparam("ids", expanding=True)))
)
_LATEST_REQUESTS = (
    select(messages.c.text)
    .where(messages.c.root_id == bindparam("root"), messages.c.role == "user", messages.c.trusted)
    .order_by(messages.c.at.desc())
    .limit(3)
)
_FAMILY = select(runs.c.id).where(runs.c.root_id == bindparam("root"))
_WITH_SECRETS = select(entries.c.body).where(entries.c.run_id.in_(_FAMILY), _HAS_SECRETS)
_ATTACHMENTS = TypeAdapter(tuple[Attachment, ...])


def attachments_artifact(message_id: str, attachments: Sequence[Attachment]) -> tuple[str, bytes]:
    """Its id and body. They are kept apart from the message's text, so they ground nothing."""
    return _ATTACHMENTS_PREFIX + message_id, _ATTACHMENTS.dump_json(tuple(attachments), exclude_none=True)


def digest_of_row(row: Mapping[str, Any]) -> str:
    """Of a message, an entry or an artifact. It is the same before the row is stored and after it is read."""
    shown = {name: value for name, value in row.items() if name not in ("duration", "tool")}
    shown |= {name: digest_of(value) for name, value in shown.items() if isinstance(value, bytes)}
    return digest_of(dumps([sorted(shown.items()), str(row.get("tool", "")).replace("\0", "␀")]))[:32]


def _message(*columns: Any) -> StoredMessage:
    *fields, attached = columns
    if attached is None:
        return StoredMessage(*fields)
    fields.append(_ATTACHMENTS.validate_json(attached))
    return AttachedMessage(*fields)


def load_messages(connection: Connection, run_id: str, ids: Sequence[str]) -> list[StoredMessage]:
    found = {
        row.id: _message(*row)
        for start in range(0, len(ids), _BATCH)
        for row in connection.execute(_BY_IDS, {"ids": ids[start : start + _BATCH]})
    }
    if len(found) < len(set(ids)):
        raise RunNotFound(connection, run_id)
    return [found[each] for each in ids]


def branch(connection: Connection, run_id: str, last_step: str, deeper_than: int = 0) -> list[Entry]:
    """The entries that lead to `last_step`, oldest first."""
    columns = (entries.c.id, entries.c.parent_id, entries.c.depth, entries.c.body)
    query = select(*columns).where(entries.c.run_id == run_id, entries.c.depth > deeper_than)
    by_id = {row.id: Entry(*row) for row in connection.execute(query)}
    chain = []
    while entry := by_id.pop(last_step, None):
        chain.append(entry)
        last_step = entry.parent_id
    if last_step and not deeper_than:
        raise RunNotFound(connection, run_id)
    return chain[::-1]


def load_artifact(connection: Connection, run_id: str, handle: str) -> bytes | None:
    query = select(artifacts.c.body).where(artifacts.c.id == handle, artifacts.c.run_id == run_id)
    return connection.execute(query).scalar()


def load_reply(connection: Connection, key: str) -> bytes | None:
    """Returns a session's stored reply, which outlives the run that gave it.

    The key is a hash of all that identifies the call.
    """
    return connection.execute(select(artifacts.c.body).where(artifacts.c.id == key)).scalar()


def load_attachments(connection: Connection, message_id: str) -> tuple[Attachment, ...]:
    row = connection.execute(_BY_IDS, {"ids": [message_id]}).first()
    return _ATTACHMENTS.validate_json(row.body) if row and row.body else ()


def load_result(connection: Connection, run_id: str, handle: str) -> StoredMessage | None:
    """Only its own run can read it."""
    mine = (messages.c.id == handle, messages.c.run_id == run_id, messages.c.role == "tool")
    row = connection.execute(_MESSAGES.where(*mine)).first()
    return None if row is None else StoredMessage(*row)


def requests(connection: Connection, root_id: str, role: str = "user") -> dict[str, str]:
    """Returns the user's messages by id, or the assistant's lines of a history, with secrets masked.

    The audit holds only their ids.
    """
    asked = _MESSAGES.where(messages.c.root_id == root_id, messages.c.role == role).order_by(messages.c.at)
    secrets = known_secrets(connection, root_id)
    return {row.id: scrub(row.text, secrets) for row in connection.execute(asked)}


def titles(connection: Connection, root_ids: Sequence[str]) -> dict[str, str]:
    """The first message of each of these runs that has one, fit to show."""
    asked = (messages.c.root_id == runs.c.id, messages.c.role == "user", messages.c.note != HISTORY_NOTE)
    first = select(messages.c.text).where(*asked).order_by(messages.c.at).limit(1).scalar_subquery()
    texts = connection.execute(select(runs.c.id, first).where(runs.c.id.in_(root_ids))).all()
    bodies = select(runs.c.root_id, entries.c.body).join_from(runs, entries, entries.c.run_id == runs.c.id)
    secrets = defaultdict[str, set[str]](set)
    for root_id, body in connection.execute(bodies.where(runs.c.root_id.in_(root_ids), _HAS_SECRETS)):
        secrets[root_id].update(body.get("secrets", ()))
    return {root_id: scrub(text, secrets[root_id]) for root_id, text in texts if text}


def latest_request(connection: Connection, root_id: str) -> str:
    """Returns the user's last few messages, with secrets masked. The last one alone may be just "yes"."""
    texts = connection.execute(_LATEST_REQUESTS, {"root": root_id}).scalars().all()
    secrets = known_secrets(connection, root_id)
    return "\n".join(clip(scrub(text, secrets), 2000) for text in reversed(texts))


def known_secrets(connection: Connection, root_id: str) -> set[str]:
    bodies = connection.execute(_WITH_SECRETS, {"root": root_id}).scalars()
    return {secret for body in bodies for secret in body.get("secrets", ())}
