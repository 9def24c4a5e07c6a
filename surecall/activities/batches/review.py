"""Looking at the checked items together: what they add up to, whom they need, and how they bear on each other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from sqlalchemy import Connection

from surecall._utils.text import clip, digest, size
from surecall.activities.batches import items
from surecall.activities.calls.results import failure_of, record_result
from surecall.activities.runtime import Runtime
from surecall.core.reservations import Holder, Reservation, Usage, conflicts
from surecall.guards.amounts import plain_number, total
from surecall.protocol import records
from surecall.protocol.batches import Batch, Stage
from surecall.protocol.calls import ApprovalRule, Call, CallResult
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import ApprovalDetails, BatchDetails, BatchItem, LimitUse
from surecall.protocol.reasons import Reason, reason, verbatim
from surecall.protocol.runs import RunRef
from surecall.store import batches, trials
from surecall.store.batches import StoredItem
from surecall.store.database import clock
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.shaping import preview

_INLINE_BYTES = 100_000  # of the items, in the pending call
_INLINE_BYTES_OF_CHILD = 30_000  # since its parent lists those of all its children
_MOST_RULES = 50
_LISTED = {"largest": 5, "refused": 20, "repeat": 5}
_MOST_CAUSES = 3


@dataclass
class _Tally:
    """The items so far, as if they had all happened."""

    run: RunRef
    trial: str
    firsts: dict[str, int] = field(default_factory=dict)  # the first item to reserve each key
    used: dict[str, Decimal] = field(default_factory=dict)  # of each limit's scope
    limits: dict[str, LimitUse] = field(default_factory=dict)  # by name, over all its scopes
    totals: dict[str, Decimal] = field(default_factory=dict)
    count: int = 0
    rules: dict[str, ApprovalRule] = field(default_factory=dict)
    causes: dict[str, Reason] = field(default_factory=dict)
    origins: defaultdict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))

    def read_limits(self, connection: Connection, page: Sequence[StoredItem]) -> None:
        wanted = {each.resource: each for item in page for each in item.reservations if each.kind == "limit"}
        new = [each for each in wanted.values() if each.resource not in self.used]
        found = trials.usage(connection, new, self.trial, "", clock(connection)).totals
        for each in new:
            used = self.used[each.resource] = found.get(each.resource, Decimal(0))
            use = self.limits.setdefault(each.name, LimitUse(name=each.name, most=0, used=0, amount=0))
            use.most, use.used = total([use.most, each.capacity]), total([use.used, used])

    def add(self, item: StoredItem) -> CallResult | None:
        """Returns its refusal, if an earlier item is the same operation."""
        call, wanted = item.call, item.reservations
        assert call is not None
        firsts = {each.resource: self.firsts[each.resource] for each in wanted if each.resource in self.firsts}
        holders = {
            name: [Holder(str(first), "", self.run.root_id, "", "happened", 0)] for name, first in firsts.items()
        }
        found = list(conflicts(wanted, Usage(holders, self.used), self.run.root_id, 0))
        if holder := next((each.holder for each in found if each.holder), None):
            return CallResult.because("duplicate", reason("item_duplicate", number=holder.write_id))
        item.is_last, item.beyond, item.flag, item.said = bool(found), {}, "", None
        self.firsts |= {each.resource: item.number for each in wanted if each.kind != "limit"} | firsts
        if earlier := call.details.earlier:
            _flag(item, "repeat", reason("item_ran_before", time=f"{earlier.at:%Y-%m-%d %H:%M} UTC"))
        elif firsts:
            _flag(item, "repeat", reason("item_alike", number=min(firsts.values())))
        for each in found:
            if rule := each.reservation.approval:
                item.beyond[each.reason] = rule.for_user(self.run.user)
                _flag(item, "beyond", reason("item_beyond", name=each.reservation.name))
        if hard := next((each for each in found if not each.can_be_approved), None):
            _flag(item, "refused", reason("item_over_limit", name=hard.reservation.name))
        else:
            self._count(item, wanted)
        self.rules |= {rule.model_dump_json(): rule for rule in item.whole_call.rules}
        if call.details.cause and len(self.causes) < _MOST_CAUSES:
            self.causes.setdefault(call.details.cause.code, call.details.cause)
        for path, sources in call.origins.items():
            self.origins[f"items.{path}"] |= dict.fromkeys(filter(None, sources.split(", ")))
        return None

    def _count(self, item: StoredItem, wanted: Sequence[Reservation]) -> None:
        self.count += 1
        for name, amount in item.amounts.items():
            self.totals[name] = total([self.totals.get(name, Decimal(0)), amount])
        for each in wanted:
            if each.kind == "limit":
                self.used[each.resource] = total([self.used[each.resource], each.amount])
                self.limits[each.name].amount = total([self.limits[each.name].amount, each.amount])


def _flag(item: StoredItem, flag: batches.Flag, why: Reason) -> None:
    item.flag, item.said = flag, CallResult.because("over_limit" if flag == "refused" else "ok", why)


async def review(runtime: Runtime, run: RunRef, batch: Batch, call_id: str) -> Call | None:
    """Returns the one call that stands for all the checked items, or None if there are none."""
    tally, store, is_any = _Tally(run, runtime.trial(run)), runtime.store, False
    async for page in items.pages(runtime, batch.id, ["checked"]):
        await store.read(tally.read_limits, page)
        work, changed, is_any = UnitOfWork(run, runtime.agent.name), list[StoredItem](), True
        for item in page:
            before = (item.flag, item.said, item.beyond, item.is_last)
            if refusal := tally.add(item):
                _refuse(work, item, refusal)
            changed += [item] if before != (item.flag, item.said, item.beyond, item.is_last) else []
        if changed:
            await store.write(save, batch.id, changed, ["checked"], work)
    if len(tally.rules) > _MOST_RULES:
        raise SurecallError(f"the items need more than {_MOST_RULES} different approvals: split the batch")
    details = await store.read(_details, batch, tally)
    await store.write(_keep_details, details)
    if not is_any:
        return None
    cause = summary(details)
    for each in tally.causes.values():
        cause = cause.and_also(each)
    return Call(
        id=call_id,
        tool=f"{batch.tool}_many",
        batch=batch.id,
        effect=None,
        timeout=600,
        arguments=await _inline(runtime, batch.id, _INLINE_BYTES_OF_CHILD if run.root else _INLINE_BYTES),
        digest=digest(call_id, await store.read(batches.digest_of_checked, batch.id)),
        origins={path: ", ".join(sources) for path, sources in tally.origins.items()},
        details=ApprovalDetails(batch=details, limits=list(tally.limits.values()), cause=cause, detail=str(cause)),
    ).with_rules(list(tally.rules.values()))


def save(connection: Connection, id: str, changed: Sequence[StoredItem], were: list[Stage], work: UnitOfWork) -> bool:
    if is_stored := batches.put(connection, id, changed, were):
        work.save(connection)
    return is_stored


def _refuse(work: UnitOfWork, item: StoredItem, refusal: CallResult) -> None:
    assert item.call is not None
    work.record(records.Validated(outcome=refusal.outcome, **failure_of(refusal)), item.call)
    item.call.settled = record_result(work, item.call, refusal)
    item.stage, item.flag, item.outcome, item.said = "ended", "refused", refusal.outcome, refusal


def _details(connection: Connection, batch: Batch, tally: _Tally) -> BatchDetails:
    found = {
        view: [_brief(item.as_shown(outcome)) for item, outcome in batches.find(connection, batch.id, view, most=most)]
        for view, most in _LISTED.items()
    }
    return BatchDetails(
        id=batch.id,
        tool=batch.tool,
        count=tally.count,
        causes=list(tally.causes.values()),
        totals=tally.totals,
        largest=found["largest"] if tally.totals else [],
        refused=found["refused"],
        repeats=found["repeat"],
        refused_count=batches.count_found(connection, batch.id, "refused"),
        repeat_count=batches.count_found(connection, batch.id, "repeat"),
        dropped_count=batches.count_found(connection, batch.id, "dropped"),
    )


def _brief(item: BatchItem) -> BatchItem:
    short = {"arguments": preview(item.arguments, 400), "detail": clip(item.detail, 400), "runs_as": None}
    cause = item.cause if len(item.detail) <= 400 else None
    return item.model_copy(update={**short, "cause": cause, "preview": None, "previous_preview": None})


def _keep_details(connection: Connection, details: BatchDetails) -> None:
    """Once items have been released, a review covers only the rest."""
    if not batches.has_released(connection, details.id):
        batches.change(connection, details.id, details=details)


def summary(details: BatchDetails) -> Reason:
    sums = [verbatim(f"{name} {plain_number(amount)}") for name, amount in details.totals.items()]
    totals = reason("batch_totals", totals=reason("several", reasons=sums)) if sums else ""
    whole = reason("batch_items", count=f"{details.count:,}", tool=details.tool, totals=totals)
    for code, count in (("batch_repeats", details.repeat_count), ("batch_refused", details.refused_count)):
        whole = whole.and_also(reason(code, count=f"{count:,}") if count else None)
    return whole


async def listed(runtime: Runtime, id: str, room: float) -> list[StoredItem] | None:
    """The items as people are shown them: those that wait, and those that were refused. None if they do not fit."""
    found: list[StoredItem] = []
    async for page in items.pages(runtime, id, ["checked", "ended"]):
        found += (page := [each for each in page if each.is_listed])
        if (room := room - size([each.shown for each in page])) < 0:
            return None
    return found


async def _inline(runtime: Runtime, id: str, room: int) -> dict[str, object]:
    found = await listed(runtime, id, room)
    return {"items": "[… too many to list here]" if found is None else [each.shown for each in found]}
