"""The facts that an approver is shown, which must still hold when the write runs."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from surecall._utils.text import digest
from surecall.activities.calls.checks.candidate import Candidate
from surecall.activities.calls.checks.identity import salt_for
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.tools.shaping import as_json, preview

_FACTS: TypeAdapter[Any] = TypeAdapter(Any)


async def compute_preview(candidate: Candidate) -> None:
    hook, call = candidate.tool.policy.preview, candidate.call
    if hook is None or not (candidate.needs_people or candidate.trial):
        return
    value = await candidate.run_hook(hook)
    try:
        facts = as_json(dict(value) if isinstance(value, Mapping) else value, _FACTS)
    except Refusal:
        facts = None
    if not isinstance(facts, str | dict):
        raise Refusal("failed", f"The preview function of {call.tool} must return a text, or a mapping of plain facts.")
    candidate.preview_digest = digest(await salt_for(candidate), facts)
    shown, room = scrub(facts, candidate.arguments.stored.secrets), candidate.checking.room
    candidate.details.preview = preview(shown, room) if isinstance(shown, dict) else preview({"": shown}, room)[""]
    if call.preview_digest not in ("", candidate.preview_digest):
        candidate.details.previous_preview = call.details.preview
