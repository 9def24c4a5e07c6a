"""An approver's edit of a batch. A changed item passes every check, as an edited call does."""

import math
from collections import defaultdict
from typing import Any

from sqlalchemy import Connection

from surecall._utils.text import dumps
from surecall.activities.batches import items
from surecall.activities.batches.review import listed, review, save
from surecall.activities.calls.planning import plan_edit
from surecall.activities.runtime import Runtime
from surecall.guards.refusal import Refusal, scrubbed
from surecall.guards.secrets import MASK
from surecall.protocol import records
from surecall.protocol.arguments import Arguments
from surecall.protocol.batches import Batch
from surecall.protocol.calls import Call, CallResult
from surecall.protocol.messages import CheckEdit, Refused
from surecall.protocol.reasons import Reason, reason
from surecall.store import batches
from surecall.store.arguments import fetch_arguments
from surecall.store.batches import StoredItem
from surecall.store.database import new_id
from surecall.store.unit_of_work import UnitOfWork

Change = tuple[StoredItem, dict[str, Any]]

_MOST_COMPARISONS = 250_000
_MOST_NAMED = 100  # numbers of items, in the record of the edit. Each item also has a record of its own


async def edit_batch(runtime: Runtime, request: CheckEdit) -> Call | Refused:
    run, original, work = request.run, request.call, UnitOfWork(request.run, runtime.agent.name)
    stored = await runtime.store.read(batches.get, original.batch)
    assert stored is not None
    try:
        dropped, changes = await _read_edit(runtime, request)
        changed = [await _change(runtime, work, stored.batch, request.by, *each) for each in changes]
        leaving = sum(each.stage == "checked" for each in dropped)
        if leaving >= await runtime.store.read(batches.count_checked, original.batch) and not changed:
            raise _invalid(reason("no_items_left"))
    except Refusal as refusal:
        why = reason("edit_refused", outcome=refusal.error_type, why=refusal.cause)
        return Refused(reason=str(why), cause=why)
    await runtime.store.write(save, original.batch, changed, ["checked", "ended"], work)
    for start in range(0, len(dropped), items.PAGE):
        await runtime.store.write(_drop, runtime, request, dropped[start : start + items.PAGE])
    call = await review(runtime, run, stored.batch, original.id)
    assert call is not None
    if call.digest == original.digest:
        return original
    numbers = {"dropped": [each.number for each in dropped], "changed": [each.number for each in changed]}
    before, after = ({"items": each.details.batch and each.details.batch.count} for each in (original, call))
    told = {name: each[:_MOST_NAMED] for name, each in numbers.items() if each}
    work = UnitOfWork(run, runtime.agent.name, request.once)
    work.record(records.Edited(by=request.by, before=before, arguments={**after, **told}), call)
    await runtime.store.write(work.save)
    is_over = [sum(use.used + use.amount > use.most for use in each.details.limits) for each in (original, call)]
    call.has_new_reason = is_over[1] > is_over[0] or any(each.call and each.call.has_new_reason for each in changed)
    return call.with_rules(call.rules or original.rules)


def _invalid(why: Reason) -> Refusal:
    return Refusal("invalid_arguments", why)


async def _read_edit(runtime: Runtime, request: CheckEdit) -> tuple[list[StoredItem], list[Change]]:
    id = request.call.batch
    match request.arguments:
        case {"items": given, **rest} if not rest and given == request.call.arguments["items"]:
            return [], []
        case {"items": list(given), **rest} if not rest and all(isinstance(each, dict) for each in given):
            return _match(await listed(runtime, id, math.inf) or [], given)
        case {"drop": list(given), **rest} if not rest and all(
            type(each) is int and 0 < each < 2**31 for each in given
        ):
            found, numbers = list[StoredItem](), sorted(set(given))
            for start in range(0, len(numbers), items.PAGE):
                found += await runtime.store.read(batches.numbered, id, numbers[start : start + items.PAGE])
            known = {each.number for each in found if each.is_listed or each.stage == "dropped"}
            if unknown := [number for number in numbers if number not in known]:
                raise _invalid(reason("no_such_item", number=unknown[0]))
            return [each for each in found if each.is_listed], []
    raise _invalid(reason("items_only"))


def _match(before: list[StoredItem], after: list[dict[str, Any]]) -> tuple[list[StoredItem], list[Change]]:
    """Finds which item each entry of an edited list is: an equal one, or else the one that is most like it."""
    if len(after) > len(before):
        raise _invalid(reason("items_added"))
    is_in_place = len(after) == len(before)
    old, new = dict(enumerate(before)), dict(enumerate(after))
    for place in [place for place in new if is_in_place and _text(new[place]) == _text(old[place].shown)]:
        del old[place], new[place]
    places = defaultdict[str, list[int]](list)
    for place, item in reversed(old.items()):
        places[_text(item.shown)].append(place)
    for place, entry in list(new.items()):
        if equal := places[_text(entry)]:
            del old[equal.pop()], new[place]
    # Items that look alike may differ in their secrets, so only their places tell them apart.
    if any(
        left and MASK in text and sum(_text(each.shown) == text for each in before) > len(left)
        for text, left in places.items()
    ):
        raise _invalid(reason("items_unmatched"))
    if old.keys() == new.keys():
        return [], [(old[place], new[place]) for place in new]
    if len(old) * len(new) > _MOST_COMPARISONS or MASK in dumps(list(new.values())):
        raise _invalid(reason("items_unmatched"))
    changes = []
    for entry in new.values():
        likeness = {place: sum(entry.get(name) == it for name, it in item.shown.items()) for place, item in old.items()}
        changes.append((old.pop(max(likeness, key=likeness.__getitem__)), entry))
    return list(old.values()), changes


def _text(arguments: dict[str, Any]) -> str:
    return dumps(arguments, sort_keys=True)


async def _change(
    runtime: Runtime, work: UnitOfWork, batch: Batch, by: str, item: StoredItem, arguments: dict[str, Any]
) -> StoredItem:
    checking, original = items.checking_of(runtime, work, batch, item, ()), item.call
    assert original is not None
    try:
        if batch.undoes or (original.settled and MASK in dumps(arguments)):
            raise _invalid(reason("item_fixed"))
        if original.settled:  # it was refused, so it begins anew, with values that are now the approver's
            before, effect = Arguments(input={}, masked={}), original.effect
            original = Call(id=new_id("c"), tool=original.tool, direct=not batch.is_proposed)
            original.step, original.write_id = [*work.run.step, 0], original.id
            work.record(records.Proposed(arguments=item.shown, effect=effect), original)
            work.record(records.Validated(outcome="ok"), original)
        else:
            before = await fetch_arguments(runtime.store, work.run.id, original)
        call = await plan_edit(checking, original, before, arguments, by)
    except Refusal as refusal:
        why = reason("item", number=item.number, why=scrubbed(refusal.cause, checking.secrets))
        raise Refusal(refusal.error_type, why) from None
    if call is not original:
        items.take(item, call, checking)
    return item


def _drop(connection: Connection, runtime: Runtime, request: CheckEdit, dropped: list[StoredItem]) -> None:
    work = UnitOfWork(request.run, runtime.agent.name)
    told = CallResult.because("rejected", reason("item_dropped", name=request.by))
    for item in dropped:
        if item.stage == "checked":
            items.end(connection, runtime, work, item, told)
        item.stage, item.said = "dropped", told
    save(connection, request.call.batch, dropped, ["checked", "ended"], work)
