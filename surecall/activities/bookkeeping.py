"""The short activities that a workflow runs locally: they cost one history event and no round trip."""

from sqlalchemy import Connection
from temporalio import activity

from surecall.activities.checks import load_arguments
from surecall.activities.planning import Planner
from surecall.activities.runtime import Runtime
from surecall.activities.telling import repeated, tell
from surecall.activities.undo import find_ended_run
from surecall.activities.writing import ledger_entry
from surecall.contract import Pending, Seal
from surecall.store import pending, runs, transcript
from surecall.store.journal import Journal
from surecall.text import digest, dumps
from surecall.tools.delegation import Delegate
from surecall.tools.refusal import Refusal
from surecall.tools.secrets import scrub
from surecall.wire import (
    Call,
    CheckDirect,
    CheckEdit,
    CloseRun,
    Note,
    Noted,
    Opened,
    OpenRun,
    Refused,
    RunRef,
    Settle,
    Settled,
    Told,
)


def _workflow_id() -> str:
    return activity.info().workflow_id or ""


def _once(request: Note | Settle) -> str:
    """A workflow task that runs again numbers its notes as before, though they may now say other things."""
    return request.once and digest(request.model_dump(mode="json"))


def _store_message(journal: Journal, text: str, *, trusted: bool = True) -> str:
    """The audit gets only its id: which of its words are secret is not known yet."""
    message_id = journal.request(text, trusted=trusted)
    journal.event("message", message_id=message_id, characters=len(text))
    return message_id


async def open_run(runtime: Runtime, request: OpenRun) -> Opened:
    run, agent = request.run, runtime.agent.name
    if request.kind == "undo":
        run = run.model_copy(update={"id": await find_ended_run(runtime, run.id)})

    def save(connection: Connection) -> list[transcript.StoredMessage]:
        journal, text = Journal(run, agent), request.message
        parent = request.parent
        if parent is not None:
            text = load_arguments(connection, parent.run.id, parent.call).given["request"]
        if request.kind != "undo":
            runs.start(connection, run, _workflow_id(), agent, request.message)
        started = {"workflow_id": _workflow_id(), "agent": agent, "user": run.user, "roles": run.roles}
        journal.event("started", **started, type=request.kind, read_only=run.read_only)
        if request.kind == "agent":
            _store_message(journal, text, trusted=parent is None)
            if runtime.router is None:
                journal.event("routed", offered=dict.fromkeys(runtime.permitted(run), "all tools fit"))
        journal.save(connection)
        return journal.messages

    messages = await runtime.store.write(save)
    runtime.windows.expect(messages)
    message_id = messages[0].id if messages else ""
    return Opened(policy=runtime.policy, message_id=message_id, run_id=run.id if request.kind == "undo" else "")


async def close_run(runtime: Runtime, request: CloseRun) -> Seal:
    run = request.run
    runtime.windows.drop(run.id)
    journal = Journal(run, runtime.agent.name, once=f"ended:{activity.info().workflow_run_id}")
    journal.event("ended", status=request.status, reason=request.reason, usage=request.usage.model_dump())

    def save(connection: Connection) -> Seal:
        if request.kind != "undo":
            runs.end(connection, run.id, request.status)
        pending.remove_of_workflow(connection, run.id, _workflow_id())
        return journal.save(connection)

    return await runtime.store.write(save)


async def note(runtime: Runtime, request: Note) -> Noted:
    def save(connection: Connection) -> str:
        journal, call = Journal(request.run, runtime.agent.name, _once(request)), request.call
        message_id = _store_message(journal, request.message) if request.message else ""
        if request.kind:
            secrets = load_arguments(connection, request.run.id, call).secrets if call else ()
            journal.event(request.kind, call, **scrub(request.data, secrets))
        if call and request.pending:
            waiting = _waiting(connection, runtime, request.run, call, request.pending)
            pending.put(connection, waiting, activity.info().workflow_run_id or "")
        elif call:
            pending.remove(connection, [call.id])
        journal.save(connection)
        return message_id

    return Noted(message_id=await runtime.store.write(save))


def _waiting(connection: Connection, runtime: Runtime, run: RunRef, call: Call, item: Pending) -> pending.Waiting:
    arguments = load_arguments(connection, run.id, call)
    tool = runtime.family.get(call.agent, runtime).find(call.tool, undo=bool(call.undoes))
    return pending.Waiting(
        **{**dict(item), "arguments": arguments.shown},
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
        journal, told = Journal(request.run, runtime.agent.name, _once(request)), request.told
        if request.same_as:
            (first,) = transcript.load_messages(connection, request.run.id, [request.same_as])
            told = repeated(Told(outcome=first.outcome, text=first.text, note=first.note))
        elif call.writes:
            if request.happened:
                entry.record_done(connection, told)
            if told.outcome == "rejected":
                entry.reject(connection, told)
            told = entry.give_up(connection).known or told
        told.text = scrub(told.text, load_arguments(connection, request.run.id, call).secrets)
        settled = tell(journal, call, told)
        pending.remove(connection, [call.id])
        journal.save(connection)
        return settled

    return await runtime.store.write(save)


async def check_direct(runtime: Runtime, request: CheckDirect) -> Call:
    """A service's own values need no grounding: no model made them."""
    journal, refusal = Journal(request.run, runtime.agent.name), None
    if isinstance(runtime.find(request.tool), Delegate):
        refusal = Refusal("unknown_tool", f"{request.tool} is an agent: start an AgentRun of it instead.")
    call = await Planner(runtime, journal).plan(
        request.tool, dumps(request.arguments), refusal=refusal, by_service=True
    )
    await runtime.store.write(journal.save)
    return call


async def check_edit(runtime: Runtime, request: CheckEdit) -> Call | Refused:
    journal = Journal(request.run, runtime.agent.name)
    planner = Planner(runtime, journal)
    before = await runtime.store.read(load_arguments, request.run.id, request.call)
    try:
        call = await planner.edit(request.call, before, request.arguments, request.by)
    except Refusal as refusal:
        return Refused(
            reason=f"the edit is refused, as {refusal.error_type}: {scrub(refusal.message, planner.secrets)}"
        )
    await runtime.store.write(journal.save)
    return call
