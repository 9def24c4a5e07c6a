"""When to remind people of a call that waits."""

from collections.abc import Sequence

from surecall.protocol.calls import ApprovalRule, OpenWait
from surecall.protocol.payloads import Notice

_MOST_REMINDERS = 100
_ROUNDING = 0.001


def next_notice(rules: Sequence[ApprovalRule], wait: OpenWait) -> float | None:
    """Returns when the next notice is due, in seconds from the start of the wait."""
    times = [rule.escalate_after for rule in rules if rule.escalate_after and rule.escalate_after > wait.noticed]
    if wait.notices < _MOST_REMINDERS:
        times += [((wait.noticed + _ROUNDING) // rule.remind + 1) * rule.remind for rule in rules if rule.remind]
    return min(times, default=None)


def take_notice(rules: Sequence[ApprovalRule], wait: OpenWait) -> Notice:
    """Returns the notice that is due now. Several that fell due while no worker was running become one."""
    escalates = any(wait.noticed < (rule.escalate_after or 0) <= wait.waited for rule in rules)
    wait.noticed, wait.notices = wait.waited, wait.notices + 1
    return "escalation" if escalates else "reminder"
