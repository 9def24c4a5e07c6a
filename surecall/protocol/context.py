"""What a tool, a hook or a validator is told about its call."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo


@dataclass(frozen=True)
class ToolContext:
    """Given to a parameter of this type. The model never sees it."""

    user: str = ""
    roles: tuple[str, ...] = ()
    run_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""  # the same for every attempt at one write
    attempt: int = 1
    timezone: ZoneInfo = ZoneInfo("UTC")  # noqa: RUF009 - immutable
    deadline: datetime | None = None  # with `settles_after`: this attempt must not land later
