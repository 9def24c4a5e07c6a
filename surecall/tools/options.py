"""What a tool's declaration can say, beyond its signature."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from surecall.protocol.errors import DeclarationError
from surecall.protocol.limits import MAX_SHOWN_CHARS
from surecall.protocol.option_checks import Duration, require_count, require_names, seconds
from surecall.protocol.payloads import Effect

Hook = Callable[..., Any]
"""A `def` or `async def` that is given, by name, `ctx` and those of the tool's arguments that it asks for."""


@dataclass(frozen=True)
class Approval:
    """Who releases a call. With no `approvers`, the user's own confirmation is enough."""

    approvers: Sequence[str] = ()
    quorum: int = 1
    expires: Duration | None = None

    def __post_init__(self) -> None:
        require_names("approvers", self.approvers)
        require_count("quorum", self.quorum, 1, 100)
        if self.quorum > 1 and not self.approvers:
            raise DeclarationError(f'quorum={self.quorum} needs roles to count: add approvers=["finance"]')
        if self.expires is not None:
            seconds("expires", self.expires)


@dataclass(frozen=True)
class Example:
    """A request in a user's words, for the router, and the arguments that it calls for, for the model."""

    request: str
    arguments: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Undo:
    """How a write is taken back. `function` may also ask for `result`, what the write returned, as JSON."""

    function: Hook
    needs_approval: bool = True  # the write's own approval, where it has one
    idempotent: bool = False


@dataclass(frozen=True)
class Routing:
    group: str | None = None
    needs: Sequence[str] = ()
    pinned: bool = False

    def __post_init__(self) -> None:
        require_names("needs", self.needs)


class ToolOptions(TypedDict, total=False):
    """The keywords of `@tool` besides `effect`; `ToolPolicy` has their defaults."""

    timeout: Duration
    retries: int
    api: str | None
    roles: Sequence[str]
    validate: Hook | None
    approval: Approval | Hook | None
    idempotent: bool
    repeatable: bool
    check: Hook | None
    settles_after: Duration | None
    undo: Undo | None
    trusted: bool
    max_chars: int
    max_items: int | None
    examples: Sequence[Example]
    errors: Sequence[str]
    routing: Routing


@dataclass(frozen=True)
class ToolPolicy:
    effect: Effect
    timeout: Duration = 30
    retries: int = 2
    api: str | None = None
    roles: Sequence[str] = ()
    validate: Hook | None = None
    approval: Approval | Hook | None = None
    idempotent: bool = False
    repeatable: bool = False
    check: Hook | None = None
    settles_after: Duration | None = None
    undo: Undo | None = None
    trusted: bool = True
    max_chars: int = 12_000
    max_items: int | None = None
    examples: Sequence[Example] = ()
    errors: Sequence[str] = ()
    routing: Routing = Routing()

    def __post_init__(self) -> None:
        if self.effect not in ("read", "write", "dangerous"):
            raise DeclarationError(
                f'effect={self.effect!r}: say effect="read", "write", or "dangerous" (a write that needs approval)'
            )
        seconds("timeout", self.timeout)
        require_count("retries", self.retries, 0, 100)
        require_count("max_chars", self.max_chars, 200, MAX_SHOWN_CHARS)
        if self.max_items is not None:
            require_count("max_items", self.max_items, 1)
        require_names("roles", self.roles)
        require_names("errors", self.errors)
        if not all(isinstance(example, Example) for example in self.examples):
            raise DeclarationError('give examples=[Example("a request", {"argument": "value"})]')
        self._require_consistent_writes()

    def _require_consistent_writes(self) -> None:
        if self.effect != "dangerous" and isinstance(self.approval, Approval):
            raise DeclarationError('a tool that always needs approval has effect="dangerous"')
        for name in ("approval", "repeatable", "check", "undo"):
            if self.effect == "read" and getattr(self, name):
                raise DeclarationError(f'{name} is for writes: remove it, or say effect="write"')
        if self.undo is not None and not isinstance(self.undo, Undo):
            raise DeclarationError("give undo=Undo(function)")
        if self.settles_after is not None:
            seconds("settles_after", self.settles_after)
            if self.check is None:
                raise DeclarationError("settles_after says when `check` can be believed: add check=function")
