"""What a tool's declaration can say, beyond its signature."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypedDict

from surecall.core.reservations import USER
from surecall.guards.amounts import as_amount, total
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.errors import DeclarationError
from surecall.protocol.limits import MAX_SHOWN_CHARS
from surecall.protocol.option_checks import Duration, require_count, require_names, seconds
from surecall.protocol.payloads import Effect

_KEY_LIFE = 3600  # less than any payment service is known to keep a key
Hook = Callable[..., Any]
"""A `def` or `async def` that is given, by name, `ctx` and those of the tool's arguments that it asks for."""


@dataclass(frozen=True)
class Approval:
    """Who releases a call. With no `approvers`, the user's own confirmation is enough."""

    approvers: Sequence[str] = ()  # roles
    quorum: int = 1  # how many different people must approve
    expires: Duration | None = None  # None takes the agent's `approval_timeout`
    remind: Duration | None = None  # how often the notifiers are told again
    escalate_after: Duration | None = None
    escalate_to: Sequence[str] = ()  # roles that may then decide as well

    def __post_init__(self) -> None:
        require_names("approvers", self.approvers)
        require_count("quorum", self.quorum, 1, 100)
        if self.quorum > 1 and not self.approvers:
            raise DeclarationError(f'quorum={self.quorum} needs roles to count: add approvers=["finance"]')
        require_names("escalate_to", self.escalate_to)
        times = self.in_seconds()
        if bool(self.escalate_to) != ("escalate_after" in times):
            raise DeclarationError('escalation needs both: escalate_after=timedelta(hours=4), escalate_to=["director"]')
        if times.get("escalate_after", 0) >= times.get("expires", math.inf):
            raise DeclarationError("the call would expire before escalate_after: shorten that, or lengthen expires")

    def in_seconds(self) -> dict[str, float]:
        given = {"expires": self.expires, "remind": self.remind, "escalate_after": self.escalate_after}
        return {name: seconds(name, value) for name, value in given.items() if value is not None}


def rule_of(approval: Approval) -> ApprovalRule:
    roles = {"approvers": approval.approvers, "escalate_to": approval.escalate_to}
    return ApprovalRule.model_validate({**roles, "quorum": approval.quorum, **approval.in_seconds()})


@dataclass(frozen=True)
class ByAmount:
    """From each of these amounts on, those people approve. `amount` is a parameter's name, or a hook."""

    amount: str | Hook
    tiers: Mapping[Any, Approval]

    def __post_init__(self) -> None:
        tiers = self.tiers if isinstance(self.tiers, Mapping) else {}
        is_sound = all(as_amount(least) is not None and isinstance(it, Approval) for least, it in tiers.items())
        if not (tiers and is_sound and (isinstance(self.amount, str) or callable(self.amount))):
            raise DeclarationError('give amounts from 0 up: ByAmount("amount", {500: Approval(approvers=["finance"])})')

    @functools.cached_property
    def in_order(self) -> list[tuple[Decimal, Approval]]:
        return sorted(((as_amount(least) or Decimal(0), it) for least, it in self.tiers.items()), key=lambda it: it[0])

    def approval_for(self, amounts: Sequence[object]) -> Approval | None:
        """The amounts of a list are added up. One that is missing or negative needs the highest approval."""
        usable = [amount for amount in map(as_amount, amounts) if amount is not None]
        reached = [it for least, it in self.in_order if len(usable) < len(amounts) or total(usable) >= least]
        return reached[-1] if reached else None


@dataclass(frozen=True, init=False)
class Key:
    """The parameters that make two writes one business operation, in whichever run and whatever else they say."""

    parameters: tuple[str, ...]
    within: Duration | None  # after this time, the operation may happen again
    again: Approval | None  # who may let it happen once more

    def __init__(self, *parameters: str, within: Duration | None = None, again: Approval | None = None) -> None:
        if not parameters or not all(isinstance(name, str) for name in parameters):
            raise DeclarationError('a Key takes the names of parameters, as in Key("order_id", "item_id")')
        _require_window_and_approval(within, "again", again)
        vars(self).update(parameters=parameters, within=within, again=again)


@dataclass(frozen=True)
class Limit:
    """A ceiling on the total of `sum`, or on the number of calls. Tools that name it share it."""

    name: str
    most: float | Decimal | Hook  # the ceiling
    sum: str | Hook | None = None  # the parameter to add up. With None, each call counts as 1
    per: str | Sequence[str] | None = None  # parameters, or "ctx.user": each value has a total of its own
    within: Duration | None = None  # a sliding window. With None, old writes count for ever
    beyond: Approval | None = None  # who may let a call pass it

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not 0 < len(self.name.strip()) <= 100:
            raise DeclarationError('a Limit begins with a name of up to 100 characters: Limit("refunds", most=5000)')
        if not callable(self.most) and (isinstance(self.most, str) or as_amount(self.most) is None):
            raise DeclarationError(f"most={self.most!r}: give a number from 0 up, or a function that returns one")
        if not (isinstance(self.sum, str | None) or callable(self.sum)):
            raise DeclarationError(f"sum={self.sum!r}: give the name of one parameter, or a function")
        if not isinstance(self.per, str | None):
            require_names("per", self.per if isinstance(self.per, Sequence) else [self.per])
        _require_window_and_approval(self.within, "beyond", self.beyond)

    @property
    def scope(self) -> list[str]:
        """`per`, in an order that does not depend on how it was written."""
        names = [self.per] if isinstance(self.per, str) else self.per or ()
        return sorted(set(names), key=lambda name: (name != USER, name))


def _require_window_and_approval(within: Duration | None, option: str, approval: object) -> None:
    if within is not None:
        seconds("within", within)
    if not isinstance(approval, Approval | None):
        raise DeclarationError(f'{option}={approval!r}: give Approval(approvers=["finance"]), or leave it out')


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
    idempotent: bool | Duration = False


@dataclass(frozen=True)
class Routing:
    group: str | None = None  # keeps one service's tools together
    needs: Sequence[str] = ()  # tools that are offered with this one
    pinned: bool = False  # it is always offered

    def __post_init__(self) -> None:
        require_names("needs", self.needs)


class ToolOptions(TypedDict, total=False):
    """The keywords of `@tool` besides `effect`; `ToolPolicy` has their defaults."""

    timeout: Duration
    retries: int
    api: str | None
    roles: Sequence[str]
    validate: Hook | None
    approval: Approval | ByAmount | Hook | None
    idempotent: bool | Duration
    repeatable: bool
    check: Hook | None
    settles_after: Duration | None
    undo: Undo | None
    key: Key | None
    limits: Sequence[Limit]
    lock: str | None
    preview: Hook | None
    trusted: bool | Sequence[str]
    max_chars: int
    max_items: int | None
    examples: Sequence[Example]
    errors: Sequence[str]
    routing: Routing
    was: Sequence[str] | None


def _is_path(field: object) -> bool:
    return isinstance(field, str) and "[" not in field and all(map(str.strip, field.split(".")))


@dataclass(frozen=True)
class ToolPolicy:
    effect: Effect
    timeout: Duration = 30  # of one attempt, from the moment that the function is entered
    retries: int = 2  # further attempts after a temporary failure
    api: str | None = None  # the key in `Agent(rate_limits=…)` that limits it
    roles: Sequence[str] = ()  # the user needs one of these
    validate: Hook | None = None  # refuses arguments
    approval: Approval | ByAmount | Hook | None = None  # who must approve a call
    idempotent: bool | Duration = False  # it may run again with the same idempotency key, for an hour or this long
    repeatable: bool = False  # an equal write may be meant again
    check: Hook | None = None  # tells whether a write in doubt happened
    settles_after: Duration | None = None  # how long an attempt may still take effect
    undo: Undo | None = None  # takes the write back
    key: Key | None = None  # the operation happens once
    limits: Sequence[Limit] = ()  # ceilings on totals
    lock: str | None = None  # writes with the same value of this parameter run one at a time
    preview: Hook | None = None  # gives the facts that approvers see
    trusted: bool | Sequence[str] = True  # its results, or these fields of them, may ground values
    max_chars: int = 12_000  # of a result that the model sees at once
    max_items: int | None = None  # of a list that the model sees at once
    examples: Sequence[Example] = ()  # for the router and the model
    errors: Sequence[str] = ()  # the failures that the model should expect
    routing: Routing = Routing()  # what the router is told
    was: Sequence[str] | None = None  # its earlier names. An empty list says that it is new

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
        require_names("was", () if self.was is None else self.was)
        if not all(isinstance(example, Example) for example in self.examples):
            raise DeclarationError('give examples=[Example("a request", {"argument": "value"})]')
        is_listed = isinstance(self.trusted, list | tuple) and all(map(_is_path, self.trusted))
        if not (is_listed or isinstance(self.trusted, bool)):
            raise DeclarationError(f'trusted={self.trusted!r}: give True, False, or fields such as ["id", "items.sku"]')
        self._require_consistent_writes()

    @property
    def approval_hook(self) -> Hook | None:
        if isinstance(self.approval, ByAmount):
            return self.approval.amount if callable(self.approval.amount) else None
        return None if isinstance(self.approval, Approval) else self.approval

    @property
    def sums(self) -> list[tuple[str, str]]:
        """The parameters that are taken as amounts, each after the option that names it."""
        named = [(f"the limit {limit.name}", limit.sum) for limit in self.limits]
        named += [("ByAmount", self.approval.amount)] if isinstance(self.approval, ByAmount) else []
        return [(option, path) for option, path in named if isinstance(path, str)]

    @property
    def trusted_fields(self) -> Sequence[str]:
        return () if isinstance(self.trusted, bool) else self.trusted

    @property
    def key_life(self) -> float:
        """How long the service remembers an idempotency key, or 0 if it takes none."""
        return (
            _KEY_LIFE * self.idempotent if isinstance(self.idempotent, bool) else seconds("idempotent", self.idempotent)
        )

    def _require_consistent_writes(self) -> None:
        if not isinstance(self.idempotent, bool):
            seconds("idempotent", self.idempotent)
        if self.effect != "dangerous" and isinstance(self.approval, Approval):
            raise DeclarationError('a tool that always needs approval has effect="dangerous"')
        for name in ("approval", "repeatable", "check", "undo", "key", "limits", "lock", "preview"):
            if self.effect == "read" and getattr(self, name):
                raise DeclarationError(f'{name} is for writes: remove it, or say effect="write"')
        if self.undo is not None and not isinstance(self.undo, Undo):
            raise DeclarationError("give undo=Undo(function)")
        if not isinstance(self.key, Key | None):
            raise DeclarationError('give key=Key("order_id")')
        if not isinstance(self.limits, Sequence) or not all(isinstance(limit, Limit) for limit in self.limits):
            raise DeclarationError('give a list: limits=[Limit("refunds", most=5000, sum="amount")]')
        if not isinstance(self.lock, str | None):
            raise DeclarationError('give the name of one parameter: lock="order_id"')
        if self.settles_after is not None:
            seconds("settles_after", self.settles_after)
            if self.check is None:
                raise DeclarationError("settles_after says when `check` can be believed: add check=function")
