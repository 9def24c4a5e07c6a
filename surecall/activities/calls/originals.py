"""Keeping an MCP server's result as it came, for a session's caller."""

import asyncio
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import DBAPIError

from surecall.activities.calls.attempt import Attempt
from surecall.activities.calls.results import edit_note
from surecall.core.call import AttemptOutcome
from surecall.protocol.calls import Settled
from surecall.store import originals
from surecall.tools.sources.originals import masked, wanted

_SECONDS = 3


async def run_keeping_original(attempt: Attempt) -> AttemptOutcome:
    """It is stored last, so that the call's record never waits for it. Without it, the caller gets the plain value."""
    call, original = attempt.call, dict[str, Any]()
    wanted.set(original if call.request_id else None)
    outcome = await attempt.run()
    if original and isinstance(outcome, Settled) and outcome.outcome in ("ok", "failed"):
        original["result"] = masked(original["result"], attempt.secrets)
        original["needless_note"] = outcome.note.removesuffix(edit_note(call))  # that it is cut, or has files
        with suppress(DBAPIError, TimeoutError):
            write = attempt.store.write(originals.put, attempt.request.run.id, call.id, original)
            await asyncio.wait_for(write, _SECONDS)
    return outcome
