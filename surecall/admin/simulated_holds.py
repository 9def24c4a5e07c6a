"""Keys and limits as the store keeps them, but in memory, for writes that are replayed in the order of time."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from surecall.guards.operations import KeyHolder, Operation, Usage, total


@dataclass
class _Window:
    total: Decimal = Decimal(0)
    settled: OrderedDict[str, tuple[float, Decimal]] = field(default_factory=OrderedDict)  # by call, oldest first
    in_doubt: dict[str, Decimal] = field(default_factory=dict)  # these never leave the window

    def drop(self, call_id: str) -> None:
        amount = self.settled.pop(call_id)[1] if call_id in self.settled else self.in_doubt.pop(call_id, Decimal(0))
        self.total = total([self.total], minus=[amount])


class SimulatedHolds:
    def __init__(self) -> None:
        self._keys = defaultdict[str, dict[str, KeyHolder]](dict)  # by name, and then by call
        self._windows = defaultdict[str, _Window](_Window)

    def usage(self, operation: Operation, now: float) -> Usage:
        for charge in operation.charges:
            window = self._windows[charge.scope]
            while charge.within and window.settled and next(iter(window.settled.values()))[0] <= now - charge.within:
                window.drop(next(iter(window.settled)))
        holder = next(reversed(self._keys[operation.key.name].values()), None) if operation.key else None
        return Usage(now, holder, {charge.scope: self._windows[charge.scope].total for charge in operation.charges})

    def take(self, call_id: str, operation: Operation, now: float, *, in_doubt: bool) -> None:
        if operation.key:
            holder = KeyHolder("in_doubt" if in_doubt else "happened", now, call_id, "", call_id)
            self._keys[operation.key.name][call_id] = holder
        for charge in operation.charges:
            window = self._windows[charge.scope]
            window.total = total([window.total, charge.amount])
            if in_doubt:
                window.in_doubt[call_id] = charge.amount
            else:
                window.settled[call_id] = now, charge.amount

    def release(self, call_id: str, operation: Operation, *, limits_too: bool) -> None:
        if operation.key:
            self._keys[operation.key.name].pop(call_id, None)
        for charge in operation.charges if limits_too else ():
            self._windows[charge.scope].drop(call_id)
