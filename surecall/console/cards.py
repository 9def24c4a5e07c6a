"""A waiting call as one person is shown it."""

from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection

from surecall._utils.text import same_json
from surecall.console.access import may_object, readable_run
from surecall.protocol.payloads import EarlierWrite, Waiting
from surecall.store import audit, current_facts, inbox
from surecall.store.accounts import Person


class Edit(BaseModel):
    """The arguments that an approver changed. One that was added or removed is on one side only."""

    by: str
    before: dict[str, Any]
    after: dict[str, Any]


class Card(Waiting):
    """A waiting call with all that a person needs to decide it. Its arguments are whole, with secrets masked."""

    edits: list[Edit] = []


class Inbox(BaseModel):
    calls: list[Card]
    next: str | None


def card_of(connection: Connection, person: Person, call: Waiting) -> Card:
    call = current_facts.as_of_now(connection, call)
    shown: dict[str, Any] = {"earlier": _earlier(connection, person, call), "edits": _edits(connection, call)}
    shown["queued"] = [each for each in call.queued if audit.decision(connection, call.run_id, each.id) is None]
    return Card.model_construct(**dict(call) | shown)


def inbox_of(connection: Connection, person: Person, after: str, only: inbox.Filters) -> Inbox:
    page = inbox.page(connection, person, after, only)
    return Inbox(calls=[card_of(connection, person, call) for call in page.calls], next=page.next)


def _earlier(connection: Connection, person: Person, call: Waiting) -> EarlierWrite | None:
    """It may be another user's write. Of that, approvers see what it was, and anyone else only its time."""
    if call.earlier is None or readable_run(connection, person, call.earlier.run_id):
        return call.earlier
    is_approver = may_object(person, call) and not person.is_user(call.user, call.tenant)
    hidden = {"run_id": "", "call_id": "", **({} if is_approver else {"arguments": None, "result": None})}
    return call.earlier.model_copy(update=hidden)


def _edits(connection: Connection, call: Waiting) -> list[Edit]:
    records = inbox.records_of_call(connection, call.run_id, call.call_id) if call.digest_required else None
    edits = []
    for record in records.of("edited") if records else ():
        before, after = record.data.get("before"), record.data.get("arguments")
        if isinstance(before, dict) and isinstance(after, dict) and not same_json(before, after):
            edits.append(Edit(by=str(record.data.get("by")), before=_apart(before, after), after=_apart(after, before)))
    return edits


def _apart(own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in own.items() if name not in other or not same_json(value, other[name])}
