"""Telling the model of calls that still wait, and of writes that were settled after their call had ended."""

from sqlalchemy import Connection

from surecall._utils.text import clip, dumps
from surecall.activities.calls.results import record_result
from surecall.activities.runtime import Runtime
from surecall.guards.secrets import scrub
from surecall.protocol import records
from surecall.protocol.calls import Call
from surecall.protocol.messages import FindResult, Noted, SetAside, WaitingCall
from surecall.protocol.reasons import Reason, reason
from surecall.store import ledger, pending, transcript
from surecall.store.unit_of_work import UnitOfWork

_SAID_CHARS = 500


async def set_aside(runtime: Runtime, request: SetAside) -> Noted:
    work = UnitOfWork(request.run, runtime.agent.name, request.once)
    if request.again:
        listed = [
            reason("waiting_call", arguments=clip(dumps(each.arguments), 300), **_facts(each)) for each in request.calls
        ]
        ids = [work.note(f"[{reason('calls_still_wait', reasons=listed).for_model}]")]
    else:
        ids = [work.note(reason("call_waits", **_facts(each)).for_model, each.tool) for each in request.calls]
        for each in request.calls:
            work.record(records.SetAside(), Call(id=each.id, tool=each.tool))
    await runtime.store.write(work.save)
    return Noted(message_ids=ids)


def _facts(call: WaitingCall) -> dict[str, str | Reason]:
    return {"id": call.id, "tool": call.tool, "why": reason(f"waits_{call.kind or 'its_turn'}")}


async def find_result(runtime: Runtime, request: FindResult) -> Noted:
    def find(connection: Connection) -> Noted:
        write = ledger.get(connection, request.write_id)
        if write is None or write.caller or (known := write.known) is None or known.outcome == "accepted":
            return Noted()
        work = UnitOfWork(request.run, runtime.agent.name, request.once)
        settled = record_result(work, write.call, known, ends_call=False)
        work.save(connection)
        error = "" if known.outcome == "ok" else clip(known.text, 300)
        return Noted(message_id=settled.message_id, record=write.call.record(known.outcome, error))

    return await runtime.store.write(find)


def show_to_approvers(
    connection: Connection, run_id: str, waiting: list[WaitingCall], secrets: set[str]
) -> dict[str, list[str]]:
    """What the user has said since each call began to wait. Its secrets are known only once the model has read it."""
    ids = list(dict.fromkeys(id for call in waiting for id in call.heard))
    texts = {
        each.id: clip(scrub(each.text, secrets), _SAID_CHARS)
        for each in transcript.load_messages(connection, run_id, ids)
    }
    said = {call.id: [texts[id] for id in call.heard] for call in waiting if call.heard}
    for call in waiting:
        for call_id in call.pending if call.heard else ():
            pending.show_said(connection, call_id, said[call.id])
    return said
