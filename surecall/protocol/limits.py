"""The limits on sizes and counts. Input that exceeds one is refused at once."""

from typing import Any

MAX_REQUEST_BYTES = 1024 * 1024  # of a request or a signal
MAX_ARGUMENT_BYTES = 1024 * 1024  # all the calls of one reply together
MAX_CONTEXT_BYTES = 16 * 1024  # of a request's `context`
MAX_HISTORY_LINES = 2000  # of a request's `history`
MAX_ATTACHMENTS = 20  # of one message or result, and of all that a model is shown at once
MAX_ATTACHED_BYTES = 15_000_000  # counted like MAX_ATTACHMENTS. As Base64, it fits the 20 MB that every provider takes
MAX_NESTING = 64  # of arguments, or of a result
MAX_CALLS_IN_REPLY = 128  # past it, the model is asked again
MAX_BATCH_ITEMS = 100_000  # of a batch that code starts
MAX_BATCH_BYTES = 30_000_000  # they pass through one history, which Temporal ends at 50 MB
MAX_PROPOSED_ITEMS = 1000  # of a batch that a model proposes
MAX_RESULT_BYTES = 100 * 1024 * 1024  # of a tool's result
PART_BYTES = 1024 * 1024  # a long list is stored in parts of at least this size, but for the last
MAX_FILE_BYTES = 50_000_000  # of tools, cases or MCP servers
HOOK_SECONDS = 10  # for each validator or hook that checks a call
MAX_HOOKS = 24  # validators and hooks for one call
MAX_RESERVATIONS = 1000  # of one write, for each of its key, its lock and its limits
MAX_SHOWN_CHARS = 60_000  # of one result; escaped as JSON it still fits a payload

# How the 512 KiB of one Temporal payload are divided.
INLINE_ARGUMENT_BYTES = 16_000  # of one call
INLINE_REPLY_BYTES = 100_000  # of all the calls of one reply
INLINE_RECORD_BYTES = 240_000  # of a run's list of calls
INLINE_ANSWER_BYTES = 100_000
INLINE_WRITE_BYTES = 200_000  # of a run's list of writes; past half of it, they are listed without arguments
OUTPUT_PAGE_BYTES = 250_000  # of a large output, which is escaped once more
MAX_OUTPUT_PAGES = 60  # in one history, which Temporal ends at 50 MB
MAX_FAILED_WRITES = 400  # each stays listed in the result, so a run ends at this many


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    return True
