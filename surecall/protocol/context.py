"""What a tool, a hook or a validator is told about its call."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, cast
from zoneinfo import ZoneInfo

from typing_extensions import TypeVar

from surecall.protocol.payloads import Effect, Outcome

Deps = TypeVar("Deps", default=Any, covariant=True)


@dataclass(frozen=True)
class ToolContext(Generic[Deps]):
    """Facts about a call. A tool gets them through a parameter of this type, which the model never sees."""

    user: str = ""
    roles: tuple[str, ...] = ()
    run_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""  # the same for every attempt at one write
    attempt: int = 1
    timezone: ZoneInfo = ZoneInfo("UTC")  # noqa: RUF009 - immutable
    deadline: datetime | None = None  # with `settles_after`: this attempt must not take effect later
    tenant: str = ""
    context: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)  # the request's
    deps: Deps = field(default=cast(Any, None), repr=False, hash=False)  # what the agent's lifespan yields


@dataclass(frozen=True)
class EndedCall:
    """An earlier call as the audit has it, in JSON's types and with secrets masked. Each access gives a fresh copy."""

    tool: str
    outcome: Outcome
    _arguments: str = field(repr=False)
    _result: str = field(repr=False)
    is_write: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(json.loads(self._arguments))

    @property
    def result(self) -> Any:
        """What the model was shown. For a failure, that is the message."""
        try:
            return json.loads(self._result) if self.outcome == "ok" else self._result
        except (ValueError, RecursionError):
            return self._result


@dataclass(frozen=True)
class ProposedCall:
    """What an agent's `policy` is asked about."""

    tool: str
    effect: Effect
    arguments: Mapping[str, Any]  # validated, as the tool would get them
    earlier: Sequence[EndedCall] = ()
    after_untrusted: bool = False  # the run has read a result that is not trusted
