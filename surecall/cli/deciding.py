"""`surecall approve`, `reject` and `settle`."""

import contextlib
import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import typer
from pydantic import ValidationError
from temporalio.client import Client

from surecall._utils.text import dumps
from surecall.cli.connection import connect, require_worker
from surecall.cli.output import UNFINISHED, AsJson, note, say, say_json
from surecall.cli.questions import described
from surecall.cli.terminal import is_attended, login_name, yes_or_no
from surecall.client import Run
from surecall.guards.waits import objection
from surecall.protocol.errors import SurecallError
from surecall.protocol.packing import pack
from surecall.protocol.payloads import Decision, DecisionReply, Verdict, Waiting, explain
from surecall.store import pending
from surecall.store.database import Store
from surecall.store.executions import describe, is_running
from surecall.tools.schema.json_schema import branches, member_branches

CallId = Annotated[str, typer.Argument(help="As `surecall approvals` lists it.")]
By = Annotated[str, typer.Option(help="Who decides. Your login name by default.")]
Roles = Annotated[list[str] | None, typer.Option("--role", help="A role of theirs. May be repeated.")]
Digest = Annotated[str, typer.Option(help="Decide only if the call is still the one with this digest.")]
Edits = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change an argument. May be repeated.")
]
Reason = Annotated[str, typer.Option(help="For the audit, and for the model.")]


async def approve(
    call_id: CallId,
    edits: Edits = None,
    by: By = "",
    roles: Roles = None,
    digest: Digest = "",
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Let a waiting call run, as it is or edited. An edit passes every check again, and voids earlier votes."""
    await _decide(call_id, "approve", by, roles, digest, reason, as_json, edits)


async def reject(
    call_id: CallId, reason: Reason = "", by: By = "", roles: Roles = None, digest: Digest = "", as_json: AsJson = False
) -> None:
    """Refuse a waiting call. The model is told the reason, and the run goes on."""
    await _decide(call_id, "reject", by, roles, digest, reason, as_json)


async def settle(
    call_id: CallId,
    verdict: Annotated[Literal["happened", "not_happened"], typer.Argument(help="not_happened runs it once more.")],
    reason: Reason = "",
    by: By = "",
    roles: Roles = None,
    digest: Digest = "",
    as_json: AsJson = False,
) -> None:
    """Say whether a write of unknown outcome happened. Look in the other system first."""
    await _decide(call_id, verdict, by, roles, digest, reason, as_json)


async def _decide(
    call_id: str, verdict: Verdict, by: str, roles: Roles, digest: str, reason: str, as_json: bool, edits: Edits = None
) -> None:
    temporal, call_id = await connect(), call_id.strip()
    async with Store() as store:
        item = await store.read(pending.get, call_id)
        if item is None:
            raise SurecallError(
                f"no call {call_id} waits in {store.location}: see `surecall approvals`, or set SURECALL_DATABASE_URL"
            )
        if not is_running(await describe(temporal, item.workflow_id)):
            raise SurecallError(f"run {item.workflow_id} is not open in this Temporal: see `surecall runs`")
        changes = dict(_change(item, edit) for edit in edits or ())
        try:
            decision = Decision(
                call_id=call_id,
                verdict=verdict,
                by=by or login_name(),
                roles=roles or [],
                reason=reason,
                arguments=item.arguments | changes if changes else None,
                digest=digest or await _digest_as_seen(item, verdict, changes),
            )
        except ValidationError as error:
            raise SurecallError(f"refused: {explain(error)}") from None
        reply = await _submit(temporal, item, decision, as_json)
        left = await store.read(pending.get, call_id)
    is_vote = left is not None and left.kind == item.kind and (bool(changes) or left.digest == item.digest)
    if as_json:
        say_json({**reply.model_dump(), "still_waiting": is_vote})
    if not reply.accepted:
        raise SurecallError(f"the decision did not count: {reply.reason}")
    if not as_json:
        say(f"Recorded: {verdict} {item.tool} {dumps(item.arguments | changes)}")
        if is_vote and left:
            say(f"It still waits. Votes: {len(left.votes)} of {left.quorum}.")


async def _submit(temporal: Client, item: Waiting, decision: Decision, as_json: bool) -> DecisionReply:
    """With no worker to answer, the decision waits in Temporal as a signal. Its digest keeps it to this very call."""
    try:
        await require_worker(temporal, item.agent)
        return await Run(temporal, item.workflow_id).decide(**dict(decision))
    except SurecallError as error:
        if reason := objection(decision, item, item.user, datetime.now(UTC)):
            return DecisionReply(accepted=False, reason=reason)
        await temporal.get_workflow_handle(item.workflow_id).signal("decide", pack(decision))
        note(f"The decision is queued, and will be checked by the next worker, since {error}.")
    if as_json:
        say_json({"accepted": None, "reason": "queued until a worker starts", "still_waiting": True})
    raise typer.Exit(UNFINISHED)


async def _digest_as_seen(item: Waiting, verdict: Verdict, changes: dict[str, Any]) -> str:
    """An id names a call's first version. A later one is released only by someone who has seen it."""
    if not item.digest_required or verdict == "reject":
        return item.digest
    if not is_attended():
        raise SurecallError(
            f"call {item.call_id} was edited or is pending again: look at it with `surecall approvals`, "
            "and pass the --digest that is shown there"
        )
    note(*described(item))
    edited = f", with {dumps(changes)}" if changes else ""
    if not await yes_or_no(f"This call was edited or is pending again. Record {verdict}{edited}?"):
        raise SurecallError("nothing was decided, and the call still waits")
    return item.digest


def _change(item: Waiting, edit: str) -> tuple[str, Any]:
    """The value is text where the tool takes text, so that 007 stays 007. Elsewhere it is JSON."""
    name, equals, text = edit.partition("=")
    name, names = name.strip(), [*(item.parameters.get("properties", {}) | item.arguments)]
    if not equals or not (name in names or item.parameters.get("additionalProperties")):
        raise SurecallError(f"--set {name} names no argument: write NAME=VALUE, with one of {', '.join(names)}")
    options = member_branches(branches(item.parameters, item.parameters), name, item.parameters)
    declared = [option.get("type", []) for option in options]
    types = {kind for each in declared for kind in ([each] if isinstance(each, str) else each)}
    if "string" not in types or (text == "null" and "null" in types):
        with contextlib.suppress(ValueError, RecursionError):  # the tool's own check will say what is wrong
            return name, json.loads(text, parse_constant=str)
    return name, text
