"""Checks of the durations, counts and names that declarations take."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

from surecall.protocol.errors import DeclarationError

Duration = float | timedelta

_LONGEST_SECONDS = 10 * 365 * 86400


def seconds(name: str, duration: Duration) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= _LONGEST_SECONDS:
        raise DeclarationError(f"{name}={duration!r}: give seconds or a timedelta, above zero and under ten years")
    return float(value)


def require_count(name: str, value: int, least: int, most: int = 10**12) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise DeclarationError(f"{name}={value!r}: give a whole number from {least} to {most:,}")


def require_number(name: str, value: float, least: float, most: float) -> None:
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if not is_number or not least <= float(value) <= most:
        raise DeclarationError(f"{name}={value!r}: give a number from {Decimal(str(least)):f} to {most:,}")


def require_names(name: str, values: Sequence[str]) -> None:
    if isinstance(values, str) or not all(isinstance(value, str) and value.strip() for value in values):
        raise DeclarationError(f'{name}={values!r}: give a list of names, such as {name}=["finance"]')
