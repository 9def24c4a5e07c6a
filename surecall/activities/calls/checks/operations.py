"""The checks of a business operation: its lock, its key, its limits, and the pause switch."""

from decimal import Decimal
from typing import Any

from sqlalchemy import Connection
from temporalio import activity

from surecall._utils.text import clip, digest, dumps, fold
from surecall.activities.calls.checks import earlier_writes
from surecall.activities.calls.checks.candidate import Candidate, MustWait, run_user_code
from surecall.activities.calls.checks.rules import rule_of
from surecall.guards.grounding import comparable
from surecall.guards.operations import (
    USER,
    Charge,
    OperationKey,
    Usage,
    as_amount,
    key_name,
    obstacles,
    plain_number,
    total,
)
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.limits import MAX_LOCKS
from surecall.protocol.messages import CALL_SLACK_SECONDS
from surecall.protocol.option_checks import seconds
from surecall.protocol.payloads import LimitUse
from surecall.store import executions, holds, ledger, locks, pauses, runs
from surecall.store.database import new_id
from surecall.tools.declaration import bind_hook
from surecall.tools.operations import leaves, value_at
from surecall.tools.options import Limit

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


async def name_operation(candidate: Candidate) -> None:
    """Computes the write's key and locks, which depend only on its arguments."""
    policy, operation, run, name = candidate.tool.policy, candidate.operation, candidate.run, candidate.tool.name
    if not candidate.call.writes:
        return
    operation.fingerprint = digest(run.tenant, name, candidate.comparable)
    if key := policy.key:
        values = {path: value_at(candidate.canonical, path) for path in key.parameters}
        if all(value is None for value in values.values()):
            raise Refusal("invalid_arguments", f"Give {' or '.join(values)}: it tells one {name} from another.")
        within = None if key.within is None else seconds("within", key.within)
        again = rule_of(key.again) if key.again else None
        operation.key = OperationKey(key_name(run.tenant, name, values), within, again)
    if path := policy.lock:
        locked = {comparable(value) for value in leaves(value_at(candidate.canonical, path))}
        if len(locked) > MAX_LOCKS:
            raise Refusal("invalid_arguments", f"{path}: one call may name at most {MAX_LOCKS:,}.")
        operation.locks = [digest("lock", run.tenant, path.rpartition(".")[2], value) for value in locked]
    # Child agents run in other workflows, so this needs a lock.
    if policy.validate and (run.via or candidate.batch.runtime.children):
        operation.locks.append(digest("validate", run.root_id, name))


async def take_locks(candidate: Candidate) -> None:
    operation, call = candidate.operation, candidate.call
    if operation.locks:
        write = {"effect_key": call.key, "token": new_id("l"), "tenant": candidate.run.tenant}
        if not await candidate.store.write(locks.take, operation.locks, write, call.hook_seconds + CALL_SLACK_SECONDS):
            await _abandon_orphans(candidate)
            raise MustWait
        operation.lock_token = write["token"]


async def _abandon_orphans(candidate: Candidate) -> None:
    """Frees the locks of runs that were terminated, and so could not release them."""
    store = candidate.store
    for key in await store.read(locks.in_doubt, candidate.operation.locks):
        if (write := await store.read(ledger.get, key)) and not write.call.undoes:  # an undo outlives its run
            run = await store.read(runs.get, write.run_id)
            execution = await executions.last_execution(activity.client(), *run.execution)
            if execution and not executions.is_running(execution):
                await store.write(ledger.abandon, key)


async def measure_limits(candidate: Candidate) -> None:
    candidate.operation.charges = [await _charge(candidate, limit) for limit in candidate.tool.policy.limits]


async def _charge(candidate: Candidate, limit: Limit) -> Charge:
    run, most = candidate.run, limit.most
    amounts = (
        [Decimal(1)] if limit.sum is None else list(map(as_amount, leaves(value_at(candidate.canonical, limit.sum))))
    )
    if None in amounts:
        raise Refusal("invalid_arguments", f"{limit.sum} counts towards a limit, so it must be a number from 0 up.")
    if callable(most):
        most = await run_user_code(bind_hook(most, candidate.ctx, candidate.values))
    if isinstance(most, str) or (ceiling := as_amount(most)) is None:
        raise Refusal("failed", f"The `most` function of the limit {limit.name} must return a number from 0 up.")
    per = {path: run.user if path == USER else value_at(candidate.canonical, path) for path in limit.scope}
    spellings = [fold(value) if path == USER else comparable(value) for path, value in per.items()]
    return Charge(
        digest("limit", run.tenant, limit.name, spellings),
        limit.name,
        {path: _label(scrub(value, candidate.arguments.secrets)) for path, value in per.items()},
        total(filter(None, amounts)),
        ceiling,
        None if limit.within is None else seconds("within", limit.within),
        rule_of(limit.beyond) if limit.beyond else None,
    )


def _label(value: Any) -> str:
    return clip(value if isinstance(value, str) else dumps(value), 256)


async def require_room(candidate: Candidate) -> None:
    """Refuses early what the claim would certainly refuse.

    The claim applies the same rule again, and has the last word.
    """
    operation = candidate.operation
    if not (operation.key or operation.charges) or (usage := await candidate.store.read(_usage, candidate)) is None:
        return
    for obstacle in obstacles(operation, usage):
        if obstacle.kind == "busy":
            if candidate.occasion == "last_check":
                raise MustWait
        elif obstacle.approval:
            candidate.demands[obstacle.reason] = obstacle.approval
        elif obstacle.charge:
            raise Refusal("over_limit", _over_limit(obstacle.charge, usage))
        else:
            assert usage.holder is not None
            raise await earlier_writes.refusal(candidate, usage.holder)
    if usage.holder and usage.holder.state == "happened":
        candidate.holder = usage.holder
    candidate.briefing.limits = [
        LimitUse(name=each.name, most=each.most, used=usage.used.get(each.scope, Decimal(0)), amount=each.amount)
        for each in operation.charges
    ]


def _usage(connection: Connection, candidate: Candidate) -> Usage | None:
    """Reads what other writes have reserved. Returns None if this very write was claimed before, as after a reset."""
    usage = holds.usage(connection, candidate.operation)
    return None if holds.names_held_by(connection, candidate.call.key) else usage


def _over_limit(charge: Charge, usage: Usage) -> str:
    used = usage.used.get(charge.scope, Decimal(0))
    scope = "".join(" for this user" if path == USER else f" for this {path}" for path in charge.per)
    window = ""
    if charge.within:
        unit, size = next((each for each in _UNITS if charge.within % each[1] == 0), _UNITS[-1])
        window = f" within {charge.within / size:g} {unit}{'' if charge.within == size else 's'}"
    return (
        f'The limit "{charge.name}" allows {plain_number(charge.most)}{scope}{window}. {plain_number(used)} of that is '
        f"used, and this call needs {plain_number(charge.amount)}, so it did not run. "
        "Tell the user, and do not split it into smaller calls."
    )


def paused(tool: str) -> Refusal:
    return Refusal("paused", f"An operator has paused {tool}, so it did not run. Tell the user to try again later.")


async def refuse_if_paused(candidate: Candidate) -> None:
    """Refuses a paused write before anyone is asked about it.

    Other writes are stopped at their claim, with no extra query.
    """
    call, run = candidate.call, candidate.run
    if call.writes and (candidate.needs_people or run.dry_run):
        scope = pauses.covering([*run.agents, candidate.batch.runtime.agent.name], call.tool, run.tenant)
        if await candidate.store.read(pauses.is_paused, scope):
            raise paused(call.tool)
