"""`surecall answer` and `surecall complete`, which end the waits that no decision ends."""

import asyncio
import contextlib
import time
from typing import Annotated, Any

import typer
from sqlalchemy import Connection, select

from surecall._utils.text import loads_exactly
from surecall.cli.connection import connect, with_local_server
from surecall.cli.options import agent_name
from surecall.cli.output import UNFINISHED, AsJson, note, say, say_json
from surecall.cli.tenants import Tenant, flag, not_found, place
from surecall.client import Client, Run
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import SUCCEEDED
from surecall.protocol.reasons import reason
from surecall.store import inbox, pending
from surecall.store.tables import deferrals
from surecall.store.tenants import TenantStore

_WAIT_SECONDS = 15
_COMPLETED = {
    "delivered": "Delivered to the call that returned this reference.",
    "stored": "Stored. No call has returned this reference yet: the first that does will get it.",
    "repeated": "This reference was completed before. That completion stands, and this one changes nothing.",
    "conflict": "An earlier completion said the opposite, so a write with this reference is now in doubt.",
    "queued": "Queued in Temporal: no worker has taken it yet. Do not send it again.",
}


@with_local_server()
async def answer(
    call_id: Annotated[str, typer.Argument(help="As `surecall approvals` lists it.")],
    text: Annotated[str, typer.Argument(help="It counts as the user's own words.")],
    tenant: Tenant = "",
) -> None:
    """Answer the question that the model has put to the user. Exits with 3 if the answer is only queued."""
    temporal = await connect()
    async with TenantStore.open(tenant) as store:
        if (call := await store.read(pending.get, call_id.strip())) is None:
            raise not_found(store, f"no question {call_id} waits", "approvals")
        if call.kind != "question":
            raise SurecallError(f"call {call_id} is not a question: {reason(f'waits_for_{call.kind}')}")
        await Run(temporal, call.workflow_id).say(text, call_id=call.call_id)
        deadline = time.monotonic() + _WAIT_SECONDS
        while (outcome := await store.read(_outcome, call.run_id, call.call_id)) is None:
            if time.monotonic() > deadline:
                note("The answer is queued in Temporal, and no worker has taken it yet. Do not send it again.")
                raise typer.Exit(UNFINISHED)
            await asyncio.sleep(0.1)
    if outcome not in SUCCEEDED:
        raise SurecallError(f"the answer did not count: the question had ended as {outcome}")
    say("The question is answered, and the run goes on.")


async def complete(
    reference: Annotated[str, typer.Argument(help="What the tool gave to Deferred.")],
    result: Annotated[str | None, typer.Option(help="The call's result: JSON, or else text.")] = None,
    error: Annotated[
        str | None, typer.Option(help="Why it failed. A write is then known not to have happened.")
    ] = None,
    agent: Annotated[str, typer.Option(help="Needed only if no call has returned the reference yet.")] = "",
    tenant: Tenant = "",
    as_json: AsJson = False,
) -> None:
    """Give a deferred call its result. Exits with 3 if that is only queued, or an earlier completion stands."""
    if (result is None) == (error is None) or (error is not None and not error.strip()):
        raise SurecallError("give either --result, or --error with the cause")
    temporal = await connect()
    if not (queue := await agent_name(agent)):
        async with TenantStore.open(tenant) as store:
            queue = await store.read(_agent_that_waits, reference.strip())
        if not queue:
            raise SurecallError(
                f"no call has returned the reference {reference} in {place(store)}: see `surecall approvals --kind "
                f"external{flag(tenant)}`, or give --agent to complete it ahead of its call"
            )
    client = Client(temporal, queue)
    reply = await client.complete(reference, _value(result), error=error or "", tenant=tenant, wait=_WAIT_SECONDS)
    if as_json:
        say_json(reply.model_dump())
    else:
        say(_COMPLETED[reply.state])
    if reply.state in ("queued", "repeated", "conflict"):
        raise typer.Exit(UNFINISHED)


def _outcome(connection: Connection, run_id: str, call_id: str) -> str | None:
    if pending.get(connection, call_id):
        return None
    call = inbox.records_of_call(connection, run_id, call_id)
    return (call and call.outcome) or None


def _agent_that_waits(connection: Connection, reference: str) -> str:
    query = select(deferrals.c.agent).where(deferrals.c.reference == reference).limit(1)
    return connection.execute(query).scalar() or ""


def _value(text: str | None) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return loads_exactly(text or "")
    return text
