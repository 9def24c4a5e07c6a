"""What a write reserves: its key or else the guard against repeats, its locks, and its share of each limit."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from surecall._utils.text import clip, digest, dumps, fold, size
from surecall.activities.calls.checks.candidate import Candidate, rule_of
from surecall.activities.calls.checks.spellings import with_ids_respelt
from surecall.core.reservations import REPEAT_SECONDS, USER, Reservation, key_resource, repeat_resource
from surecall.guards.amounts import as_amount, total
from surecall.guards.grounding import comparable
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.limits import MAX_RESERVATIONS
from surecall.protocol.option_checks import Duration, seconds
from surecall.protocol.reasons import reason
from surecall.tools.options import Key, Limit
from surecall.tools.parameter_paths import combinations, leaves, value_at


async def reserve_operation(candidate: Candidate) -> None:
    """These depend only on the write's arguments."""
    call, policy, run = candidate.call, candidate.tool.policy, candidate.run
    if not call.writes:
        return
    candidate.fingerprint = digest(run.tenant, call.tool, candidate.arguments.compared)
    if policy.key:
        candidate.reservations += _keys(candidate, policy.key)
    elif not call.undoes:
        alike = digest(run.tenant, call.tool, with_ids_respelt(candidate.arguments.compared))
        window = 0 if policy.repeatable or call.direct else REPEAT_SECONDS
        # An agent's tool has no owner while that agent is the top one, so the second names it in either place.
        owner = call.owner or next(iter(run.agents), candidate.runtime.agent.name)
        for scope in dict.fromkeys([(candidate.fingerprint, call.owner), (alike, owner)]):
            resource = repeat_resource(*scope, run.user, run.context)
            candidate.reservations.append(
                Reservation(kind="repeat", resource=resource, window=window, approval=ApprovalRule())
            )
    locks = [digest("validate", run.tenant, fold(run.user), call.tool)] if policy.validate else []
    if path := policy.lock:
        values = dict.fromkeys(map(comparable, leaves(value_at(candidate.arguments.normalised, path))))
        _require_few(path, len(values))
        locks += [digest("lock", run.tenant, path.rpartition(".")[2], value) for value in values]
    candidate.reservations += [Reservation(kind="lock", resource=each, approval=ApprovalRule()) for each in locks]


def _keys(candidate: Candidate, key: Key) -> Iterator[Reservation]:
    """A key on a list holds each item, and the list as a whole."""
    arguments, tenant, tool = candidate.arguments.normalised, candidate.run.tenant, candidate.tool.name
    whole = {path: value_at(arguments, path) for path in key.parameters}
    if all(value is None for value in whole.values()):
        raise Refusal("invalid_arguments", f"Give {' or '.join(whole)}: it tells one {tool} from another.")
    resources: dict[str, dict[str, str]] = {key_resource(tenant, tool, whole): {}}
    for row in combinations(arguments, key.parameters):
        item = {path: leaf.value for path, leaf in row.items()}
        if any(value is not None for value in item.values()):
            listed = {path: leaf.value for path, leaf in row.items() if leaf.position}
            resources.setdefault(key_resource(tenant, tool, item), _labels(candidate, listed))
            _require_few(", ".join(listed), len(resources) - 1)
    again = rule_of(key.again) if key.again else None
    for resource, per in resources.items():
        yield Reservation(kind="key", resource=resource, window=_window(key.within), approval=again, per=per)


async def reserve_limits(candidate: Candidate) -> None:
    arguments, shares = candidate.arguments, list[Reservation]()
    for limit in candidate.tool.policy.limits:
        shares += await _shares(candidate, limit, {})
    for path, condition, value in arguments.conditions if not candidate.call.undoes else ():
        if isinstance(condition, Limit):
            shares += await _shares(candidate, condition, {path.partition(".")[0]: value})
    candidate.reservations += {each.resource: each for each in shares}.values()


async def _shares(candidate: Candidate, limit: Limit, also_per: dict[str, Any]) -> list[Reservation]:
    """Each value of `per` has one total, also where the values stand in a list."""
    run, paths = candidate.run, [path for path in limit.scope if path != USER]
    amounts, scopes = defaultdict[str, dict[object, Decimal]](dict), dict[str, dict[str, Any]]()
    for row in combinations(candidate.arguments.normalised, [*paths, *filter(None, [limit.sum])]):
        if limit.sum and row[limit.sum].is_of_empty_list:
            continue
        if (amount := as_amount(row[limit.sum].value) if limit.sum else Decimal(1)) is None:
            raise Refusal("invalid_arguments", reason("not_an_amount", name=limit.sum))
        per = {path: run.user if path == USER else row[path].value for path in limit.scope} | also_per
        spellings = [fold(value) if path == USER else comparable(value) for path, value in per.items()]
        resource = digest("limit", run.tenant, limit.name, spellings)
        amounts[resource][row[limit.sum].position if limit.sum else None] = amount
        scopes.setdefault(resource, per)
        _require_few(", ".join(paths), len(scopes))
    most = await candidate.run_hook(limit.most) if callable(limit.most) else limit.most
    if isinstance(most, str) or (capacity := as_amount(most)) is None:
        raise Refusal("failed", f"The `most` function of the limit {limit.name} must return a number from 0 up.")
    shared = Reservation(kind="limit", resource="", name=limit.name, capacity=capacity, window=_window(limit.within))
    beyond = rule_of(limit.beyond) if limit.beyond else None
    return [
        shared.model_copy(
            update={
                "resource": resource,
                "amount": total(amounts[resource].values()),
                "per": _labels(candidate, per),
                "approval": beyond,
            }
        )
        for resource, per in scopes.items()
    ]


async def list_in_history(candidate: Candidate) -> None:
    """A resource is an unsalted hash, from which a secret could be guessed. So none that stands for one is listed."""
    call, stored, key = candidate.call, candidate.arguments.stored, candidate.tool.policy.key
    room, call.reserves = candidate.checking.room, []
    for each in sorted(candidate.reservations, key=lambda each: each.kind != "limit"):
        paths = {"key": key.parameters if key else (), "limit": each.per}.get(each.kind, stored.input)
        is_public = not stored.secrets or all(value_at(stored.masked, it) == value_at(stored.input, it) for it in paths)
        unneeded = {"approval", "ignores", *(["per"] if each.kind == "key" else [])}
        listed = each.model_dump(mode="json", exclude_defaults=True, exclude=unneeded)
        if is_public and (room := room - size(listed)) >= 0:
            call.reserves.append(listed)
        elif each.kind != "lock":
            call.reserves_more = True


def _window(within: Duration | None) -> float | None:
    return None if within is None else seconds("within", within)


def _labels(candidate: Candidate, values: dict[str, Any]) -> dict[str, str]:
    masked = scrub(values, candidate.arguments.stored.secrets)
    return {path: clip(value if isinstance(value, str) else dumps(value), 256) for path, value in masked.items()}


def _require_few(path: str, count: int) -> None:
    if count > MAX_RESERVATIONS:
        raise Refusal("invalid_arguments", f"{path}: one call may name at most {MAX_RESERVATIONS:,}.")
