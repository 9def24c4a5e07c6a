"""What a tool, a hook or a validator is told about its call."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, cast
from zoneinfo import ZoneInfo

from typing_extensions import TypeVar

Deps = TypeVar("Deps", default=Any, covariant=True)


@dataclass(frozen=True)
class ToolContext(Generic[Deps]):
    """Given to a parameter of this type. The model never sees it."""

    user: str = ""
    roles: tuple[str, ...] = ()
    run_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""  # the same for every attempt at one write
    attempt: int = 1
    timezone: ZoneInfo = ZoneInfo("UTC")  # noqa: RUF009 - immutable
    deadline: datetime | None = None  # with `settles_after`: this attempt must not land later
    tenant: str = ""
    context: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)  # the request's
    deps: Deps = field(default=cast(Any, None), repr=False, hash=False)  # what the agent's lifespan yields
