"""Reservations: a key, a limit, a lock and the guard against repeats are each an amount of some resource."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from surecall._utils.text import digest, fold
from surecall.guards.amounts import total
from surecall.guards.grounding import comparable
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.packing import HistoryModel

USER = "ctx.user"  # stands for the run's user among the parameters of a limit
REPEAT_SECONDS = 12 * 3600  # so that a daily job is not taken for a repeat
_JUST_STARTED_SECONDS = 5

Kind = Literal["key", "limit", "lock", "repeat", "reference"]
HolderState = Literal["running", "deferred", "in_doubt", "happened"]


class Reservation(HistoryModel, frozen=True):
    kind: Kind
    resource: str  # a hash, because it may outlive its run
    amount: Decimal = Decimal(1)
    capacity: Decimal = Decimal(1)
    window: float | None = None  # how long a write that happened goes on counting. None is for ever
    approval: ApprovalRule | None = None  # who may let a write exceed the capacity
    name: str = ""  # of a limit
    per: dict[str, str] = {}  # the values that the resource stands for, as they may be shown
    ignores: list[str] = []  # writes that hold the resource only because their values are spelt alike


@dataclass(frozen=True)
class Holder:
    """Another write that has reserved a resource."""

    write_id: str
    run_id: str
    root_id: str
    call_id: str
    state: HolderState
    at: float  # when it happened, or else when it started
    amount: Decimal = Decimal(1)
    has_caller: bool = False  # whether a call still waits for its end


@dataclass(frozen=True)
class Usage:
    """What other writes have reserved, at one moment."""

    holders: Mapping[str, Sequence[Holder]] = field(default_factory=dict)  # by resource, the newest first
    totals: Mapping[str, Decimal] = field(default_factory=dict)  # of each limit, within its window
    is_call_made: bool = False  # another version of the call has a write that happened, or may have
    is_paused: bool = False
    release_number: int = 0  # of the agent's current release, if it has one


@dataclass(frozen=True)
class Conflict:
    """`busy` passes by itself. The others stand, unless people approve the write for this very `reason`."""

    kind: Literal["busy", "in_doubt", "taken"]
    reservation: Reservation
    holder: Holder | None = None

    @property
    def reason(self) -> str:
        if self.holder is None:
            return f"beyond:{self.reservation.name}"
        return f"{'again' if self.kind == 'taken' else 'doubt'}:{self.holder.write_id}"

    @property
    def can_be_approved(self) -> bool:
        is_approvable = "in_doubt" if self.reservation.kind == "lock" else "taken"
        return self.kind == is_approvable and self.reservation.approval is not None


def conflicts(wanted: Sequence[Reservation], usage: Usage, root_id: str, now: float) -> Iterator[Conflict]:
    for each in wanted:
        holders = [other for other in usage.holders.get(each.resource, ()) if other.write_id not in each.ignores]
        if each.kind == "limit":
            yield from _of_total(each, usage.totals.get(each.resource, Decimal(0)), holders, now)
        else:
            yield from _of_single(each, holders, root_id, now)


def _of_total(wanted: Reservation, used: Decimal, holders: list[Holder], now: float) -> Iterator[Conflict]:
    """Writes that have only just started may still fail, so an excess that is all theirs is waited out."""
    excess = total([used, wanted.amount], minus=[wanted.capacity])
    recent = (each.amount for each in holders if each.state == "running" and each.at > now - _JUST_STARTED_SECONDS)
    if excess > 0:
        yield Conflict("taken" if excess > total(recent) else "busy", wanted)


def _of_single(wanted: Reservation, holders: list[Holder], root_id: str, now: float) -> Iterator[Conflict]:
    for holder in holders:
        if holder.state == "happened":
            is_in_window = wanted.window is None or holder.at > now - wanted.window
            is_in_conversation = wanted.kind == "repeat" and holder.root_id == root_id
            if wanted.window != 0 and (is_in_window or is_in_conversation):
                yield Conflict("taken", wanted, holder)
                return
        elif holder.state == "in_doubt" and not (wanted.kind == "lock" and holder.has_caller):
            yield Conflict("in_doubt", wanted, holder)
        elif wanted.window != 0:  # with no window, writes may repeat, and need not wait for each other
            is_left = holder.state == "deferred" and not holder.has_caller
            yield Conflict("in_doubt" if is_left else "busy", wanted, holder)


def key_resource(tenant: str, tool: str, values: Mapping[str, Any]) -> str:
    return digest("key", tenant, tool, [comparable(values[name]) for name in sorted(values)])


def repeat_resource(fingerprint: str, owner: str, user: str, context: Mapping[str, Any]) -> str:
    return digest("repeat", fingerprint, owner, fold(user), context)


def reference_reservation(tenant: str, reference: str) -> Reservation:
    """A completion names a write by its reference alone, so no two writes may ever have the same."""
    return Reservation(kind="reference", resource=digest("reference", tenant, reference))
