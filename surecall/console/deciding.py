"""Finding a call and deciding it: one set of rules for the pages and the API."""

import json
from typing import Annotated, Any

from fastapi import HTTPException, Path
from pydantic import Field, field_validator
from sqlalchemy import Connection
from temporalio.service import RPCError

from surecall._utils.text import size
from surecall.client import Run
from surecall.console.access import Visit, may_decide, readable_run
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_NESTING, MAX_REQUEST_BYTES, too_deep
from surecall.protocol.payloads import Incoming, Verdict, Waiting
from surecall.store import inbox, pending
from surecall.store.accounts import Person

PathId = Annotated[str, Path(pattern=r"^\w{1,64}$")]

NOT_FOUND = "There is nothing here, or it is not yours to see."
NOT_YOURS = "This call is not yours to decide."
SETTLED = "This call no longer waits for a decision."
CHANGED = "This call has changed since you saw it. Look at it again."
NO_ANSWER = "The run did not answer: Temporal or its worker may be down. Look at the call again before you retry."


class Choice(Incoming):
    """A decision. Who makes it, and with which roles, comes from the login."""

    verdict: Verdict = Field(description="approve or reject; for an unknown outcome, happened or not_happened.")
    digest: str = Field(min_length=1, max_length=256, description="Of the call as the person saw it.")
    reason: str = Field(default="", max_length=2000, description="For the audit; a rejection's goes to the model too.")
    arguments: dict[str, Any] | None = Field(
        default=None, description="An edit: replaces all arguments. A masked secret that is sent back keeps its value."
    )

    @field_validator("arguments")
    @classmethod
    def _fits(cls, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
        if too_deep(arguments) or size(arguments) > MAX_REQUEST_BYTES - 100_000:
            raise ValueError(f"the limits are {MAX_NESTING} levels of nesting and 900 KB")
        json.dumps(arguments, allow_nan=False)
        return arguments


class Settled(HTTPException):
    def __init__(self, run_id: str) -> None:
        super().__init__(409, SETTLED)
        self.run_id = run_id


def find_call(connection: Connection, person: Person, call_id: str) -> Waiting:
    run_id = inbox.run_of_call(connection, call_id)
    call = pending.get(connection, call_id)
    if call and may_decide(person, call):
        return call
    if run_id is None or readable_run(connection, person, run_id) is None:
        raise HTTPException(404, NOT_FOUND)
    if call is None:
        raise Settled(run_id)
    return call


def require_decidable(person: Person, call: Waiting, digest: str) -> None:
    """The digest ties this check to the very version that the workflow will be asked about."""
    if not may_decide(person, call):
        raise HTTPException(403, NOT_YOURS)
    if digest != call.digest:
        raise HTTPException(409, CHANGED)


async def decide(visit: Visit, call: Waiting, choice: Choice) -> None:
    person = visit.person
    require_decidable(person, call, choice.digest)
    try:
        reply = await Run(visit.site.temporal, call.workflow_id).decide(
            call.call_id, by=person.name, roles=person.roles, **dict(choice)
        )
    except (SurecallError, RPCError) as error:
        raise HTTPException(503, NO_ANSWER) from error
    if not reply.accepted:
        raise HTTPException(409, reply.reason)
