"""What a write reserves: its key or else the guard against repeats, its locks, and its share of each limit."""

from collections import defaultdict
from decimal import Decimal
from typing import Any, Literal

from surecall._utils.text import digest, fold, size
from surecall.activities.calls.checks.candidate import Candidate
from surecall.activities.calls.checks.spellings import with_ids_respelt
from surecall.activities.keys import key_reservations, labels, require_few
from surecall.core.reservations import REPEAT_SECONDS, USER, Reservation, repeat_resource
from surecall.guards.amounts import as_amount, total
from surecall.guards.grounding import comparable
from surecall.guards.refusal import Refusal
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.option_checks import Duration, seconds
from surecall.protocol.reasons import reason
from surecall.tools.options import Limit, rule_of
from surecall.tools.parameter_paths import combinations, leaves, value_at
from surecall.tools.schema.fitting import without_defaults


async def reserve_operation(candidate: Candidate) -> None:
    """These depend only on the write's arguments. A renamed tool reserves them under each of its names."""
    call, policy, run, arguments = candidate.call, candidate.tool.policy, candidate.run, candidate.arguments
    if not call.writes:
        return
    names = candidate.runtime.deployment.lineage.names_of(candidate.tool.name)
    chosen = without_defaults(arguments.compared, arguments.stored.input, candidate.tool.parameters.position)
    candidate.fingerprint = digest(run.tenant, names[-1], chosen)
    if key := policy.key:
        rules = {"window": _window(key.within), "approval": rule_of(key.again) if key.again else None}
        keys = key_reservations(key.parameters, names, run.tenant, arguments.normalised, arguments.stored.secrets)
        candidate.reservations += [each.model_copy(update=rules) for each in keys]
    elif not call.undoes:
        window = 0 if policy.repeatable or call.direct else REPEAT_SECONDS
        # An agent's tool has no owner while that agent is the top one, so the last form names it in either place.
        owner = call.owner or next(iter(run.agents), candidate.runtime.agent.name)
        # What was chosen outlasts a new optional parameter, and the whole outlasts a changed default.
        forms = [(chosen, call.owner), (arguments.compared, call.owner), (with_ids_respelt(chosen), owner)]
        for scope in dict.fromkeys((digest(run.tenant, name, form), whose) for name in names for form, whose in forms):
            resource = repeat_resource(*scope, run.user, run.context)
            candidate.reservations.append(
                Reservation(kind="repeat", resource=resource, window=window, approval=ApprovalRule())
            )
    locks = [digest("validate", run.tenant, fold(run.user), name) for name in names if policy.validate]
    if path := policy.lock:
        values = dict.fromkeys(map(comparable, leaves(value_at(candidate.arguments.normalised, path))))
        require_few(path, len(values))
        locks += [digest("lock", run.tenant, path.rpartition(".")[2], value) for value in values]
    candidate.reservations += [Reservation(kind="lock", resource=each, approval=ApprovalRule()) for each in locks]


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
    summed = limit.sum if isinstance(limit.sum, str) else ""
    whole = await _number(candidate, limit, "sum") if callable(limit.sum) else Decimal(1)
    for row in combinations(candidate.arguments.normalised, [*paths, *filter(None, [summed])]):
        if summed and row[summed].is_of_empty_list:
            continue
        if (amount := as_amount(row[summed].value) if summed else whole) is None:
            raise Refusal("invalid_arguments", reason("not_an_amount", name=summed))
        per = {path: run.user if path == USER else row[path].value for path in limit.scope} | also_per
        spellings = [fold(value) if path == USER else comparable(value) for path, value in per.items()]
        resource = digest("limit", run.tenant, limit.name, spellings)
        amounts[resource][row[summed].position if summed else None] = amount
        scopes.setdefault(resource, per)
        require_few(", ".join(paths), len(scopes))
    if limit.sum:
        by_place = {place: amount for each in amounts.values() for place, amount in each.items()}
        candidate.facts.amounts[limit.name] = total(by_place.values())
    capacity = await _number(candidate, limit, "most")
    shared = Reservation(kind="limit", resource="", name=limit.name, capacity=capacity, window=_window(limit.within))
    beyond = rule_of(limit.beyond) if limit.beyond else None
    return [
        shared.model_copy(
            update={
                "resource": resource,
                "amount": total(amounts[resource].values()),
                "per": labels(per, candidate.arguments.stored.secrets),
                "approval": beyond,
            }
        )
        for resource, per in scopes.items()
    ]


async def _number(candidate: Candidate, limit: Limit, option: Literal["most", "sum"]) -> Decimal:
    given = getattr(limit, option)
    value = await candidate.run_hook(given) if callable(given) else given
    if isinstance(value, str) or (number := as_amount(value)) is None:
        raise Refusal("failed", f"The `{option}` function of the limit {limit.name} must return a number from 0 up.")
    return number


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
