"""Finding a call and deciding it: one set of rules for the pages and the API."""

import json
import secrets
from typing import Annotated, Any, Literal

from fastapi import HTTPException, Path
from pydantic import Field, field_validator
from sqlalchemy import Connection
from starlette.exceptions import HTTPException as StarletteHTTPException
from temporalio.service import RPCError

from surecall._utils.text import size
from surecall.admin.asking_again import ask_again_if_stale
from surecall.client import Run
from surecall.console.access import Actor, may_decide, may_object, readable_run, require_person
from surecall.console.cards import Card, Inbox, card_of, inbox_of
from surecall.core.waits import DECISION_KINDS
from surecall.protocol.errors import NotSent, SurecallError, UnreadablePayload
from surecall.protocol.limits import MAX_NESTING, MAX_REQUEST_BYTES, too_deep
from surecall.protocol.payloads import Decision, DecisionReply, Incoming, Verdict, Waiting
from surecall.protocol.reasons import Reason
from surecall.store import inbox, ledger, pending, recipients
from surecall.store.accounts import Person
from surecall.web.errors import NOT_FOUND

PathId = Annotated[str, Path(pattern=r"^\w{1,64}$")]

MOST_AT_ONCE = 25

NOT_YOURS = "This call is not yours to decide."
NO_DECISION = "This call waits for a result or an answer, so it cannot be approved or rejected."
SETTLED = "This call no longer waits for a decision."
CHANGED = "This call has changed since you saw it. Look at it again."
NOT_SENT = "Your decision was not sent, because Temporal cannot be reached. Send it again."
OTHER_TENANT = "This account belongs to another tenant."
NO_CODEC = "Your decision was not sent: this console cannot read the run. It needs the workers' SURECALL_CODEC."
MAYBE_SENT = "It is not known whether your decision arrived. Sending it again is safe."


class Choice(Incoming):
    """A decision. Who makes it, and with which roles, comes from the login."""

    verdict: Verdict = Field(description="approve or reject; for an unknown outcome, happened or not_happened.")
    digest: str = Field(min_length=1, max_length=256, description="Of the call as the person saw it.")
    reason: str = Field(default="", max_length=2000, description="For the audit; a rejection's goes to the model too.")
    arguments: dict[str, Any] | None = Field(
        default=None, description="An edit: replaces the whole input. A mask that is sent back stands for its secret."
    )

    @field_validator("arguments")
    @classmethod
    def _fits(cls, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
        if too_deep(arguments) or size(arguments) > MAX_REQUEST_BYTES - 100_000:
            raise ValueError(f"the limits are {MAX_NESTING} levels of nesting and 900 KB")
        json.dumps(arguments, allow_nan=False)
        return arguments


class CallChoice(Choice):
    """One of several decisions."""

    call_id: str = Field(pattern=r"^\w{1,64}$")


class Settled(HTTPException):
    def __init__(self) -> None:
        super().__init__(409, SETTLED)


class Undelivered(HTTPException):
    """Temporal did not confirm that it has the decision."""

    def __init__(self, error: Exception) -> None:
        cause = NO_CODEC if isinstance(error, UnreadablePayload) else NOT_SENT if isinstance(error, NotSent) else ""
        super().__init__(503, cause or MAYBE_SENT)
        self.state: Literal["not_sent", "unknown"] = "not_sent" if cause else "unknown"


class RefusedByRun(HTTPException):
    def __init__(self, reply: DecisionReply) -> None:
        super().__init__(409, reply.reason)
        self.cause = reply.cause


def shown(refusal: StarletteHTTPException) -> str | Reason:
    """What a page says of a refusal, in the visitor's language."""
    return getattr(refusal, "cause", None) or refusal.detail


def state_of(refusal: HTTPException) -> Literal["refused", "not_sent", "unknown"]:
    return refusal.state if isinstance(refusal, Undelivered) else "refused"


def find_call(connection: Connection, person: Person, call_id: str) -> Card:
    """As it waits now."""
    call = pending.get(connection, call_id)
    if not (call and may_decide(person, call)):
        run_of_call(connection, person, call_id)
    if call is None:
        raise Settled
    return card_of(connection, person, call)


async def current_call(visit: Actor, call_id: str) -> Card:
    """Its run first checks it again, if the store has news for its approvers."""
    call = await visit.store.read(find_call, visit.person, call_id)
    is_checked = await ask_again_if_stale(visit.site.temporal, visit.store, [call])
    return await visit.store.read(find_call, visit.person, call_id) if is_checked else call


async def current_inbox(visit: Actor, after: str, only: inbox.Filters) -> Inbox:
    page = await visit.store.read(inbox_of, visit.person, after, only)
    is_checked = await ask_again_if_stale(visit.site.temporal, visit.store, page.calls)
    return await visit.store.read(inbox_of, visit.person, after, only) if is_checked else page


def run_of_call(connection: Connection, person: Person, call_id: str) -> str:
    waiting = pending.get(connection, call_id)  # a question or an external wait is put to no recipient
    run_id = waiting.run_id if waiting else inbox.run_of_call(connection, call_id)
    if run_id is None or readable_run(connection, person, run_id) is None:
        raise HTTPException(404, NOT_FOUND)
    return run_id


def find_version(connection: Connection, person: Person, call_id: str, digest: str) -> Card:
    """The version that the person saw, if it was theirs to decide. The digest ties the run's answer to it."""
    require_person(person)
    call = pending.get(connection, call_id)
    if (call is None or call.digest != digest) and (run_id := inbox.run_of_call(connection, call_id)):
        call = recipients.as_asked(connection, run_id, call_id, digest)
    if call and may_object(person, call):
        return card_of(connection, person, call)
    current = find_call(connection, person, call_id)
    if current.kind not in DECISION_KINDS:
        raise HTTPException(409, NO_DECISION)
    if may_object(person, current):
        raise HTTPException(409, CHANGED)
    raise HTTPException(403, NOT_YOURS)


async def decide(visit: Actor, call: Waiting, choice: Choice, *, id: str = "", wait: float = 15) -> DecisionReply:
    """Gives a reply that is counted or queued, and raises for any other."""
    require_person(person := visit.person)
    # Until the write starts, these two count although the call has moved on. Only the run can tell.
    if choice.verdict != "reject" and choice.arguments is None:
        await ask_again_if_stale(visit.site.temporal, visit.store, [call])
        current = await visit.store.read(pending.get, call.call_id)
        if current is None or current.digest != call.digest:
            raise HTTPException(409, CHANGED) if current else Settled
    given = {"id": id or secrets.token_hex(8), **{name: getattr(choice, name) for name in Choice.model_fields}}
    run, tenant = Run(visit.site.temporal, call.workflow_id), call.tenant if person.all_tenants else person.tenant
    who: dict[str, Any] = {"by": person.name, "roles": person.roles, "tenant": tenant}
    decision = Decision(call_id=call.call_id, **who, **given)
    try:
        if call.has_ended:
            reply = await visit.store.write(ledger.settle_write, decision)
        else:
            reply = await run.decide(call.call_id, **who, **given, wait=wait)
    except (SurecallError, RPCError) as error:
        raise Undelivered(error) from error
    if reply is None or reply.state == "refused":
        raise RefusedByRun(reply) if reply else Settled
    if reply.state == "queued":
        await visit.store.write(pending.note_queued, decision)
    return reply
