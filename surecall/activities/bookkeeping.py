"""The short activities that a workflow runs locally: they cost one history event and no round trip."""

from collections.abc import Sequence
from datetime import UTC
from typing import Any

from sqlalchemy import Connection
from temporalio import activity

from surecall._utils.text import abridged, digest, dumps
from surecall.activities.calls.arguments import load_arguments
from surecall.activities.calls.checks.candidate import Batch
from surecall.activities.calls.compensation import find_ended_run
from surecall.activities.calls.planning import local_call_id, plan, plan_edit, with_new_facts
from surecall.activities.calls.report import settle_child, with_writes
from surecall.activities.calls.results import REPEAT_NOTE, ledger_entry, record_result
from surecall.activities.runtime import Runtime
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import ANSWER_NOTE, Call, CallResult, Settled
from surecall.protocol.errors import SurecallError
from surecall.protocol.messages import (
    Arrival,
    CheckDirect,
    CheckEdit,
    Closed,
    CloseRun,
    FindArrival,
    Note,
    Noted,
    Opened,
    OpenRun,
    Refused,
    Settle,
    Withdraw,
    Withdrawn,
)
from surecall.protocol.payloads import Attachment, OutputPage, OutputRequest, Pending, Waiting
from surecall.protocol.runs import RunRef, principal_of
from surecall.protocol.signals import DECIDE_SIGNAL
from surecall.store import audit, deferrals, pending, runs, transcript
from surecall.store.database import new_id
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.delegation import Delegate

_PAGE_BYTES = 250_000


def _workflow_id() -> str:
    return activity.info().workflow_id or ""


def _once(request: Note | Settle) -> str:
    """Returns the key that marks a repeat.

    It covers the content, since a retried workflow task may reuse a note's number.
    """
    return request.once and digest(request.model_dump(mode="json"))


def _store_message(
    connection: Connection,
    work: UnitOfWork,
    text: str,
    attachments: Sequence[Attachment],
    *,
    trusted: bool = True,
    answers: str = "",
) -> str:
    """Stores a message. The audit gets only its id and a salted digest, since its secrets are not known yet."""
    message_id = work.request(text, trusted=trusted)
    if attachments:
        work.artifact(*transcript.attachments_artifact(message_id, attachments))
    listed = [{"media_type": each.media_type, **({"bytes": each.size} if each.data else {})} for each in attachments]
    salted = digest(runs.salt(connection, work.run.id), text)
    work.event(
        "message",
        Call(id=answers, tool="ask_user") if answers else None,
        message_id=message_id,
        characters=len(text),
        digest=salted,
        **({"attachments": listed} if listed else {}),
    )
    return message_id


async def open_run(runtime: Runtime, request: OpenRun) -> Opened:
    run, agent = request.run, runtime.agent.name
    inherited: dict[str, Any] = {}
    if request.kind == "undo":
        undone = await find_ended_run(runtime, run.id, None if request.any_tenant else run.tenant)
        inherited = {
            "tenant": undone.tenant,
            "context": await runtime.store.read(runs.context, undone.id) | run.context,
        }
        run = run.model_copy(update={"id": undone.id, **inherited})

    def save(connection: Connection) -> list[transcript.StoredMessage]:
        work, text = UnitOfWork(run, agent), request.message
        parent = request.parent
        if parent is not None:
            text = load_arguments(connection, parent.run.id, parent.call).input["request"]
        if request.kind != "undo":
            runs.start(connection, run, _workflow_id(), agent, request.message)
        who = {name: value for name, value in principal_of(run).items() if name != "context"}  # it may hold secrets
        work.event("started", workflow_id=_workflow_id(), agent=agent, type=request.kind, **who)
        if request.history:
            ids = [work.earlier_line(line) for line in request.history if line.text.strip()]
            work.event("history", message_ids=ids)
        if request.kind == "agent":
            _store_message(connection, work, text, request.attachments, trusted=parent is None)
            if runtime.router is None:
                work.event("routed", offered=dict.fromkeys(runtime.permitted(run), "all tools fit"))
        work.save(connection)
        return work.messages

    messages = await runtime.store.write(save)
    if not request.attachments:  # those are read from the store
        runtime.windows.expect(messages)
    *history, message_id = [message.id for message in messages] or [""]
    run_id = run.id if request.kind == "undo" else ""
    return Opened(policy=runtime.policy, message_id=message_id, run_id=run_id, inherited=inherited, history=history)


async def close_run(runtime: Runtime, request: CloseRun) -> Closed:
    run = request.run
    runtime.windows.drop(run.id)
    work = UnitOfWork(run, runtime.agent.name, once=audit.closing_mark(activity.info().workflow_run_id or ""))
    work.event("ended", status=request.status, reason=request.reason, usage=request.usage.model_dump())

    def save(connection: Connection) -> Closed:
        pending.remove_of_workflow(connection, run.id, _workflow_id())
        if request.kind == "undo":  # the ledger also has the writes that it undid, which are not its own
            return Closed(**dict(work.save(connection)))
        runs.end(connection, run.id, request.status)
        return with_writes(connection, run, work.save(connection))

    return await runtime.store.write(save)


async def note(runtime: Runtime, request: Note) -> Noted:
    def save(connection: Connection) -> Noted:
        work, call = UnitOfWork(request.run, runtime.agent.name, _once(request)), request.call
        if request.kind == "asked" and _has_ended_meanwhile(connection, runtime, request):
            return Noted(outdated=True)
        message_id = (
            _store_message(connection, work, request.message, request.attachments, answers=request.answers)
            if request.message
            else ""
        )
        if request.kind:
            secrets = load_arguments(connection, request.run.id, call).secrets if call else ()
            work.event(request.kind, call, **scrub(request.data, secrets))
        if call and request.pending:
            waiting = _waiting(connection, runtime, request.run, call, request.pending)
            pending.put(connection, waiting, activity.info().workflow_run_id or "")
        elif call:
            pending.remove(connection, [call.id])
        elif request.kind == "decision" and "call_id" in request.data:
            # The run has no such call, but a workflow task that failed may have listed it.
            pending.remove_of_workflow(connection, request.run.id, _workflow_id(), request.data["call_id"])
        work.save(connection)
        return Noted(message_id=message_id)

    return await runtime.store.write(save)


def _has_ended_meanwhile(connection: Connection, runtime: Runtime, request: Note) -> bool:
    """Whether the call has already ended.

    If it ends after this check, the run is waiting by then, and gets a signal.
    """
    call, kind = request.call, request.pending and request.pending.kind
    if call and kind == "unknown_outcome":
        return not ledger_entry(runtime, request.run, call).still_in_doubt(connection)
    deferral = deferrals.latest(connection, call.key or call.id) if call and kind == "external" else None
    return deferral is not None and deferral.completion is not None


def _waiting(connection: Connection, runtime: Runtime, run: RunRef, call: Call, item: Pending) -> Waiting:
    arguments = load_arguments(connection, run.id, call)
    tool = runtime.family.get(call.agent, runtime).find(call.tool, undo=bool(call.undoes))
    return Waiting(
        **{**dict(item), "arguments": arguments.masked, "runs_as": arguments.masked_runs_as},
        run_id=run.id,
        agent=runtime.agent.name,
        user=run.user,
        request=transcript.latest_request(connection, run.root_id) or runs.get(connection, run.root_id).request,
        origins=call.origins,
        parameters=tool.parameters.schema if tool and not call.undoes else {},
    )


async def settle(runtime: Runtime, request: Settle) -> Settled:
    call, entry = request.call, ledger_entry(runtime, request.run, request.call)

    def save(connection: Connection) -> Settled:
        work = UnitOfWork(request.run, runtime.agent.name, _once(request))
        result, repeat_of, handle = request.told.model_copy(), request.repeat_of, new_id("r")
        if request.same_as:
            (first,) = transcript.load_messages(connection, request.run.id, [request.same_as])
            note = result.note or first.note.replace(REPEAT_NOTE, "").strip()
            if isinstance(first, transcript.AttachedMessage) and first.role == "user":
                work.artifact(*transcript.attachments_artifact(handle, first.attachments))
            result = CallResult(outcome=first.outcome, text=first.text, note=note, is_json=result.is_json)
        elif call.writes:
            if request.happened:
                entry.record_done(connection, result)
            if result.outcome == "rejected":
                entry.reject(connection, result)
            effect = entry.give_up(connection)
            if effect.known and not (result.outcome == "rejected" and effect.call.id != call.id):
                result, repeat_of = effect.known, effect.call.id if effect.record else ""
        elif call.delegate and result.outcome != "ok":
            result.note = f"{result.note} {settle_child(connection, request.run, call)}".strip()
        if not result.is_json:
            result.text = scrub(result.text, load_arguments(connection, request.run.id, call).secrets)
        settled = record_result(work, call, result, handle=handle, repeat_of=repeat_of)
        if result.note == ANSWER_NOTE and not (call.direct or call.ticket):
            settled.result = abridged(settled.result)
        pending.remove(connection, [call.id])
        work.save(connection)
        return settled

    return await runtime.store.write(save)


async def check_direct(runtime: Runtime, request: CheckDirect) -> Call:
    """Checks a direct call. Its values need no grounding, since no model made them."""
    work, refusal = UnitOfWork(request.run, runtime.agent.name), None
    if isinstance(runtime.find(request.tool), Delegate):
        refusal = Refusal("unknown_tool", f"{request.tool} is an agent: start an AgentRun of it instead.")
    call = await plan(
        Batch(runtime, work), "direct", request.tool, dumps(request.arguments), refusal, id=local_call_id()
    )
    await runtime.store.write(work.save)
    return call


async def check_edit(runtime: Runtime, request: CheckEdit) -> Call | Refused:
    work = UnitOfWork(request.run, runtime.agent.name)
    batch = Batch(runtime, work)
    before = await runtime.store.read(load_arguments, request.run.id, request.call)
    try:
        call = await plan_edit(batch, request.call, before, request.arguments, request.by)
        # An edit is also a vote, and its author saw the facts of the call as it was.
        if current := await with_new_facts(batch, request.call, before):
            return Refused(reason="the facts have changed since they were shown: look at the call again", call=current)
    except Refusal as refusal:
        return Refused(reason=f"the edit is refused, as {refusal.error_type}: {scrub(refusal.message, batch.secrets)}")
    await runtime.store.write(work.save)
    return call


async def withdraw(runtime: Runtime, request: Withdraw) -> Withdrawn:
    return Withdrawn(in_time=await runtime.store.write(ledger_entry(runtime, request.run, request.call).withdraw))


async def find_arrival(runtime: Runtime, request: FindArrival) -> Arrival:
    handle = activity.client().get_workflow_handle(_workflow_id(), run_id=activity.info().workflow_run_id)
    times = [
        event.event_time.ToDatetime(UTC)
        async for event in handle.fetch_history_events()
        if event.workflow_execution_signaled_event_attributes.signal_name == DECIDE_SIGNAL
    ]
    return Arrival(at=times[request.number - 1] if request.number <= len(times) else None)


async def read_output(runtime: Runtime, request: OutputRequest) -> OutputPage:
    page = await runtime.store.read(transcript.output_page, request, _PAGE_BYTES)
    if page is None:
        raise SurecallError(f"run {request.run_id} has no output {request.handle} in {runtime.store.location}")
    text = page.decode(errors="ignore")  # a character that the page cuts in two begins the next one
    return OutputPage(text=text, next_offset=request.offset + len(text.encode()) if len(page) == _PAGE_BYTES else None)
