"""`surecall approve`, `reject` and `settle`."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import typer
from pydantic import ValidationError
from sqlalchemy import Connection
from temporalio.client import Client

from surecall._utils.text import dumps
from surecall.admin.batches import find_batch
from surecall.admin.sweeping import WriteSweep
from surecall.cli.connection import connect, explained, pollers, with_local_server
from surecall.cli.editing import edited
from surecall.cli.output import UNFINISHED, AsJson, note, say, say_json, say_lines
from surecall.cli.questions import described, if_queued
from surecall.cli.tenants import Tenant, not_found
from surecall.cli.terminal import is_attended, login_name, yes_or_no
from surecall.client import Run
from surecall.core.waits import objection
from surecall.guards.secrets import MASK
from surecall.protocol.errors import NotSent, SurecallError
from surecall.protocol.payloads import Decision, DecisionReply, Verdict, Waiting, explain
from surecall.protocol.reasons import reason as because
from surecall.store import batches, inbox, ledger, pending, runs
from surecall.store.database import new_id
from surecall.store.executions import describe, is_running
from surecall.store.tenants import TenantStore
from surecall.tools.schema.masking import has_secrets

CallId = Annotated[str, typer.Argument(help="As `surecall approvals` lists it.")]
By = Annotated[str, typer.Option(help="Who decides. Your login name by default.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role of theirs. May be repeated.")]
Digest = Annotated[str, typer.Option(help="Decide only if the call is still the one with this digest.")]
Reason = Annotated[str, typer.Option(help="For the audit, and for the model.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change an argument, or a part such as items.0.price."),
]
Removals = Annotated[
    list[str] | None, typer.Option("--unset", metavar="NAME", help="Leave out an argument, or a part such as items.0.")
]

_WAIT_SECONDS = 15
_WAIT_WITH_NO_WORKER = 2  # one may be starting


@dataclass(frozen=True)
class _Prepared:
    temporal: Client
    workflow_id: str  # empty for a write whose call has ended, which takes its verdict in the store
    decision: Decision
    call: Waiting | None  # None once it has stopped waiting
    wait: float


@with_local_server()
async def approve(
    call_id: CallId,
    assignments: Assignments = None,
    removals: Removals = None,
    drop: Annotated[str, typer.Option(metavar="N,N", help="Leave these items out of a batch.")] = "",
    by: By = "",
    roles: Roles = None,
    digest: Digest = "",
    reason: Reason = "",
    tenant: Tenant = "",
    as_json: AsJson = False,
) -> None:
    """Let a waiting call run, as it is or edited. An edit passes every check again, and voids earlier votes.

    Exits with 0 if the decision is counted, 3 if it is queued, and 1 if it was refused or not sent.
    """
    await _decide(_prepare(call_id, "approve", by, roles, digest, reason, tenant, assignments, removals, drop), as_json)


@with_local_server()
async def reject(
    call_id: CallId,
    reason: Reason = "",
    by: By = "",
    roles: Roles = None,
    digest: Digest = "",
    tenant: Tenant = "",
    as_json: AsJson = False,
) -> None:
    """Refuse a call that has not started, even an approved one. The model is told the reason, and the run goes on."""
    await _decide(_prepare(call_id, "reject", by, roles, digest, reason, tenant), as_json)


@with_local_server()
async def settle(
    call_id: CallId,
    verdict: Annotated[
        Literal["happened", "not_happened"],
        typer.Argument(help="If its call still waits, not_happened runs it once more."),
    ],
    items: Annotated[
        str, typer.Option(metavar="N,N|all", help="These items of a batch, given in place of a call.")
    ] = "",
    reason: Reason = "",
    by: By = "",
    roles: Roles = None,
    digest: Digest = "",
    tenant: Tenant = "",
    as_json: AsJson = False,
) -> None:
    """Say whether a write of unknown outcome happened, also after its run has ended. Look in the other system first."""
    if items:
        fields = {"verdict": verdict, "by": by or login_name(), "roles": roles, "reason": reason, "tenant": tenant}
        await _settle_items(call_id, items, fields, as_json)
        return
    await _decide(_prepare(call_id, verdict, by, roles, digest, reason, tenant), as_json)


async def confirm(call_id: str, by: str, roles: Roles, reason: str, tenant: str) -> DecisionReply:
    """Gives the verdict `happened` on the call as it stands now."""
    with explained():
        async with TenantStore.open(tenant) as store:
            call = await store.read(pending.get, call_id)
        return await _send(await _prepare(call_id, "happened", by, roles, call.digest if call else "", reason, tenant))


async def _settle_items(name: str, items: str, fields: dict[str, Any], as_json: bool) -> None:
    async with TenantStore.open(fields["tenant"]) as store:
        in_doubt = await store.read(batches.in_doubt, (await find_batch(store, name)).id)
        numbers = list(in_doubt) if items.strip().lower() == "all" else _numbers("--items", items)
        if others := [number for number in numbers if number not in in_doubt]:
            raise SurecallError(f"item {others[0]} is not in doubt, so nothing was settled")
        replies = {}
        for number in numbers:
            decision = Decision(call_id=in_doubt[number], **fields)
            reply = await store.write(ledger.settle_write, decision)
            replies[number] = reply or DecisionReply.refused(because("not_waiting"))
    if as_json:
        say_json([{"item": number, **reply.model_dump()} for number, reply in replies.items()])
    else:
        say_lines(
            [f"Item {number}: {it.detail or it.reason}" for number, it in replies.items()] or ["No item is in doubt."]
        )
    if refused := sum(not reply.accepted for reply in replies.values()):
        raise SurecallError(f"the verdict did not count for {refused} of {len(replies)} items")


def _numbers(option: str, text: str) -> list[int]:
    if not re.fullmatch(r"\s*\d{1,9}([\s,，]+\d{1,9})*\s*", text):
        raise SurecallError(f"{option} takes the numbers of items, such as 3,7")
    return list(dict.fromkeys(map(int, re.findall(r"\d+", text))))


async def _prepare(
    call_id: str,
    verdict: Verdict,
    by: str,
    roles: Roles,
    digest: str,
    reason: str,
    tenant: str,
    assignments: Assignments = None,
    removals: Removals = None,
    drop: str = "",
) -> _Prepared:
    """While a call is open, its run judges the decision, since the store may be out of date."""
    temporal, call_id, arguments = await connect(), call_id.strip(), None
    async with TenantStore.open(tenant) as store:
        if write := await store.read(ledger.of_call, call_id):
            await WriteSweep(temporal, store).check_write(write)
            write = await store.read(ledger.get, write.id)
        call, is_in_store = await store.read(pending.get, call_id), bool(write and write.pending)
        workflow_id = call.workflow_id if call else await store.read(_workflow_of_call, call_id)
        workflow = await describe(temporal, workflow_id) if workflow_id else None
        if not (is_in_store or is_running(workflow)):
            if call:
                raise SurecallError(f"run {call.workflow_id} is not open in this Temporal: see `surecall runs`")
            raise not_found(store, f"no call {call_id} waits", "approvals")
    if assignments or removals:
        if call is None:
            raise SurecallError(f"call {call_id} no longer waits: until it starts, `surecall reject` can stop it")
        if digest and digest != call.digest:
            raise SurecallError("the call has changed since this digest was taken: look at it again")
        arguments = edited(call, assignments or (), removals or ())
    if drop:
        if arguments or not (call and call.batch):
            raise SurecallError("--drop is for a batch that waits, and goes without --set and --unset")
        arguments = {"drop": _numbers("--drop", drop)}
    fields = {"by": by or login_name(), "roles": roles, "reason": reason, "arguments": arguments, "tenant": tenant}
    try:
        decision = Decision.model_validate({"call_id": call_id, "verdict": verdict, "digest": digest, **fields})
    except ValidationError as error:
        raise SurecallError(f"refused: {explain(error)}") from None
    if call and not digest:
        decision.digest = await _digest_as_seen(call, decision)
    if is_in_store or workflow is None:
        return _Prepared(temporal, "", decision, call, 0)
    wait = _WAIT_SECONDS if await pollers(temporal, workflow.task_queue) else _WAIT_WITH_NO_WORKER
    return _Prepared(temporal, workflow.id, decision, call, wait)


async def _send(prepared: _Prepared) -> DecisionReply:
    if prepared.workflow_id:
        decision = prepared.decision.model_copy(update={"id": new_id("d")})
        reply = await Run(prepared.temporal, prepared.workflow_id).decide(**decision.model_dump(), wait=prepared.wait)
        if reply.state == "queued":
            async with TenantStore.open(decision.tenant) as store:
                await store.write(pending.note_queued, decision)
        return reply
    async with TenantStore.open(prepared.decision.tenant) as store:
        return await store.write(ledger.settle_write, prepared.decision) or DecisionReply.refused(
            because("not_waiting")
        )


def _workflow_of_call(connection: Connection, call_id: str) -> str | None:
    run_id = inbox.run_of_call(connection, call_id)
    return runs.get(connection, run_id).workflow_id if run_id else None


async def _digest_as_seen(call: Waiting, decision: Decision) -> str:
    """A call's id is enough to decide its first version. To release a later one, the person must have seen it."""
    if not call.digest_required or decision.verdict == "reject":
        return call.digest
    if not is_attended():
        raise SurecallError(
            f"call {call.call_id} was edited or is pending again: look at it with `surecall approvals`, "
            "and pass the --digest that is shown there"
        )
    note(*described(call))
    if not await yes_or_no(f"This call was edited or is pending again. Record {_in_words(call, decision)}?"):
        raise SurecallError("you did not confirm it, and the call still waits")
    return call.digest


async def _decide(preparing: Awaitable[_Prepared], as_json: bool) -> None:
    prepared = None
    try:
        with explained():
            reply = await _send(prepared := await preparing)
    except asyncio.CancelledError:
        note("Stopped. The decision may have been sent." if prepared else "Stopped. The decision was not sent.")
        raise
    except SurecallError as error:
        is_lost = prepared is None or isinstance(error, NotSent)
        if as_json:
            state = "not_sent" if is_lost else "unknown"
            say_json({"state": state, "accepted": False if is_lost else None, "reason": str(error)})
        raise (SurecallError(f"the decision was not sent: {error}") if prepared is None else error) from None
    _report(prepared.call, prepared.decision, reply, as_json, await _still_waiting(prepared, reply))


async def _still_waiting(prepared: _Prepared, reply: DecisionReply) -> Waiting | None:
    """A store that fails now must not hide what became of the decision."""
    if reply.state == "queued":
        return prepared.call
    if reply.accepted and reply.follows not in ("more_votes", "other_approvers", "conflict"):
        return None
    with contextlib.suppress(SurecallError), explained():
        async with TenantStore.open(prepared.decision.tenant) as store:
            return await store.read(pending.get, prepared.decision.call_id)
    return prepared.call


def _report(
    call: Waiting | None, decision: Decision, reply: DecisionReply, as_json: bool, left: Waiting | None
) -> None:
    if as_json:
        accepted = None if reply.state == "queued" else reply.accepted
        say_json({**reply.model_dump(), "accepted": accepted, "still_waiting": left is not None})
    if reply.state == "refused":
        raise SurecallError(f"the decision did not count: {reply.reason}")
    if reply.state == "queued":
        doubt = call and objection(decision, call, call.user, datetime.now(UTC))
        note(*if_queued(None if doubt else call, decision.verdict, reply))
        if doubt:
            note(f"As the call last stood, it will be refused: {doubt}.")
        raise typer.Exit(UNFINISHED)
    if not as_json:
        say(f"Recorded: {_in_words(call, decision)}")
        say(reply.detail)
        if left and reply.follows == "more_votes":
            say(f"It still waits. Votes: {len(left.votes)} of {left.quorum}.")


def _in_words(call: Waiting | None, decision: Decision) -> str:
    if call is None or decision.digest != call.digest:
        return f"{decision.verdict} {decision.call_id}"
    if call.batch:
        return f"{decision.verdict} {call.tool}" + (f": {call.detail}" if decision.arguments is None else ", as edited")
    arguments = call.arguments if decision.arguments is None else decision.arguments
    shown = {
        name: MASK if value != call.arguments.get(name) and _may_hold_a_secret(call, name) else value
        for name, value in arguments.items()
    }
    return f"{decision.verdict} {call.tool} {dumps(shown)}"


def _may_hold_a_secret(call: Waiting, name: str) -> bool:
    declared = call.parameters.get("properties", {}).get(name, {})
    return MASK in dumps(call.arguments.get(name)) or has_secrets(declared)
