"""Declaring a rate limit."""

import copy
import re
from typing import Literal

from surecall.protocol.errors import DeclarationError
from surecall.protocol.option_checks import require_count

_RATE = re.compile(r"\s*([1-9]\d*)\s*/\s*([1-9]\d*)?\s*([a-z]+)\s*", re.IGNORECASE)

_PERIODS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


class RateLimit:
    """A ceiling for one API across all workers: a rate such as `10/s` or `20/min`, calls in flight, or both.

    With `per="tenant"`, each tenant has a ceiling of its own.
    """

    def __init__(
        self, rate: str | None = None, *, in_flight: int | None = None, per: Literal["tenant"] | None = None
    ) -> None:
        if per not in (None, "tenant"):
            raise DeclarationError(f'per={per!r}: a rate limit is shared by all, or is per="tenant"')
        self.per = per
        self.calls, self.period, self.in_flight = 0, 0, in_flight
        if in_flight is not None:
            require_count("in_flight", in_flight, 1)
        if rate is not None:
            found = _RATE.fullmatch(str(rate))
            if not found or found[3].lower() not in _PERIODS:
                raise DeclarationError(f'{rate!r} is not a rate: write it like "10/s", "20/min", "1/5s" or "500/h"')
            self.calls, self.period = int(found[1]), int(found[2] or 1) * _PERIODS[found[3].lower()]

    def for_batches(self) -> "RateLimit":
        """Leaves a fifth to other calls, so that a conversation does not queue behind a batch."""
        share = copy.copy(self)
        share.calls = self.calls and max(1, self.calls * 4 // 5)
        share.in_flight = self.in_flight and max(1, self.in_flight * 4 // 5)
        return share


def as_rate_limit(limit: str | RateLimit) -> RateLimit:
    return limit if isinstance(limit, RateLimit) else RateLimit(limit)
