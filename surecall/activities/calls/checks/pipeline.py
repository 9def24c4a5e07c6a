"""The checks of a call, in their order. Every kind of call goes through this list, and a step refuses by raising."""

from collections.abc import Awaitable, Callable
from typing import get_args

from surecall.activities.calls.checks import earlier_writes, idempotency, operations, policy, previews, rules, values
from surecall.activities.calls.checks.candidate import Candidate, Occasion

_ALWAYS = get_args(Occasion)
_PLANNING: tuple[Occasion, ...] = ("proposal", "direct", "edit", "undo")
_RUNNING: tuple[Occasion, ...] = ("last_check", "resumed")
_NEW: tuple[Occasion, ...] = (*_PLANNING, "last_check")  # no attempt can have taken effect yet

# An earlier attempt may already have changed the facts, so a resumed write skips the business rules.
STEPS: list[tuple[Callable[[Candidate], Awaitable[None]], tuple[Occasion, ...]]] = [
    (rules.require_permission, _ALWAYS),
    (values.validate_input, _ALWAYS),
    (idempotency.identify, _PLANNING),
    (idempotency.require_unchanged, _RUNNING),
    (idempotency.answer_repeat, ("proposal", "direct")),
    (values.ground, ("proposal", "direct", "edit")),
    (idempotency.assign_key, ("proposal", "direct", "edit")),
    (operations.name_operation, _ALWAYS),
    (operations.take_locks, _RUNNING),
    (policy.ask_policies, (*_NEW, "review")),
    (operations.measure_limits, (*_NEW, "review")),
    (operations.require_room, _NEW),
    (rules.run_validate_hook, _NEW),
    (rules.find_approvers, (*_NEW, "review")),
    (idempotency.hold_back_after_doubt, _NEW),
    (values.ask_about_ungrounded, ("proposal",)),
    (operations.refuse_if_paused, _PLANNING),
    (previews.compute_preview, (*_NEW, "preview")),
    (rules.stop_dry_run, (*_PLANNING, *_RUNNING)),
    (earlier_writes.show_earlier_write, _PLANNING),
    (rules.require_approval, _RUNNING),
    (idempotency.remember, ("proposal", "direct", "edit")),
]


async def check(candidate: Candidate) -> None:
    for step, occasions in STEPS:
        if candidate.occasion in occasions and not candidate.is_decided:
            await step(candidate)
