"""Which tools a run's user may use."""

from collections.abc import Sequence

from surecall._utils.text import fold
from surecall.protocol.payloads import Effect
from surecall.protocol.reasons import Reason, reason
from surecall.protocol.runs import Principal


def shares_a_role(wanted: Sequence[str], held: Sequence[str]) -> bool:
    return bool(set(map(fold, wanted)) & set(map(fold, held)))


def forbidden(tool: str, effect: Effect, roles: Sequence[str], principal: Principal) -> Reason | None:
    """Returns the reason why a run may not use a tool with this effect and these roles, or None if it may."""
    if principal.read_only and effect != "read":
        return reason("read_only", tool=tool)
    if roles and not shares_a_role(roles, principal.roles):
        return reason("needs_role", tool=tool, roles=" or ".join(roles))
    return None
