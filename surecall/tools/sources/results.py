"""What another program answered, as the plain value that a tool of one's own would return."""

import math
from decimal import Decimal
from typing import Any

from surecall._utils.text import structured
from surecall.tools.schema.decoding import unique_keys

NO_OUTPUT = "Done, with no output."


def left_out(mime_type: str | None, base64: str) -> dict[str, Any]:
    return {"mime_type": mime_type, "bytes": len(base64.rstrip("=")) * 3 // 4, "note": "binary content is not shown"}


def as_data(text: str) -> Any:
    """An object or a list becomes data, so that it can be paged, unless that would change it. A lone `1.10` is text."""
    return structured(text, parse_constant=_exact_number, parse_float=_exact_number, object_pairs_hook=unique_keys)


def _exact_number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number) or Decimal(repr(number)) != Decimal(text):
        raise ValueError("a float cannot hold it")
    return number
