"""Storing what a workflow notes: a message, a wait or a decision. The store may know better, and then says so."""

from collections.abc import Sequence

from sqlalchemy import Connection
from temporalio import activity

from surecall._utils.text import digest
from surecall.activities.calls.results import caller_of, new_write
from surecall.activities.runtime import Runtime
from surecall.core.write import Asked
from surecall.guards.secrets import scrub
from surecall.protocol import records
from surecall.protocol.calls import Call
from surecall.protocol.messages import Note, Noted
from surecall.protocol.payloads import Attachment, DecisionReply, Pending
from surecall.protocol.reasons import reason
from surecall.store import audit, deferrals, ledger, pending, recipients, runs, transcript
from surecall.store.arguments import load_arguments
from surecall.store.ledger import settle_write
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.schema.parameters import ItemsParameters

_STOPPED = "[The user stopped you here. Do not go on with that unless they ask again.]"


def own_workflow_id() -> str:
    return activity.info().workflow_id or ""


def store_message(
    connection: Connection,
    work: UnitOfWork,
    text: str,
    attachments: Sequence[Attachment],
    *,
    trusted: bool = True,
    answers: str = "",
) -> str:
    """Stores a message. The audit gets only its id and a salted digest, since its secrets are not known yet."""
    salted = digest(runs.salt(connection, work.run.id), text)
    message_id = work.request(text, salted, trusted=trusted)
    if attachments:
        work.artifact(*transcript.attachments_artifact(message_id, attachments))
    names = [each.name or "" for each in attachments]
    listed = [{"media_type": each.media_type, **({"bytes": each.size} if each.data else {})} for each in attachments]
    record = records.Message(message_id=message_id, characters=len(text), digest=salted, attachments=listed or None)
    record.names = names if any(names) else None
    work.record(record, Call(id=answers, tool="ask_user") if answers else None)
    return message_id


async def note(runtime: Runtime, request: Note) -> Noted:
    run, call, is_asking = request.run, request.call, request.kind == "asked"
    needs_open_run = request.message or (is_asking and call and not call.undoes)
    execution = activity.info().workflow_run_id or "" if needs_open_run else ""

    def save(connection: Connection) -> Noted:
        if request.verdict and (reply := settle_write(connection, request.verdict, run.root_id)):
            return Noted(reply=reply)
        if is_asking and _has_ended_meanwhile(connection, runtime, request):
            return Noted(outdated=True)
        data, item = request.data, request.pending
        noted = _as_asked_before(connection, run.id, item) if is_asking and item else Noted()
        if noted.was_rejected:
            return noted
        if item and noted.expires_at:
            item = item.model_copy(update={"expires_at": noted.expires_at})
            data = data | item.model_dump(mode="json", include={"expires_at"})
        work = UnitOfWork(run, runtime.agent.name, request.once, execution)
        if call and data.get("follows") == "rejected" and _has_begun(connection, run.id, call):
            noted.reply = DecisionReply.refused(reason("already_started"))
            data = {name: it for name, it in data.items() if name != "follows"}
            data |= records.Decided.of(None, noted.reply).data()
        if request.message:
            noted.message_id = store_message(
                connection, work, request.message, request.attachments, answers=request.answers
            )
        if request.kind == records.TurnStopped.kind:
            noted.message_id = work.note(_STOPPED)
        if request.kind:
            secrets = load_arguments(connection, run.id, call).secrets if call else ()
            work.record_as(request.kind, scrub(data, secrets), call)
        if call and item:
            tool = runtime.family.get(call.agent, runtime).find(call.tool)
            parameters = tool.parameters.schema if tool else {}
            if call.details.batch and (tool := runtime.find(call.details.batch.tool)):
                parameters = ItemsParameters(tool.parameters).schema
            waiting = pending.describe(connection, item, run, call, runtime.agent.name, parameters=parameters)
            pending.put(connection, waiting, activity.info().workflow_run_id or "", call)
        elif call:
            pending.remove(connection, [call.id])
        elif request.kind == "decision" and "call_id" in request.data:
            # The run has no such call, but a workflow task that failed may have listed it.
            pending.remove_of_workflow(connection, run.id, own_workflow_id(), request.data["call_id"])
        work.save(connection)
        return noted

    return await runtime.commit(run, save)


def _as_asked_before(connection: Connection, run_id: str, item: Pending) -> Noted:
    """A reset, or a workflow task that runs again, asks for the same approval by a later clock."""
    first = recipients.as_asked(connection, run_id, item.call_id, item.digest) if item.kind == "approval" else None
    if first is None or first.kind != item.kind:
        return Noted()
    own = audit.records(connection, run_id, call_id=item.call_id)
    is_earlier = first.expires_at and (item.expires_at is None or first.expires_at < item.expires_at)
    return Noted(
        was_rejected=any(each.data.get("follows") == "rejected" for each in own),
        expires_at=first.expires_at if is_earlier else None,
    )


def _has_begun(connection: Connection, run_id: str, call: Call) -> bool:
    """A reset may put a call to people again after its write was made, or its batch was released."""
    if call.batch and not call.item:
        own = audit.records(connection, run_id, call_id=call.id)
        return any(each.kind == "settled" and each.data.get("outcome") == "ok" for each in own)
    return ledger.made_by(connection, call) is not None


def _has_ended_meanwhile(connection: Connection, runtime: Runtime, request: Note) -> bool:
    """If the call ends after this check, the run is waiting by then, and gets a signal."""
    call, kind = request.call, request.pending and request.pending.kind
    if call is None or kind not in ("unknown_outcome", "external"):
        return False
    if call.writes:
        return not ledger.apply(
            connection, new_write(runtime, request.run, call), Asked(caller=caller_of(call))
        ).is_accepted
    deferral = deferrals.latest(connection, call.id)
    return deferral is not None and deferral.completion is not None
