"""The SDK reads every number as a float, so one that it would round is noted before the SDK gets the message."""

import json

from surecall._utils.text import fits_a_float

ROUNDED = "surecall/rounded"


def with_rounding_noted(message: str | bytes) -> str | None:
    """The message with the key `ROUNDED` in its `_meta`, or None if it has no such number."""
    rounded = []

    def read(number: str) -> float:
        if fits_a_float(number):
            return float(number)
        rounded.append(number)
        return 0

    try:
        parsed = json.loads(message, parse_float=read)
        if not rounded or parsed["method"] != "tools/call":
            return None
        parsed["params"]["_meta"] = {**(parsed["params"].get("_meta") or {}), ROUNDED: True}
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):  # the SDK says what is wrong with it
        return None
    return json.dumps(parsed) + "\n"
