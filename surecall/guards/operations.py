"""Deciding whether a write fits its key and its limits. Both the checks and the ledger's claim use this."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Context, Decimal, InvalidOperation
from functools import reduce
from typing import Any, Literal

from surecall._utils.text import digest
from surecall.guards.canonical import canonical
from surecall.guards.grounding import comparable
from surecall.protocol.calls import ApprovalRule

USER = "ctx.user"

_DIGITS = 60  # the most digits that an amount may have on each side of the point
_EXACT = Context(prec=4 * _DIGITS)


@dataclass(frozen=True)
class OperationKey:
    name: str  # see `key_name`
    within: float | None = None
    again: ApprovalRule | None = None


@dataclass(frozen=True)
class Charge:
    """The amount that one write counts towards one limit."""

    scope: str  # a hash of the tenant, the limit and the values of `per`
    name: str
    per: dict[str, str]  # those values, as they may be shown
    amount: Decimal
    most: Decimal
    within: float | None = None
    beyond: ApprovalRule | None = None


@dataclass
class Operation:
    """The key, locks and shares of limits that a write reserves."""

    key: OperationKey | None = None
    charges: list[Charge] = field(default_factory=list)
    locks: list[str] = field(default_factory=list)
    lock_token: str = ""
    fingerprint: str = ""  # a hash of the tenant, the tool and all its arguments


@dataclass(frozen=True)
class KeyHolder:
    """The latest write that was made with a given key."""

    state: Literal["happened", "running", "in_doubt"]
    at: float  # when it happened; 0 until then
    effect_key: str
    run_id: str
    call_id: str


@dataclass(frozen=True)
class Usage:
    """A snapshot of what other writes have reserved."""

    now: float
    holder: KeyHolder | None = None
    used: Mapping[str, Decimal] = field(default_factory=dict)  # by scope
    # The part of `used` that is freed if recent writes fail.
    just_claimed: Mapping[str, Decimal] = field(default_factory=dict)


@dataclass(frozen=True)
class Obstacle:
    kind: Literal["busy", "duplicate", "outcome_unknown", "over_limit"]
    reason: str = ""  # an approval lifts this obstacle only if people were asked for this reason
    approval: ApprovalRule | None = None
    charge: Charge | None = None


def obstacles(operation: Operation, usage: Usage) -> Iterator[Obstacle]:
    key, holder = operation.key, usage.holder
    if key and holder:
        if holder.state != "happened":
            yield Obstacle("busy" if holder.state == "running" else "outcome_unknown")
        elif key.within is None or holder.at > usage.now - key.within:
            yield Obstacle("duplicate", f"again:{holder.effect_key}", key.again)
    for charge in operation.charges:
        excess = total([usage.used.get(charge.scope, Decimal(0)), charge.amount], minus=[charge.most])
        if excess > usage.just_claimed.get(charge.scope, 0):
            yield Obstacle("over_limit", f"beyond:{charge.name}", charge.beyond, charge)
        elif excess > 0:
            yield Obstacle("busy")


def key_name(tenant: str, tool: str, values: Mapping[str, Any]) -> str:
    """Names a key from its parameters' `values`.

    The name is a hash, because it is still stored after the run is pruned.
    """
    return digest("key", tenant, tool, [comparable(values[name]) for name in sorted(values)])


def as_amount(value: Any) -> Decimal | None:
    """Converts a value to a decimal. Returns None unless it is a non-negative number that can be added exactly."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | str):
        return None
    try:
        number = Decimal(repr(value) if isinstance(value, float) else value)
    except InvalidOperation:
        return None
    is_usable = number.is_finite() and number >= 0 and number.adjusted() < _DIGITS
    return number if is_usable and int(number.as_tuple().exponent) >= -_DIGITS else None


def total(amounts: Iterable[Decimal], minus: Iterable[Decimal] = ()) -> Decimal:
    """Adds amounts without rounding, whatever decimal precision a user's code has set."""
    return reduce(_EXACT.subtract, minus, reduce(_EXACT.add, amounts, Decimal(0)))


def plain_number(amount: Decimal) -> str:
    return str(canonical(amount))
