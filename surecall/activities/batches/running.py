"""Releasing a batch's items, handing them to its workflow, and reporting on them."""

import math
from typing import Any

from sqlalchemy import Connection

from surecall._utils.text import abridged, clip, digest, size, structured
from surecall.activities.batches import items
from surecall.activities.batches.review import review
from surecall.activities.calls.results import new_write
from surecall.activities.runtime import Runtime
from surecall.core.call import AttemptOutcome
from surecall.protocol import records
from surecall.protocol.batches import NOT_RUN, BatchReport, EndItems, Item, ItemEnd, Items, NextItems
from surecall.protocol.calls import Call, CallResult, Grant, Settled
from surecall.protocol.limits import INLINE_RECORD_BYTES, MAX_FAILED_WRITES
from surecall.protocol.messages import AskAgain, RunCall
from surecall.protocol.payloads import ApprovalDetails, CallRecord
from surecall.store import batches, trials
from surecall.store.batches import Approved, StoredItem
from surecall.store.database import clock
from surecall.store.journal import RunNotFound
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.shaping import preview

_MOST_LISTED = 1000
_FAILED_OF_CHILD = 100  # its parent ends once it has too many failed writes
_OUTPUT_BYTES = 12_000


async def release(runtime: Runtime, request: RunCall) -> AttemptOutcome:
    """The attempt of the call that stands for a batch. The votes go only to the items that people saw."""
    call, grant, run = request.call, request.grant, request.run

    def stamp(connection: Connection) -> bool:
        if run.dry_run or call.digest != digest(call.id, batches.digest_of_checked(connection, call.batch)):
            return False
        approval = Approved(votes=grant.votes, waited=grant.waited) if grant else Approved()
        if (expires := min((rule.expires or math.inf for rule in call.rules), default=math.inf)) < math.inf:
            approval.expires_at = clock(connection) - approval.waited + expires
        batches.release(connection, call.batch, approval)
        work = UnitOfWork(run, runtime.agent.name)
        work.record(records.Settled(outcome="ok"), call)
        work.save(connection)
        return True

    if not await runtime.store.write(stamp):
        stored = await runtime.store.read(batches.get, call.batch)
        if stored and (changed := await review(runtime, run, stored.batch, call.id)):
            return AskAgain(call=changed)
    return Settled(message_id="")


async def next_items(runtime: Runtime, request: NextItems) -> Items:
    id = request.batch_id

    def exchange(connection: Connection) -> list[StoredItem]:
        ends = {each.number: each for each in request.ended}
        ended = [each for each in batches.numbered(connection, id, ends) if each.stage == request.stage]
        for item in ended:
            _take_end(item, ends[item.number])
        batches.put(connection, id, ended, [request.stage])
        batches.change(connection, id, is_paused=request.is_paused)
        return batches.in_turn(connection, id, request.stage, request.after, request.most)

    found = await runtime.store.write(exchange)
    rank = found[0].rank if found and request.may_go_on else request.after[0]
    return Items(items=[_with_grant(each) for each in found if each.rank == rank], rank=rank)


def _take_end(item: StoredItem, end: ItemEnd) -> None:
    item.stage = end.stage
    if end.call:  # the approvals that it had are needed again, beside the new ones
        item.call, item.approval = end.call.with_rules([*item.whole_call.rules, *end.call.rules]), None
    elif end.stage == "ended":
        item.outcome, item.said = end.outcome, CallResult(outcome=end.outcome, text=end.text, cause=end.cause)
        item.tries, item.flag = item.tries + 1, "" if item.flag == "refused" else item.flag


def _with_grant(item: StoredItem) -> Item:
    call, approval = item.whole_call, item.approval
    assert approval is not None
    call.details = ApprovalDetails(preview=call.details.preview)
    return Item(call=call, grant=Grant(digest=call.digest, votes=approval.votes, waited=approval.waited))


async def end_items(runtime: Runtime, request: EndItems) -> BatchReport:
    id, told = request.batch.id, request.told

    def end_page(connection: Connection, after: int) -> int:
        page = batches.page(connection, id, request.stages, after, items.PAGE)
        work = UnitOfWork(request.run, runtime.agent.name)
        for item in page:
            before, said = item.outcome, item.said
            is_over_limit = told.outcome == "dry_run" and item.flag == "refused"
            items.end(connection, runtime, work, item, said if said and is_over_limit else told)
            if item.outcome == "dry_run" and item.call and item.call.writes and not request.batch.undoes:
                tried = trials.scoped(item.reservations, runtime.trial(request.run))
                trials.enter(connection, new_write(runtime, request.run, item.call), tried, told, clock(connection))
            if request.is_last and item.said is told and told.outcome == "failed":  # it keeps an earlier try's end
                item.outcome, item.said = (before, said) if item.tries else (NOT_RUN, told)
        batches.put(connection, id, page, request.stages)
        work.save(connection)
        return page[-1].number if page else 0

    after = 0
    while after := await runtime.store.write(end_page, after):
        pass
    return await runtime.store.read(report_on, id) if request.is_last else BatchReport()


def report_on(connection: Connection, id: str) -> BatchReport:
    stored, counts = batches.get(connection, id), batches.counts(connection, id)
    if stored is None:
        raise RunNotFound(connection, id)
    counts.pop("dropped", None)
    report, tool = BatchReport(counts=counts, details=stored.details), stored.batch.tool
    first = batches.find(connection, id, "kept", most=_MOST_LISTED)
    room = INLINE_RECORD_BYTES // 2
    for item, outcome in first:
        if (room := room - len((record := _record(tool, item, outcome)).model_dump_json().encode())) >= 0:
            report.calls.append(record)
    most = _FAILED_OF_CHILD if stored.run.root else MAX_FAILED_WRITES
    not_done = batches.find(connection, id, "not_done", most=most)
    report.failed = [_record(tool, *each) for each in not_done]
    for place, record in enumerate(report.failed):
        record.arguments, record.error = preview(record.arguments, 200), clip(record.error, 300 if place < 20 else 60)
    unusual = [*not_done, *batches.find(connection, id, "dropped", most=most)]
    report.output = _output(counts, unusual, first)
    return report


def _record(tool: str, item: StoredItem, outcome: str) -> CallRecord:
    call, shown = item.call or Call(id="", tool=tool, effect=None), item.as_shown(outcome)
    known: Any = {NOT_RUN: "failed", "undone": "ok", "": "outcome_unknown"}.get(outcome, outcome)
    record = call.record(known, "" if known == "ok" else clip(shown.detail, 500))
    record.repeat_of = call.settled.repeat_of if call.settled else ""
    record.would = item.said.would if item.said else None
    return record


def _output(counts: dict[str, int], *groups: list[tuple[StoredItem, str]]) -> dict[str, Any]:
    """For a model. What does not fit is left out, and what went wrong is the last to go."""
    listed, room = dict[int, Any](), _OUTPUT_BYTES
    for item, outcome in (each for group in groups for each in group if each[0].number not in listed):
        text, entry = item.said.text if item.said else "", dict[str, Any](item=item.number, outcome=outcome)
        entry["result" if outcome in ("ok", "dry_run") else "error"] = abridged(structured(text))
        if item.call and item.call.edited:
            entry["an_approver_changed_it_to"] = preview(item.shown, 400)
        if (room := room - size(entry)) < 0:
            break
        listed[item.number] = entry
    return {"counts": counts, "items": [listed[number] for number in sorted(listed)]}
