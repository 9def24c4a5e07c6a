"""The checks of a call, in their order. Every way in goes through this list, and a step refuses by raising."""

from collections.abc import Awaitable, Callable
from typing import get_args

from surecall.activities.calls.checks import idempotency, rules, values
from surecall.activities.calls.checks.candidate import Candidate, Occasion

_ALWAYS = get_args(Occasion)
_PLANNING: tuple[Occasion, ...] = ("proposal", "direct", "edit", "undo")
_RUNNING: tuple[Occasion, ...] = ("last_check", "resumed")

# An attempt that may have landed has changed the world, so a resumed write skips the business rules.
STEPS: list[tuple[Callable[[Candidate], Awaitable[None]], tuple[Occasion, ...]]] = [
    (rules.require_permission, _ALWAYS),
    (values.validate_input, _ALWAYS),
    (idempotency.identify, _PLANNING),
    (idempotency.require_unchanged, _RUNNING),
    (idempotency.answer_repeat, ("proposal", "direct")),
    (values.ground, ("proposal", "direct", "edit")),
    (rules.run_validate_hook, ("proposal", "direct", "edit", "last_check")),
    (rules.find_approvers, (*_PLANNING, "last_check")),
    (idempotency.hold_back_after_doubt, ("proposal", "direct", "edit", "last_check")),
    (rules.require_approval, _RUNNING),
    (idempotency.assign_key, ("proposal", "direct", "edit")),
]


async def check(candidate: Candidate) -> None:
    for step, occasions in STEPS:
        if candidate.occasion in occasions and not candidate.is_decided:
            await step(candidate)
