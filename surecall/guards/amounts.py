"""Amounts that count towards a limit, in exact decimal arithmetic."""

from collections.abc import Iterable
from decimal import Context, Decimal, InvalidOperation
from functools import reduce
from typing import Any

from surecall.guards.canonical import canonical

_DIGITS = 60  # the most digits that an amount may have on each side of the point
_EXACT = Context(prec=4 * _DIGITS)


def as_amount(value: Any) -> Decimal | None:
    number = signed_amount(value)
    return number if number is not None and number >= 0 else None


def signed_amount(value: Any) -> Decimal | None:
    """Converts a value to a decimal. Returns None unless it is a number that can be added exactly."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | str):
        return None
    try:
        number = Decimal(repr(value) if isinstance(value, float) else value)
    except InvalidOperation:
        return None
    is_usable = number.is_finite() and number.adjusted() < _DIGITS
    return number if is_usable and int(number.as_tuple().exponent) >= -_DIGITS else None


def total(amounts: Iterable[Decimal], minus: Iterable[Decimal] = ()) -> Decimal:
    """Adds amounts without rounding, whatever decimal precision a user's code has set."""
    return reduce(_EXACT.subtract, minus, reduce(_EXACT.add, amounts, Decimal(0)))


def plain_number(amount: Decimal) -> str:
    return str(canonical(amount))
