"""What a request gets if its id was used before: the first result, from the store, or an error."""

import json

from sqlalchemy import Connection

from surecall._utils.text import clip
from surecall.activities.batches.running import report_on
from surecall.activities.calls.report import with_items, with_writes
from surecall.protocol.errors import IdConflict
from surecall.protocol.limits import INLINE_ANSWER_BYTES, INLINE_RECORD_BYTES, MAX_FAILED_WRITES
from surecall.protocol.messages import FirstResult, OpenRun
from surecall.protocol.payloads import CallRecord, Seal, Usage
from surecall.protocol.runs import RunRef
from surecall.store import audit, batches, earlier_runs, journal, runs, transcript
from surecall.store.call_records import CallRecords
from surecall.store.runs import StoredRun
from surecall.store.timeline import calls_in
from surecall.tools.shaping import preview

_ARGUMENT_BYTES = 4000


def find_first(connection: Connection, request: OpenRun, workflow_id: str, agent: str) -> FirstResult | None:
    """Returns None if the id is new, or is that of the same user's session, which begins anew."""
    first = runs.latest_of_workflow(connection, workflow_id)
    if first is None or first.id == request.run.id:
        return None
    if request.kind == "session" and first.tenant == request.run.tenant and audit.has(connection, first.id, "erased"):
        return None  # it has no user and no words any more
    earlier_runs.require_same_owner(connection, first, request.run, agent, request.kind)
    if request.kind == "session":
        return None
    if not (is_same := earlier_runs.is_same_request(connection, first, request.marks)):
        raise IdConflict(
            workflow_id, f"for {'a request that is no longer known' if is_same is None else 'another request'}"
        )
    if first.status == "open":
        raise IdConflict(workflow_id, f"by a run that has recorded no end: see `surecall audit {first.id}`")
    return result_of(connection, first)


def result_of(connection: Connection, run: StoredRun) -> FirstResult:
    """Of a run that has ended. Its writes are as the ledger has them now."""
    if batches.get(connection, run.id):
        closed = with_items(connection, RunRef(id=run.id), journal.seal(connection, run.id))
        first = FirstResult(run_id=run.id, status=run.status, reason="", usage=Usage(), closed=closed)
        return first.model_copy(update={"batch": report_on(connection, run.id)})
    own = audit.records(connection, run.id)
    undo = next((each.seq for each in own if each.kind == "started" and each.data.get("type") == "undo"), None)
    own = [each for each in own if undo is None or each.seq < undo]
    end = next(each for each in reversed(own) if each.kind == "ended")
    seal = Seal(records=end.seq, hash=end.hash)
    result = FirstResult(
        run_id=run.id,
        status=run.status,
        reason=end.data.get("reason") or "",
        usage=Usage(**end.data["usage"]),
        closed=with_writes(connection, RunRef(id=run.id), seal),
    )
    answers = [each.data for each in own if each.kind == "answered"]
    made_good, room = {id for each in answers for id in each.get("made_good") or ()}, INLINE_RECORD_BYTES
    for member in runs.family(connection, run.id):
        for call in calls_in(own if member.id == run.id else audit.records(connection, member.id)):
            record = _record(call, call.call_id in made_good) if call.outcome else None
            room -= len(record.model_dump_json().encode()) if record else 0
            if record and record.is_failed_write and len(result.failed_writes) < MAX_FAILED_WRITES:
                result.failed_writes.append(record if room > 0 else record.model_copy(update={"arguments": {}}))
            if record and member.id == run.id:
                result.calls += [record] if room > 0 else []
                result.calls_omitted += room <= 0
            if direct := call.last("settled").get("direct"):
                (message,) = transcript.load_messages(connection, run.id, [direct["message_id"]])
                result.answer, result.output_handle = message.text, direct["whole"]
                if message.outcome == "ok" and not direct["whole"]:
                    result.output = json.loads(message.text) if direct["is_json"] else message.text
    if answers:
        text, room = answers[-1].get("answer") or "", INLINE_ANSWER_BYTES // 8
        is_cut = len(text.encode()) > INLINE_ANSWER_BYTES  # its end has the closing line
        result.answer = f"{text[:room]}… [cut; the audit has the whole answer] …{text[-room:]}" if is_cut else text
        result.output = answers[-1].get("output")
    return result


def _record(call: CallRecords, made_good: bool) -> CallRecord:
    settled, versions = call.last("settled"), reversed(call.of("proposed", "validated", "edited"))
    shown: object = next(
        (each.data.get("runs_as", each.data["arguments"]) for each in versions if "arguments" in each.data), {}
    )
    return CallRecord(
        call_id=call.call_id,
        tool=call.tool,
        arguments=preview(shown, _ARGUMENT_BYTES) if isinstance(shown, dict) else {},
        outcome=settled["outcome"],
        effect=call.last("proposed").get("effect"),
        error=clip(settled.get("message") or "", 500),
        repeat_of=settled.get("repeat_of") or "",
        made_good=made_good,
        would=settled.get("would"),
    )
