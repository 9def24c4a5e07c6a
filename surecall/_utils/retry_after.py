"""How long an HTTP reply asks its caller to wait."""

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    try:
        moment = parsedate_tz(headers.get("retry-after", ""))
        return max(mktime_tz(moment) - time.time(), 0) if moment else None
    except (ValueError, OverflowError):
        return None
