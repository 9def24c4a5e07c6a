"""What another program answered, as the plain value that a tool of one's own would return."""

import re
from typing import Any

from surecall._utils.in_progress import IN_PROGRESS
from surecall._utils.text import fits_a_float, structured
from surecall.protocol.errors import OutcomeUnknown, ToolError
from surecall.tools.schema.decoding import unique_keys

NO_OUTPUT = "Done, with no output."
# Programs report every exception as they report a refusal, in words alone. These are no refusals.
_MAY_HAVE_RUN = re.compile(
    r"\b(?:HTTP(?: Error)?|status(?:[ _]?code)?|server error)\W{1,3}5\d\d\b|\b5\d\d server error"
    r"|(?:internal|fatal)[ _](?:server[ _])?error|bad gateway|service[ _]unavailable|gateway time"
    r"|timed out|read ?timeout|connection (?:reset|aborted)|server disconnected|ECONNRESET|socket hang up"
    r"|Expecting value: line|is not valid JSON|output validation error"
    # Bugs, in the words of Python, JavaScript, Java and Go.
    r"|Traceback \(most|\b(?:Key|Attribute|Index|Type|Reference)Error\b|tool \S+: '\w+'\Z|object (?:has no|is not) \w+"
    r"|index out of range|division by zero|Cannot (?:read|set) propert|is not a function|NullPointer|\bpanic\b"
    rf"|{IN_PROGRESS.pattern}",
    re.IGNORECASE,
)
_READ_CHARS = 2000


def reported_failure(text: str) -> ToolError:
    """A read has failed. So has a write, unless the words leave room for its effect."""
    error = ToolError(text)
    error.__cause__ = OutcomeUnknown(text) if _MAY_HAVE_RUN.search(text[:_READ_CHARS]) else None
    return error


def left_out(mime_type: str | None, base64: str) -> dict[str, Any]:
    return {"mime_type": mime_type, "bytes": len(base64.rstrip("=")) * 3 // 4, "note": "binary content is not shown"}


def as_data(text: str) -> Any:
    """An object or a list becomes data, so that it can be paged, unless that would change it. A lone `1.10` is text."""
    return structured(text, parse_constant=_exact_number, parse_float=_exact_number, object_pairs_hook=unique_keys)


def _exact_number(text: str) -> float:
    if not fits_a_float(text):
        raise ValueError("a float cannot hold it")
    return float(text)
