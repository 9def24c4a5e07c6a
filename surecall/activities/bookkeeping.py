"""The short activities that a workflow runs locally: they cost one history event and no round trip."""

from datetime import UTC
from typing import Any

from sqlalchemy import Connection
from temporalio import activity

from surecall._utils.text import abridged, dumps
from surecall.activities.batches.editing import edit_batch
from surecall.activities.calls.checks.candidate import Checking
from surecall.activities.calls.compensation import find_ended_run, not_reached
from surecall.activities.calls.outcomes import end_call
from surecall.activities.calls.planning import (
    local_call_id,
    not_a_plain_tool,
    plan,
    plan_edit,
    with_new_facts,
    with_new_reasons,
)
from surecall.activities.calls.report import settle_child, with_items, with_writes
from surecall.activities.calls.results import REPEAT_NOTE, caller_of, new_write, record_result
from surecall.activities.first_results import find_first
from surecall.activities.noting import own_workflow_id, store_message
from surecall.activities.runtime import Runtime
from surecall.core.write import EVERY_REVISION, Confirmed
from surecall.core.write import Withdraw as WithdrawApproval
from surecall.guards.refusal import Refusal, scrubbed
from surecall.guards.secrets import scrub
from surecall.protocol import records
from surecall.protocol.calls import ANSWER_NOTE, Call, CallResult, Settled
from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import OUTPUT_PAGE_BYTES
from surecall.protocol.messages import (
    Arrival,
    CheckAgain,
    CheckDirect,
    CheckedAgain,
    CheckEdit,
    Closed,
    CloseRun,
    FindArrival,
    FirstResult,
    Opened,
    OpenRun,
    Refused,
    Settle,
    Withdraw,
    Withdrawn,
)
from surecall.protocol.payloads import Decision, DecisionReply, OutputPage, OutputRequest
from surecall.protocol.reasons import reason
from surecall.protocol.runs import principal_of
from surecall.protocol.signals import DECIDE_SIGNAL
from surecall.store import earlier_runs, journal, ledger, pending, result_parts, runs, transcript
from surecall.store.arguments import fetch_arguments, load_arguments
from surecall.store.ledger import settle_write
from surecall.store.unit_of_work import UnitOfWork


async def open_run(runtime: Runtime, request: OpenRun) -> Opened:
    run, agent, undone = request.run, runtime.agent.name, None
    inherited: dict[str, Any] = {}
    settings = runtime.settings
    await runtime.deployment.look()
    if trial := runtime.trial(run.model_copy(update={"dry_run": False})):
        run, settings.trial = run.model_copy(update={"dry_run": True}), trial
    if request.kind == "undo":
        undone = await find_ended_run(runtime, run.id, run.tenant)
        context = await runtime.store.read(runs.context, undone.id)
        inherited = {"tenant": undone.tenant, "context": context | run.context}
        run = run.model_copy(update={"id": undone.id, **inherited})

    is_new_request = not (undone or request.parent or request.is_reset or request.is_repeated)

    def save(connection: Connection) -> list[transcript.StoredMessage] | FirstResult:
        if is_new_request and (first := find_first(connection, request, own_workflow_id(), agent)):
            return first
        work, text, parent = UnitOfWork(run, agent, request.once), request.message, request.parent
        if parent is not None and request.kind == "agent":
            text = load_arguments(connection, parent.run.id, parent.call).input["request"]
        if request.is_reset or parent:
            runs.get(connection, run.id if request.is_reset else run.root_id)  # if pruned, it would not know its writes
        if undone is None:
            runs.start(connection, run, own_workflow_id(), agent, request.message)
        elif not run.dry_run and not runs.begin_undo(connection, undone):
            raise SurecallError(f"run {request.run.id} has just been resumed: cancel it or let it end, then undo it")
        who = {name: value for name, value in principal_of(run).items() if name != "context"}  # it may hold secrets
        asked = earlier_runs.request_digest(connection, run.id, request.marks) if is_new_request else None
        work.record(
            records.Started(workflow_id=own_workflow_id(), agent=agent, type=request.kind, request=asked, **who)
        )
        if request.history:
            work.record(
                records.History(message_ids=[work.earlier_line(it) for it in request.history if it.text.strip()])
            )
        if request.kind == "agent":
            store_message(connection, work, text, request.attachments, trusted=parent is None)
            if runtime.router is None:
                work.record(records.Routed(offered=dict.fromkeys(runtime.permitted(run), "all tools fit")))
        work.save(connection)
        return work.messages

    messages = await runtime.store.write(save)
    if isinstance(messages, FirstResult):
        return Opened(first=messages)
    if not request.attachments:  # those are read from the store
        runtime.windows.expect(messages)
    *history, message_id = [message.id for message in messages] or [""]
    run_id = run.id if request.kind == "undo" else ""
    opened = Opened(settings=settings, message_id=message_id, run_id=run_id, inherited=inherited, history=history)
    opened.store = runtime.guard.store_id
    return opened


async def close_run(runtime: Runtime, request: CloseRun) -> Closed:
    run, execution = request.run, activity.info().workflow_run_id or ""
    runtime.windows.drop(run.id)

    def save(connection: Connection) -> Closed:
        pending.remove_of_workflow(connection, run.id, own_workflow_id())
        if request.kind == "undo" or not runs.has_ended_as(connection, run.id, request.status, execution):
            work = UnitOfWork(run, runtime.agent.name, request.once if request.kind == "undo" else "")
            work.record(records.Ended(status=request.status, reason=request.reason, usage=request.usage.model_dump()))
            work.save(connection)
        closed = Closed(**dict(journal.seal(connection, run.id)))
        if request.kind != "undo":  # the ledger also has the writes that it undid, which are not its own
            runs.end(connection, run.id, request.status, execution)
            closed = (with_items if request.kind == "batch" else with_writes)(connection, run, closed)
        closed.not_reached = not_reached(connection, request.unfinished_undo) if request.unfinished_undo else []
        return closed

    return await runtime.store.write(save)


async def take_verdict(runtime: Runtime, decision: Decision) -> DecisionReply:
    return await runtime.store.write(settle_write, decision) or DecisionReply.refused(reason("not_waiting"))


async def settle(runtime: Runtime, request: Settle) -> Settled:
    run, call = request.run, request.call

    def save(connection: Connection) -> Settled:
        work, result, settled = UnitOfWork(run, runtime.agent.name, request.once), request.told.model_copy(), None
        handle, secrets = work.new_id("r", call.id, result.plain()), load_arguments(connection, run.id, call).secrets
        if request.same_as:
            (first,) = transcript.load_messages(connection, run.id, [request.same_as])
            note = result.note or first.note.replace(REPEAT_NOTE, "").strip()
            if isinstance(first, transcript.AttachedMessage) and first.role == "user":
                work.artifact(*transcript.attachments_artifact(handle, first.attachments))
            result = CallResult(outcome=first.outcome, text=first.text, note=note, is_json=result.is_json)
        elif call.delegate and result.outcome != "ok":
            result.note = f"{result.note} {settle_child(connection, run, call)}".strip()
        if not result.is_json:
            result.text, result.cause = scrub(result.text, secrets), result.cause and scrubbed(result.cause, secrets)
        if call.writes and not request.same_as:
            write = new_write(runtime, run, call)
            if request.happened:
                ledger.apply(connection, write, Confirmed(result=result))
            caller = caller_of(call).model_copy(update={"revision": EVERY_REVISION})
            settled = end_call(connection, work, write, caller, result)
        else:
            pending.remove(connection, [call.id])
        settled = settled or record_result(work, call, result, handle=handle, repeat_of=request.repeat_of)
        if result.note.startswith(ANSWER_NOTE) and not (call.direct or call.request_id):
            settled.result = abridged(settled.result)
        work.save(connection)
        return settled

    return await runtime.store.write(save)


async def check_direct(runtime: Runtime, request: CheckDirect) -> Call:
    """Checks a direct call. Its values need no grounding, since no model made them."""
    work, refusal = (
        UnitOfWork(request.run, runtime.agent.name, request.once),
        not_a_plain_tool(runtime.find(request.tool)),
    )
    call = await plan(
        Checking(runtime, work), "direct", request.tool, dumps(request.arguments), refusal, id=local_call_id()
    )
    await runtime.store.write(work.save)
    return call


async def check_edit(runtime: Runtime, request: CheckEdit) -> Call | Refused:
    if request.call.batch:
        return await edit_batch(runtime, request)
    work = UnitOfWork(request.run, runtime.agent.name, request.once)
    checking = Checking(runtime, work)
    before = await fetch_arguments(runtime.store, request.run.id, request.call)
    try:
        call = await plan_edit(checking, request.call, before, request.arguments, request.by)
        # An edit is also a vote, and its author saw the facts of the call as it was.
        if current := await with_new_facts(checking, request.call, before):
            return Refused(reason=str(why := reason("facts_changed")), cause=why, call=current)
    except Refusal as refusal:
        why = reason("edit_refused", outcome=refusal.error_type, why=scrubbed(refusal.cause, checking.secrets))
        return Refused(reason=str(why), cause=why)
    await runtime.store.write(work.save)
    return call


async def check_again(runtime: Runtime, request: CheckAgain) -> CheckedAgain:
    """A call that would now be refused goes on waiting, since what is in its way may pass."""
    arguments = await fetch_arguments(runtime.store, request.run.id, request.call)
    checking = Checking(runtime, UnitOfWork(request.run, runtime.agent.name), secrets={*arguments.secrets})
    try:
        return CheckedAgain(call=await with_new_reasons(checking, request.call, arguments))
    except Refusal:
        return CheckedAgain()


async def withdraw(runtime: Runtime, request: Withdraw) -> Withdrawn:
    write, event = new_write(runtime, request.run, request.call), WithdrawApproval(caller=caller_of(request.call))
    return Withdrawn(in_time=(await runtime.store.write(ledger.apply, write, event)).is_accepted)


async def find_arrival(runtime: Runtime, request: FindArrival) -> Arrival:
    handle = activity.client().get_workflow_handle(own_workflow_id(), run_id=activity.info().workflow_run_id)
    times = [
        event.event_time.ToDatetime(UTC)
        async for event in handle.fetch_history_events()
        if event.workflow_execution_signaled_event_attributes.signal_name == DECIDE_SIGNAL
    ]
    return Arrival(at=times[request.number - 1] if request.number <= len(times) else None)


async def read_output(runtime: Runtime, request: OutputRequest) -> OutputPage:
    page = await runtime.store.read(result_parts.output_page, request, OUTPUT_PAGE_BYTES + 4)
    if page is None:
        raise SurecallError(f"run {request.run_id} has no output {request.handle} in {runtime.store.location}")
    end = OUTPUT_PAGE_BYTES
    while end < len(page) and page[end] & 0xC0 == 0x80:  # a character belongs to the page in which it begins
        end += 1
    following = request.offset + OUTPUT_PAGE_BYTES if end < len(page) else None
    return OutputPage(text=page[:end].decode(errors="ignore"), next_offset=following)
