"""One item through the checks that every call passes, and the record of its end."""

import re
from collections.abc import AsyncIterator, Collection
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection

from surecall._utils.text import dumps
from surecall.activities.calls.checks.candidate import Candidate, Checking
from surecall.activities.calls.outcomes import end_call
from surecall.activities.calls.results import caller_of, new_write, record_result
from surecall.activities.runtime import Runtime
from surecall.core.write import EVERY_REVISION
from surecall.guards.amounts import as_amount
from surecall.protocol.batches import Batch, Stage
from surecall.protocol.calls import Call, CallResult
from surecall.store import batches
from surecall.store.batches import StoredItem
from surecall.store.unit_of_work import UnitOfWork

PAGE = 200  # items in one transaction, so that other runs get their turn at the store
_ARGUMENT_BYTES = 1500  # of one item in the history
_NOT_AN_AMOUNT = re.compile(r"(?i:(^|_)(id|no|num|number|code|year|month|day|zip|phone|version))$|[a-z](Id|ID|No)$")


async def pages(runtime: Runtime, id: str, stages: Collection[Stage]) -> AsyncIterator[list[StoredItem]]:
    after = 0
    while page := await runtime.store.read(batches.page, id, stages, after, PAGE):
        yield page
        after = page[-1].number


def checking_of(runtime: Runtime, work: UnitOfWork, batch: Batch, item: StoredItem, known: Collection[str]) -> Checking:
    """`known` are the run's secrets. An item keeps only those that it mentions."""
    text = dumps(item.input) if known else ""
    checking = Checking(runtime, work, _ARGUMENT_BYTES, secrets={each for each in known if dumps(each)[1:-1] in text})
    checking.batch, checking.item, checking.rule = batch.id, item.number, batch.rule
    checking.recent_writes = [] if batch.is_turnless else None
    return checking


def take(item: StoredItem, call: Call, checking: Checking) -> None:
    """Keeps what the checks have found."""
    item.call, item.beyond, item.is_last, item.approval = call, {}, False, None
    item.flag, item.outcome, item.said = "", "", None
    if settled := call.settled:
        item.stage, item.outcome = "ended", settled.outcome
        item.flag = "repeat" if settled.repeat_of else "refused"
        item.said = CallResult(outcome=settled.outcome, text=as_text(settled.result), cause=settled.cause)
        return
    candidate = checking.latest
    assert candidate is not None
    stored = candidate.arguments.stored
    item.stage, item.input, item.shown, item.runs_as = "checked", {}, stored.masked, stored.masked_runs_as
    item.reservations = [each for each in candidate.reservations if each.kind != "lock"]
    item.amounts = _amounts(candidate)
    call.details.limits = []  # the batch shows their totals


def as_text(result: Any) -> str:
    return result if isinstance(result, str) else dumps(result)


def _amounts(candidate: Candidate) -> dict[str, Decimal]:
    """The numbers that are worth adding up. Those that count towards a limit come first."""
    policy, stored = candidate.tool.policy, candidate.arguments.stored
    summed = [limit.sum for limit in policy.limits]
    names = {policy.lock, *(policy.key.parameters if policy.key else ())}
    found = {}
    for name, value in sorted(candidate.arguments.values.items(), key=lambda each: each[0] not in summed):
        is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
        is_amount = name in summed or not (name in names or _NOT_AN_AMOUNT.search(name))
        is_secret = stored.masked.get(name) != stored.input.get(name)
        if is_number and is_amount and not is_secret and (amount := as_amount(abs(value))) is not None:
            found[name] = amount.copy_negate() if value < 0 else amount
    return found


def end(connection: Connection, runtime: Runtime, work: UnitOfWork, item: StoredItem, told: CallResult) -> None:
    """Ends an item that has no attempt under way. If it may have had one, the ledger's record takes precedence."""
    call, outcome = item.call, told.outcome
    is_known_to_ledger = item.stage != "checked" or item.tries or (outcome == "rejected" and call and not call.direct)
    if call and call.writes and is_known_to_ledger:
        caller = caller_of(call).model_copy(update={"revision": EVERY_REVISION})
        settled = end_call(connection, work, new_write(runtime, work.run, call), caller, told)
        if settled and settled.result != told.text:
            told = CallResult(outcome=settled.outcome, text=as_text(settled.result), cause=settled.cause)
    elif call:
        record_result(work, call, told)
    item.stage, item.outcome, item.said = "ended", told.outcome, told
