"""Telling the 409 of a request that is still running from the 409 of a refusal."""

import re
from collections.abc import Mapping

# Stripe's code, PayPal's, and the words of the IETF's draft on Idempotency-Key and of others.
IN_PROGRESS = re.compile(
    r"idempotency_key_in_use|in.progress request|(?:request|idempoten)[^.\n]{0,80}?"
    r"(?:in.progress|in.flight|outstanding|being processed|still (?:process|runn)ing)",
    re.IGNORECASE,
)


def is_in_progress(status: int | None, headers: Mapping[str, str], body: str) -> bool:
    asks_again = "retry-after" in headers or headers.get("stripe-should-retry") == "true"
    return status == 409 and (asks_again or IN_PROGRESS.search(body[:4000]) is not None)
