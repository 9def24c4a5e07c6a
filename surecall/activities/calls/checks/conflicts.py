"""What stands in a write's way. The ledger applies the same rules again when the write starts."""

from decimal import Decimal

from sqlalchemy import Connection

from surecall.activities.calls.checks import earlier_writes
from surecall.activities.calls.checks.candidate import Candidate, MustWait
from surecall.activities.calls.checks.spellings import relation
from surecall.activities.calls.results import new_write
from surecall.core.reservations import USER, Reservation, Usage, conflicts
from surecall.core.write import Lock, Prepared
from surecall.guards.amounts import plain_number
from surecall.guards.refusal import Refusal
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.messages import CALL_SLACK_SECONDS
from surecall.protocol.payloads import LimitUse
from surecall.protocol.reasons import Reason, reason
from surecall.store import ledger, pauses, trials
from surecall.store.database import clock, new_id

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_LISTED_LIMITS = 20


async def take_locks(candidate: Candidate) -> None:
    call = candidate.call
    if locks := [each for each in candidate.reservations if each.kind == "lock"]:
        candidate.lock_token = new_id("l")
        lock = Lock(token=candidate.lock_token, seconds=call.hook_seconds + CALL_SLACK_SECONDS, reservations=locks)
        if not (
            await candidate.store.write(ledger.apply, new_write(candidate.runtime, candidate.run, call), lock)
        ).is_accepted:
            raise MustWait


async def require_room(candidate: Candidate) -> None:
    """Refuses a hopeless write before anyone is asked about it."""
    call, run = candidate.call, candidate.run
    is_started = any(
        each.id == call.write_id and not isinstance(each.state, Prepared) for each in candidate.related or ()
    )
    if not candidate.reservations or is_started:
        return
    usage, now = await candidate.store.read(_usage, candidate)
    await _tell_spellings_apart(candidate, usage)
    found = list(conflicts(candidate.reservations, usage, run.root_id, now))
    for conflict in sorted(found, key=lambda each: each.kind == "busy"):
        wanted, holder = conflict.reservation, conflict.holder
        if conflict.kind == "busy":
            if candidate.stage == "last_check":
                raise MustWait
        elif holder is None and conflict.can_be_approved:
            candidate.ask(conflict.reason, wanted.approval)
        elif holder is None:
            raise Refusal("over_limit", _over_limit(wanted, usage))
        elif not conflict.can_be_approved:
            raise await earlier_writes.refusal(candidate, conflict, found)
        elif wanted.kind == "lock":
            candidate.ask(conflict.reason, why=reason("lock_in_doubt", call_id=holder.call_id))
        else:
            candidate.taken = conflict
            candidate.ask(
                conflict.reason, None if wanted.approval is _USUAL or wanted.kind == "repeat" else wanted.approval
            )
    candidate.details.limits = [
        LimitUse(name=each.name, most=each.capacity, used=_used(each, usage), amount=each.amount)
        for each in candidate.reservations
        if each.kind == "limit"
    ][:_LISTED_LIMITS]


_USUAL = ApprovalRule()  # stands for the call's usual approvers, or else its user


def _usage(connection: Connection, candidate: Candidate) -> tuple[Usage, float]:
    now = clock(connection)
    return trials.usage(connection, candidate.reservations, candidate.trial, candidate.call.write_id, now), now


async def _tell_spellings_apart(candidate: Candidate, usage: Usage) -> None:
    """A write that is only spelt alike is no conflict. If nobody can tell, a person decides, as about a repeat."""
    for place, wanted in enumerate(candidate.reservations):
        is_single = wanted.kind == "repeat" or (wanted.kind == "key" and not wanted.per)
        for holder in usage.holders.get(wanted.resource, ()) if is_single else ():
            write = await candidate.store.read(ledger.get, holder.write_id)
            related = await relation(candidate, write.call, write.run.id) if write else "same"
            if related == "different":
                wanted = wanted.model_copy(update={"ignores": [*wanted.ignores, holder.write_id]})
            elif related == "unsure" and wanted.approval is None:
                wanted = wanted.model_copy(update={"approval": _USUAL})
            candidate.reservations[place] = wanted
            if related != "different":
                break


async def refuse_unattended_repeat(candidate: Candidate) -> None:
    """A repeat needs a person. If the call needs nobody otherwise, and its user is not there to ask, it ends here."""
    taken = candidate.taken
    is_only_reason = taken and not any(candidate.demands.values()) and candidate.rule is None
    if taken and is_only_reason and not (candidate.run.is_conversation or (candidate.original or candidate.call).rules):
        raise await earlier_writes.refusal(candidate, taken, [taken])


def _used(limit: Reservation, usage: Usage) -> Decimal:
    return usage.totals.get(limit.resource, Decimal(0))


def _over_limit(limit: Reservation, usage: Usage) -> Reason:
    window: Reason | str = ""
    if limit.window:
        unit, size = next((each for each in _UNITS if limit.window % each[1] == 0), _UNITS[-1])
        window = reason(f"within_{unit}s", count=f"{limit.window / size:g}", plural="" if limit.window == size else "s")
    names = " and ".join("user" if path == USER else path for path in limit.per)
    amounts = {"most": limit.capacity, "used": _used(limit, usage), "amount": limit.amount}
    numbers = {name: plain_number(amount) for name, amount in amounts.items()}
    return reason(
        "over_limit", name=limit.name, scope=names and reason("for_this", name=names), window=window, **numbers
    )


async def refuse_if_paused(candidate: Candidate) -> None:
    """Refuses a paused write before anyone is asked about it. Others are stopped at their start."""
    call, run = candidate.call, candidate.run
    if call.writes and (candidate.needs_people or candidate.trial or call.item) and not candidate.original:
        scope = pauses.covering(
            [*run.agents, candidate.runtime.agent.name], candidate.runtime.relatives(call.tool), run.tenant
        )
        if await candidate.store.read(pauses.is_paused, scope):
            raise Refusal("paused", reason("paused", tool=call.tool))
