"""The checks of a call, in their order. Every kind of call goes through this list, and a step refuses by raising."""

from collections.abc import Awaitable, Callable
from typing import get_args

from surecall.activities.calls.checks import (
    conflicts,
    dry_runs,
    earlier_writes,
    identity,
    policy,
    previews,
    repeats,
    reserving,
    rules,
    values,
)
from surecall.activities.calls.checks.candidate import Candidate, Stage

_ALWAYS = get_args(Stage)
_PROPOSED: tuple[Stage, ...] = ("proposal", "direct", "edit")
_PLANNING: tuple[Stage, ...] = (*_PROPOSED, "undo")
_RUNNING: tuple[Stage, ...] = ("last_check", "recovery")
_NEW: tuple[Stage, ...] = (*_PLANNING, "last_check", "recheck")  # no attempt can have taken effect yet

# An earlier attempt may already have changed the facts, so a write in doubt skips the business rules.
STEPS: list[tuple[Callable[[Candidate], Awaitable[None]], tuple[Stage, ...]]] = [
    (rules.require_permission, _ALWAYS),
    (values.validate_input, _ALWAYS),
    (identity.identify, _PLANNING),
    (identity.require_unchanged, _RUNNING),
    (repeats.refuse_what_was_refused, ("proposal", "direct")),
    (repeats.find_write, _PROPOSED),
    (values.ground, _PROPOSED),
    (reserving.reserve_operation, (*_NEW, "review")),
    (conflicts.take_locks, ("last_check",)),
    (policy.ask_policies, (*_NEW, "review")),
    (reserving.reserve_limits, (*_NEW, "review")),
    (reserving.list_in_history, _PLANNING),
    (conflicts.require_room, _NEW),
    (rules.run_validate_hook, _NEW),
    (rules.find_approvers, (*_NEW, "review")),
    (conflicts.refuse_unattended_repeat, _NEW),
    (repeats.hold_back_after_doubt, _NEW),
    (conflicts.refuse_if_paused, _PLANNING),
    (previews.compute_preview, (*_NEW, "preview")),
    (repeats.remember, _PROPOSED),
    (dry_runs.stop_dry_run, ("proposal", "direct", "undo", *_RUNNING)),
    (earlier_writes.show_earlier_write, _NEW),
    (rules.require_approval, _RUNNING),
]


async def check(candidate: Candidate) -> None:
    for step, stages in STEPS:
        if candidate.stage in stages and not candidate.is_decided:
            await step(candidate)
